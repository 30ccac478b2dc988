"""Secrets, which come from the environment so that they never show in a process list."""

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from wardcast.errors import WardcastError

SHORTEST_TOKEN = 16


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WARDCAST_")

    tokens: SecretStr = SecretStr("")

    def bearer_tokens(self) -> list[str]:
        tokens = self.tokens.get_secret_value().replace(",", " ").split()
        if any(len(token) < SHORTEST_TOKEN for token in tokens):
            raise WardcastError(
                f"A token in WARDCAST_TOKENS is under {SHORTEST_TOKEN} characters. Try `openssl rand -hex 24`."
            )
        return tokens

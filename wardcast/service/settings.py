"""Settings from the environment. Secrets come from nowhere else, so they never show in a process list."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from wardcast.errors import WardcastError
from wardcast.model.times import HOUR, SECOND, parse_duration

SHORTEST_TOKEN = 16
PREFIX = "WARDCAST_"


def _patience(text: Any) -> int:
    if not 3 * SECOND <= (length := parse_duration(text)) <= HOUR:
        raise ValueError("Give from 3s to 1h.")
    return length


def _networks(text: Any) -> Any:
    return [ip_network(one, strict=False) for one in text.replace(",", " ").split()] if isinstance(text, str) else text


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    tokens: SecretStr = SecretStr("")
    redis: SecretStr | None = None
    patience: Annotated[int, BeforeValidator(_patience)] = "20s"  # type: ignore[assignment]
    rate_limit: Annotated[int, Field(ge=1)] = 20_000
    mllp_senders: Annotated[list[IPv4Network | IPv6Network], NoDecode, BeforeValidator(_networks)] = []

    kafka: str | None = None
    kafka_tls: bool | None = None  # by default, on if any of the settings below is given
    kafka_ca: FilePath | None = None
    kafka_certificate: FilePath | None = None
    kafka_key: FilePath | None = None
    kafka_sasl: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(str.upper)] | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    topics: Annotated[str, Field(pattern=r"^[\w.-]{1,200}$")] = "wardcast"
    partitions: Annotated[int, Field(ge=1, le=1000)] = 6

    @classmethod
    def read(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:  # its own text would quote the values
            problems = (f"{PREFIX}{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise WardcastError("\n".join(problems).replace("Value error, ", "")) from None

    def bearer_tokens(self) -> list[str]:
        tokens = self.tokens.get_secret_value().replace(",", " ").split()
        if any(len(token) < SHORTEST_TOKEN for token in tokens):
            raise WardcastError(
                f"A token in WARDCAST_TOKENS is under {SHORTEST_TOKEN} characters. Try `openssl rand -hex 24`."
            )
        return tokens

"""Settings from the environment. Secrets come from nowhere else, so they never show in a process list."""

import base64
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from wardcast.errors import WardcastError
from wardcast.records.times import DAY, HOUR, SECOND, parse_duration

ENV_PREFIX = "WARDCAST_"


def _patience(text: Any) -> int:
    if not 3 * SECOND <= (length := parse_duration(text)) <= HOUR:
        raise ValueError("Give from 3s to 1h.")
    return length


def _networks(text: Any) -> Any:
    return [ip_network(one, strict=False) for one in text.replace(",", " ").split()] if isinstance(text, str) else text


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _secure(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.hostname and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname)))):
        raise ValueError("Give an https:// address. Plain http:// is for loopback only.")
    return url


def _keys(source: str) -> str:
    return _secure(source) if "://" in source else source


def _words(text: Any) -> Any:
    return text.replace(",", " ").split() if isinstance(text, str) else text


def _pairs(text: Any) -> Any:
    if isinstance(text, str) and not all("=" in one for one in _words(text)):
        raise ValueError("Write each as ISSUER=KEYS, where KEYS is the address or file of its JSON Web Key Set.")
    return dict(one.split("=", 1) for one in _words(text)) if isinstance(text, str) else text


def _period(text: Any) -> int:
    if (length := parse_duration(text)) < DAY:
        raise ValueError("Give at least 1d.")
    return length


def _webhook_secret(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        if min(map(len, decode_webhook_keys(secret))) >= 24:
            return secret
    raise ValueError("Give 24 bytes or more in base64, or several such with commas. Try `openssl rand -base64 32`.")


def decode_webhook_keys(secret: SecretStr) -> list[bytes]:
    """Decode the signing keys. There are several while one is being replaced."""
    return [base64.b64decode(text.removeprefix("whsec_"), validate=True) for text in _words(secret.get_secret_value())]


SecureUrl = Annotated[str, AfterValidator(_secure)]
KeySetSource = Annotated[str, AfterValidator(_keys)]
RetentionPeriod = Annotated[int, BeforeValidator(_period)]
_NEEDS = {
    "tls_certificate": ["tls_key"],
    "tls_key": ["tls_certificate"],
    "mllp_tls": ["tls_certificate"],
    "oidc_issuer": ["oidc_audience"],
    "oidc_audience": ["oidc_issuer"],
    "oidc_client": ["oidc_issuer", "url"],
    "cds_clients": ["url"],
    "webhooks": ["webhook_secret"],
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True)

    url: Annotated[SecureUrl, AfterValidator(lambda url: url.rstrip("/"))] | None = (
        None  # by which people reach the pages
    )
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    mllp_tls: bool = False
    tokens: SecretStr = SecretStr("")
    oidc_issuer: SecureUrl | None = None
    oidc_audience: str | None = None
    oidc_keys: KeySetSource | None = None
    oidc_client: str | None = None
    oidc_secret: SecretStr | None = None
    oidc_scopes: str = "openid user/*.read"
    cds_clients: Annotated[dict[str, KeySetSource], NoDecode, BeforeValidator(_pairs)] = {}
    webhooks: Annotated[list[SecureUrl], NoDecode, BeforeValidator(_words)] = []
    webhook_secret: Annotated[SecretStr, AfterValidator(_webhook_secret)] | None = None
    retention: RetentionPeriod | None = None
    audit_retention: RetentionPeriod | None = None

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

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name, others in _NEEDS.items():
            for other in (other for other in others if getattr(self, name) and not getattr(self, other)):
                raise WardcastError(f"{ENV_PREFIX}{name.upper()} needs {ENV_PREFIX}{other.upper()} too.")
        return self

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:  # its own text would quote the values
            problems = (
                "".join(f"{ENV_PREFIX}{str(own).upper()}: " for own in e["loc"][:1]) + e["msg"] for e in error.errors()
            )
            raise WardcastError("\n".join(problems).replace("Value error, ", "")) from None

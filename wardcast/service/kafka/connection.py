"""How to reach the brokers, in the terms that both kafka-python and aiokafka take."""

import re
import ssl
from contextlib import ExitStack, closing
from typing import Any

from wardcast.errors import WardcastError
from wardcast.service.settings import Settings


def build_client_options(settings: Settings) -> dict[str, Any]:
    servers = [server.strip() for server in (settings.kafka or "").split(",")]
    if not all(re.fullmatch(r"(\[[\da-fA-F:]+\]|[\w.-]+):\d{1,5}", server) for server in servers):
        raise WardcastError(
            "Set WARDCAST_KAFKA to host:port, or to several with commas between. `make stack` starts one."
        )
    options: dict[str, Any] = {"bootstrap_servers": servers, "client_id": "wardcast"}

    sasl = (settings.kafka_sasl, settings.kafka_username, settings.kafka_password)
    if settings.kafka_password and all(sasl):
        options |= {
            "sasl_mechanism": settings.kafka_sasl,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password.get_secret_value(),
        }
    elif any(sasl):
        raise WardcastError("SASL needs WARDCAST_KAFKA_SASL, WARDCAST_KAFKA_USERNAME and WARDCAST_KAFKA_PASSWORD.")

    tls = settings.kafka_tls
    if tls is None:  # so that a password never crosses the network in the clear by default
        tls = any((*sasl, settings.kafka_ca, settings.kafka_certificate, settings.kafka_key))
    if tls:
        options["ssl_context"] = _context(settings)
    return options | {"security_protocol": ("SASL_" if all(sasl) else "") + ("SSL" if tls else "PLAINTEXT")}


def connect_client(kind: Any, **options: Any) -> Any:
    """Make a kafka-python client. One that cannot reach a broker would otherwise leave its thread and sockets open."""
    network_client = kind.DEFAULT_CONFIG["kafka_client"]
    with ExitStack() as on_failure:
        client = kind(
            **options, kafka_client=lambda **config: on_failure.enter_context(closing(network_client(**config)))
        )
        on_failure.pop_all()
        return client


def _context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        if certificate := settings.kafka_certificate or settings.kafka_key:
            context.load_cert_chain(certificate, settings.kafka_key, password="")
    except ssl.SSLError as error:
        raise WardcastError(
            f"Kafka's TLS files cannot be used: {error.reason or 'not PEM'}. "
            "WARDCAST_KAFKA_CA, _CERTIFICATE and _KEY must name PEM files, and the key must not be encrypted."
        ) from None
    return context

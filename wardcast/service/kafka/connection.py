"""Turns the `WARDCAST_KAFKA*` settings into options for a Kafka client.

Wardcast uses two client libraries: kafka-python to publish and to manage topics, and aiokafka to consume, under Faust,
and to publish in bulk. Both take these options.
"""

import re
import ssl
from contextlib import ExitStack, closing
from typing import Any

from wardcast.errors import WardcastError
from wardcast.service.settings import Settings

_HOST_AND_PORT = re.compile(r"(\[[\da-fA-F:]+\]|[\w.-]+):\d{1,5}")
"""An IPv6 address in brackets, or a name or IPv4 address, and then a port."""


def build_client_options(settings: Settings) -> dict[str, Any]:
    """Return the keyword arguments that tell a client where the brokers are, and how to use TLS and SASL with them."""
    options: dict[str, Any] = {"bootstrap_servers": _parse_brokers(settings), "client_id": "wardcast"}
    sasl_options = _build_sasl_options(settings)
    options |= sasl_options

    uses_tls = settings.kafka_tls
    if uses_tls is None:  # so that a password never crosses the network in the clear by default
        uses_tls = any((sasl_options, settings.kafka_ca, settings.kafka_certificate, settings.kafka_key))
    if uses_tls:
        options["ssl_context"] = _create_client_tls_context(settings)

    transport = "SSL" if uses_tls else "PLAINTEXT"
    options["security_protocol"] = f"SASL_{transport}" if sasl_options else transport
    return options


def _parse_brokers(settings: Settings) -> list[str]:
    """Return each broker's `host:port`."""
    brokers = [broker.strip() for broker in (settings.kafka or "").split(",")]
    if not all(_HOST_AND_PORT.fullmatch(broker) for broker in brokers):
        raise WardcastError(
            "Set WARDCAST_KAFKA to host:port, or to several with commas between. `make stack` starts one."
        )
    return brokers


def _build_sasl_options(settings: Settings) -> dict[str, str]:
    """Return the options for logging in, or none if SASL is not set up. Raise if it is only partly set up."""
    if settings.kafka_sasl and settings.kafka_username and settings.kafka_password:
        return {
            "sasl_mechanism": settings.kafka_sasl,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password.get_secret_value(),
        }
    if settings.kafka_sasl or settings.kafka_username or settings.kafka_password:
        raise WardcastError("SASL needs WARDCAST_KAFKA_SASL, WARDCAST_KAFKA_USERNAME and WARDCAST_KAFKA_PASSWORD.")
    return {}


def _create_client_tls_context(settings: Settings) -> ssl.SSLContext:
    """Return a context that verifies the brokers and, for mutual TLS, shows them Wardcast's certificate."""
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        # One PEM file may hold both the certificate and its key.
        if certificate := settings.kafka_certificate or settings.kafka_key:
            context.load_cert_chain(certificate, settings.kafka_key, password="")
    except ssl.SSLError as error:
        raise WardcastError(
            f"Kafka's TLS files cannot be used: {error.reason or 'not PEM'}. "
            "WARDCAST_KAFKA_CA, _CERTIFICATE and _KEY must name PEM files, and the key must not be encrypted."
        ) from None
    return context


def connect_client(client_class: Any, **options: Any) -> Any:
    """Return `client_class(**options)`, for a kafka-python client class such as `KafkaProducer`.

    If no broker can be reached, the constructor raises, and leaves the thread and sockets of its inner network
    client open. So this supplies that network client, and closes it on failure.
    """
    network_client_class = client_class.DEFAULT_CONFIG["kafka_client"]
    with ExitStack() as close_on_failure:

        def create_network_client(**config: Any) -> Any:
            return close_on_failure.enter_context(closing(network_client_class(**config)))

        client = client_class(**options, kafka_client=create_network_client)
        close_on_failure.pop_all()
        return client

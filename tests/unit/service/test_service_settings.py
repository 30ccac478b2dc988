"""Settings are read from the environment, refused without quoting secrets, and turned into Kafka's options."""

import os
from ipaddress import ip_network

import pytest

from wardcast.errors import WardcastError
from wardcast.service.kafka.connection import build_client_options
from wardcast.service.settings import Settings, decode_webhook_keys, is_loopback

SASL = {"kafka_sasl": "plain", "kafka_username": "ward", "kafka_password": "hunter2"}


@pytest.fixture
def read_settings(monkeypatch):
    """Return a function that sets just the given `WARDCAST_*` variables, and reads them."""
    for variable in list(os.environ):
        if variable.startswith("WARDCAST_"):
            monkeypatch.delenv(variable)

    def read(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"WARDCAST_{name.upper()}", value)
        return Settings.from_environment()

    return read


def test_durations_become_milliseconds_and_an_empty_variable_is_not_set(read_settings):
    settings = read_settings(retention="2d", patience="", audit_retention="")
    assert (settings.retention, settings.patience, settings.audit_retention) == (172_800_000, 20_000, None)


def test_lists_take_commas_or_spaces(read_settings):
    settings = read_settings(
        url="https://wardcast.example/",
        mllp_senders="192.0.2.7/24, 198.51.100.1",
        cds_clients="first=first.json second=https://ehr.example/keys?v=2",
    )
    assert settings.url == "https://wardcast.example"
    assert settings.mllp_senders == [ip_network("192.0.2.0/24"), ip_network("198.51.100.1/32")]
    assert settings.cds_clients == {"first": "first.json", "second": "https://ehr.example/keys?v=2"}


def test_two_webhook_keys_can_be_in_use_at_once(read_settings):
    settings = read_settings(webhook_secret=f"whsec_{'YWFh' * 8},{'YmJi' * 8}")
    assert decode_webhook_keys(settings.webhook_secret) == [b"a" * 24, b"b" * 24]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("patience", "2s", "WARDCAST_PATIENCE: Give from 3s to 1h."),
        ("retention", "23h", "WARDCAST_RETENTION: Give at least 1d."),
        ("url", "http://wardcast.example", "WARDCAST_URL: Give an https:// address."),
        ("webhook_secret", "c2hvcnQ=", "WARDCAST_WEBHOOK_SECRET: Give 24 bytes or more"),
        ("oidc_audience", "my-audience", "WARDCAST_OIDC_AUDIENCE needs WARDCAST_OIDC_ISSUER too."),
    ],
)
def test_an_error_names_the_variable_and_not_its_value(read_settings, name, value, message):
    with pytest.raises(WardcastError) as raised:
        read_settings(**{name: value})
    assert str(raised.value).startswith(message)
    assert value not in str(raised.value)


def test_only_localhost_and_loopback_addresses_are_loopback():
    hosts = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "localhost.example", "", None]
    assert [host for host in hosts if is_loopback(host)] == ["localhost", "127.0.0.1", "::1"]


@pytest.mark.parametrize(
    ("values", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"kafka_tls": "true"}, "SSL"),
        (SASL, "SASL_SSL"),
        (SASL | {"kafka_tls": "false"}, "SASL_PLAINTEXT"),
    ],
)
def test_a_kafka_password_turns_tls_on_unless_that_is_refused(read_settings, values, protocol):
    options = build_client_options(read_settings(kafka="127.0.0.1:9092, [::1]:9093", **values))
    assert options["bootstrap_servers"] == ["127.0.0.1:9092", "[::1]:9093"]
    assert options["security_protocol"] == protocol


def test_half_of_the_sasl_settings_are_refused(read_settings):
    with pytest.raises(WardcastError, match="SASL needs"):
        build_client_options(read_settings(kafka="127.0.0.1:9092", kafka_username="ward"))

"""TLS and SASL against a real broker, and what `doctor` says of bad settings."""

import json

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from deploy.native.server import free_ports
from deploy.native.servers import Kafka
from tests.support.feeds import fhir
from tests.support.processes import run, run_json


def test_every_client_speaks_tls_and_sasl(cluster, tmp_path):
    authority = trustme.CA()
    plain, controller, secure = free_ports(3)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("wardcast.example")
    broker = authority.issue_cert("127.0.0.1")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    (tmp_path / "broker.pem").write_bytes(pkcs8(broker.private_key_pem.bytes()) + broker.cert_chain_pems[0].bytes())
    kafka = Kafka(tmp_path, plain, controller)
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    kafka.properties |= {
        "listeners": f"{kafka.properties['listeners']},SASL_SSL://127.0.0.1:{secure}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login,
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tmp_path / "ca.pem",
    }
    stack = cluster(
        kafka=f"127.0.0.1:{secure}",
        kafka_ca=tmp_path / "ca.pem",
        kafka_certificate=tmp_path / "client.pem",
        kafka_key=tmp_path / "client.key",
        kafka_sasl="scram-sha-512",
        kafka_username="wardcast",
        kafka_password="right-password",
    )
    stack.callback(kafka.stop, crash=True)
    kafka.start()
    with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
        user = UserScramCredentialUpsertion("wardcast", ScramMechanism.SCRAM_SHA_512, "right-password")
        admin.alter_user_scram_credentials([user])

    ingest, _ = stack.up("ingest", "updater")
    assert stack.run("publish", fhir.write(tmp_path / "events.ndjson", fhir.admitted(2)))["events"] == 12
    assert ingest.http.post("/fhir", json=fhir.measured("lactate", 2, 3)).status_code == 201
    stack.drain()
    assert stack.progress()[0].clock == fhir.at(3)

    wrong = stack.run("doctor", ok=False, WARDCAST_KAFKA_PASSWORD="wrong-password")["checks"][-1]
    assert (wrong["check"], wrong["verdict"]) == ("kafka", "problem")
    assert "SASL" in wrong["detail"] and "wrong-password" not in wrong["detail"]
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    untrusted = stack.run(
        "publish", tmp_path / "events.ndjson", ok=False, WARDCAST_KAFKA_CA=str(tmp_path / "other.pem")
    )
    assert "TLS" in untrusted["error"]


def pkcs8(pem):
    return load_pem_private_key(pem, None).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def test_doctor_names_each_cure_and_shows_no_password(stack, database):
    done = run(
        "doctor",
        ok=False,
        WARDCAST_MODEL="icu-sepsys",
        WARDCAST_STORE=stack.postgres.url().replace("wardcast:", "wardcast:wrong-password"),
        WARDCAST_REDIS=stack.redis.url.replace("//:", "//:wrong-password"),
        WARDCAST_KAFKA="http://broker",
        WARDCAST_KAFAK_TLS="1",
        WARDCAST_HOST="0.0.0.0",
    )
    shown = " ".join(done.stdout.split())
    for cure in ('"WARDCAST_KAFKA_TLS"', "WARDCAST_TOKENS", '"icu-sepsis"', "password authentication", "host:port"):
        assert cure in shown
    assert "Redis refuses the password" in shown and "wrong-password" not in shown + done.stderr
    for name, value in (("REDIS", f"{stack.redis.url}?ssl=true"), ("FROZEN", "maybe"), ("PORT", "abc")):
        env = {"WARDCAST_MODEL": "icu-sepsis", "WARDCAST_STORE": database, f"WARDCAST_{name}": value}
        assert f"WARDCAST_{name} " in run("doctor", ok=False, **env).stdout
    assert run_json("doctor", WARDCAST_MODEL="icu-sepsis", WARDCAST_STORE=database)["ok"]


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"WARDCAST_STORE": "ward.db"}, "PostgreSQL"),
        ({"WARDCAST_PATIENCE": "1s"}, "WARDCAST_PATIENCE: Give from 3s"),
        ({"WARDCAST_STORE": "postgresql://me:a@secret@127.0.0.1/db"}, "%40"),
        ({"WARDCAST_STORE": "host=127.0.0.1 user=me password=secret"}, "malformed"),
        ({"WARDCAST_STORE": "postgresql:/me:secret@127.0.0.1/db"}, "malformed"),
    ],
)
def test_a_service_with_bad_settings_says_so_in_json(settings, cure):
    env = {"WARDCAST_MODEL": "icu-sepsis", "WARDCAST_STORE": "ward.db"} | settings
    log_lines = run("run", "updater", "--port", 0, ok=False, **env).stderr.splitlines()
    [line] = [line for line in log_lines if "wardcast.progress" not in line]
    assert cure in json.loads(line)["message"] and "secret" not in line

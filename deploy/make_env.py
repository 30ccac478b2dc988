"""Prints the passwords and tokens of the Compose stack. The services get only the tokens' hashes."""

import secrets
from hashlib import sha256

TOKENS = {
    "MONITORING_TOKEN": "prometheus:monitor",
    "PUBLISH_TOKEN": "feed:publish",
    "READ_TOKEN": "ward:read",
    "ADMIN_TOKEN": "operator:read+admin",
}

made = {name: secrets.token_hex(24) for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "GRAFANA_PASSWORD", *TOKENS)}
made["WARDCAST_TOKENS"] = ",".join(f"{who}:{sha256(made[name].encode()).hexdigest()}" for name, who in TOKENS.items())
print(*(f"{name}={value}" for name, value in made.items()), sep="\n")

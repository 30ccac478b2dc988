"""Prints a `.env` file for the Docker Compose stack, with new random passwords and API tokens.

The tokens are for the people and programs that call Wardcast. Its services get only their SHA-256 digests, in
`WARDCAST_TOKENS`. This uses only the standard library, so that it runs before Wardcast is installed.
"""

import secrets
from hashlib import sha256

PASSWORDS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "GRAFANA_PASSWORD")
TOKENS = {
    "MONITORING_TOKEN": "prometheus:monitor",
    "PUBLISH_TOKEN": "feed:publish",
    "READ_TOKEN": "ward:read",
    "ADMIN_TOKEN": "operator:read+admin",
}
"""Each token's variable, with its holder's name and scopes as `NAME:SCOPE+SCOPE`."""

variables = {variable: secrets.token_hex(24) for variable in (*PASSWORDS, *TOKENS)}

token_entries = []
for variable, name_and_scopes in TOKENS.items():
    digest = sha256(variables[variable].encode()).hexdigest()
    token_entries.append(f"{name_and_scopes}:{digest}")
variables["WARDCAST_TOKENS"] = ",".join(token_entries)

for variable, value in variables.items():
    print(f"{variable}={value}")

"""Runs Kafka, PostgreSQL and Redis together, for `make stack`, the tests and the benchmarks."""

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deploy.native.server import Server, free_ports
from deploy.native.servers import Kafka, Postgres, Redis, absent_programs
from wardcast.errors import WardcastError


class Stack:
    """The three servers, with their data and logs in one private folder.

    Their ports and passwords are chosen once and saved there, so a later `Stack` on that folder finds the same servers.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        state_file = self.folder / "stack.json"
        if not state_file.exists():
            new_passwords = [secrets.token_hex(16), secrets.token_hex(16)]
            state_file.write_text(json.dumps([free_ports(4), new_passwords]))
        ports, passwords = json.loads(state_file.read_text())
        kafka_port, controller_port, postgres_port, redis_port = ports
        postgres_password, redis_password = passwords

        self.kafka = Kafka(self.folder, kafka_port, controller_port)
        self.postgres = Postgres(self.folder, postgres_port, postgres_password)
        self.redis = Redis(self.folder, redis_port, redis_password)
        self._servers = (self.kafka, self.postgres, self.redis)

    def up(self) -> Path:
        """Start whichever servers are not running. Return a file of the `WARDCAST_*` variables that point to them."""
        if missing_packages := absent_programs():
            raise WardcastError(f"Some servers are missing. On Debian: apt-get install {' '.join(missing_packages)}")
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, self._servers))  # `list` raises the first failure
        variables = {
            "WARDCAST_KAFKA": self.kafka.address,
            "WARDCAST_STORE": self.postgres.create_database("wardcast"),
            "WARDCAST_REDIS": self.redis.url,
        }
        env_file = self.folder / "env"
        env_file.write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        env_file.chmod(0o600)
        return env_file

    def down(self) -> None:
        """Stop the servers cleanly, and keep their data."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.stop, self._servers))

    def clean(self) -> None:
        """Stop the servers and delete their data."""
        for server in self._servers:
            server.stop(crash=True)
        if self.postgres.folder.exists():
            shutil.rmtree(self.postgres.folder.resolve())  # it may be a link to a folder elsewhere
        shutil.rmtree(self.folder)

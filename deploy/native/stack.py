"""The three servers together, with their data, ports and passwords in one folder."""

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deploy.native.server import Server, free_ports
from deploy.native.servers import Kafka, Postgres, Redis, absent_programs
from wardcast.errors import WardcastError


class Stack:
    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.resolve()
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (file := folder / "stack.json").exists():
            file.write_text(json.dumps([free_ports(4), [secrets.token_hex(16) for _ in range(2)]]))
        ports, passwords = json.loads(file.read_text())
        self.kafka = Kafka(folder, ports[0], ports[1])
        self.postgres = Postgres(folder, ports[2], passwords[0])
        self.redis = Redis(folder, ports[3], passwords[1])
        self._servers = (self.kafka, self.postgres, self.redis)

    def up(self) -> Path:
        """Start whichever servers are not running. Return the file of settings that point to them."""
        if absent := absent_programs():
            raise WardcastError(f"Some servers are missing. On Debian: apt-get install {' '.join(absent)}")
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, self._servers))
        settings = {
            "WARDCAST_KAFKA": self.kafka.address,
            "WARDCAST_STORE": self.postgres.create_database("wardcast"),
            "WARDCAST_REDIS": self.redis.url,
        }
        (file := self.folder / "env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        file.chmod(0o600)
        return file

    def down(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.stop, self._servers))

    def clean(self) -> None:
        """Stop the servers and delete their data."""
        for server in self._servers:
            server.stop(crash=True)
        if self.postgres.folder.exists():
            shutil.rmtree(self.postgres.folder.resolve())
        shutil.rmtree(self.folder)

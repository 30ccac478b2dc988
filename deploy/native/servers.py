"""How to set up and run a single-node Kafka, PostgreSQL and Redis on loopback, for development and tests.

PostgreSQL and Redis come from the system's packages. Maven downloads Kafka's jars the first time that it starts.
"""

import os
import shutil
import signal
import socket
import tempfile
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import psycopg
import redis
from filelock import FileLock

from deploy.native.server import LOOPBACK, Server
from wardcast.errors import WardcastError

POM = Path(__file__).with_name("pom.xml")
"""Tells Maven which version of Kafka to download."""
JARS = Path(__file__).parents[2] / ".venv" / f"kafka-{sha256(POM.read_bytes()).hexdigest()[:8]}"
"""The folder of Kafka's jars. Its name has a hash of `POM`, so a change there downloads them afresh."""

_JAVA_COMMAND = (
    "java",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    # The quick JIT compiler alone leaves the cores to the services, and is fast enough for one machine.
    "-XX:TieredStopAtLevel=1",
    "-cp",
    f"{JARS}/*",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)


def postgres_program(name: str) -> str | None:
    """Return the path of a PostgreSQL program such as `initdb`, or None if it is not installed.

    Debian keeps these off the PATH, in a folder for each version. Those are searched first, from the newest.
    """
    debian_folders = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(debian_folders, key=lambda folder: float(folder.parent.name), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*map(str, newest_first), os.environ["PATH"]]))


def absent_programs() -> list[str]:
    """Return the Debian packages that must be installed before all three servers can run."""
    location_by_package = {
        "default-jre-headless": shutil.which("java"),
        "maven": JARS.is_dir() or shutil.which("mvn"),  # needed only to download the jars
        "postgresql": postgres_program("initdb"),
        "procps": shutil.which("ps"),
        "redis-server": shutil.which("redis-server"),
    }
    return [package for package, location in location_by_package.items() if not location]


class Kafka(Server):
    """One Kafka node that is both broker and KRaft controller. A test may edit `properties` before starting it."""

    def __init__(self, folder: Path, port: int, controller_port: int) -> None:
        super().__init__(folder, port)
        self.address = f"{LOOPBACK}:{port}"
        self.properties: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{LOOPBACK}:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{LOOPBACK}:{controller_port}",
            "log.dirs": self.folder / "data",
            "num.partitions": 6,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
        }

    def prepare(self) -> Sequence[str | Path]:
        """Write the broker's settings, format its storage if that is new, and return the command that runs it."""
        self._download_jars()
        self.folder.mkdir(exist_ok=True)
        config_file = self.folder / "server.properties"
        config_file.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        if not (self.folder / "data" / "meta.properties").exists():
            # An id is 16 bytes in base64. The zero byte keeps it from starting with `-`, like an option.
            cluster_id = urlsafe_b64encode(b"\x00" + os.urandom(15)).decode().rstrip("=")
            storage_tool = (*_JAVA_COMMAND, "kafka.tools.StorageTool")
            self.run(*storage_tool, "format", "--cluster-id", cluster_id, "--config", config_file)
        return [*_JAVA_COMMAND, "kafka.Kafka", config_file]

    def _download_jars(self) -> None:
        """Download the jars if they are missing. `JARS` appears only once it is complete."""
        JARS.parent.mkdir(exist_ok=True)
        with FileLock(JARS.with_suffix(".lock")):
            if not JARS.is_dir():
                partial = JARS.with_suffix(".partial")
                self.run("mvn", "-q", "-B", "-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={partial}")
                partial.rename(JARS)

    def answers(self) -> bool:
        """Return whether the broker's port accepts a connection."""
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class Postgres(Server):
    """A PostgreSQL server with one user, `wardcast`.

    PostgreSQL refuses to run as root, so root runs it as the `postgres` account. That account may be unable to enter
    root's folders, so `folder` is then a link to one in /var/tmp.
    """

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    crash_signal = signal.SIGQUIT  # ends its children too, and leaves the write-ahead log to be recovered

    def __init__(self, folder: Path, port: int, password: str) -> None:
        super().__init__(folder, port)
        self._password = password

    def url(self, database: str = "postgres") -> str:
        """Return the URL of one of its databases, with the password."""
        return f"postgresql://wardcast:{self._password}@{LOOPBACK}:{self.port}/{database}"

    def process_options(self) -> dict[str, Any]:
        """Return the `subprocess` arguments that switch to the `postgres` account, if this process is root."""
        return {"user": "postgres", "group": "postgres", "extra_groups": [], "cwd": "/"} if _is_root() else {}

    def prepare(self) -> Sequence[str | Path]:
        """Create the data folder if it is missing, and return the command that runs the server."""
        self._ensure_folder()
        data_folder = self.folder.resolve() / "data"
        if not data_folder.exists():
            self._run_initdb(data_folder)
        return [
            str(postgres_program("postgres")),
            "-D",
            data_folder,
            f"--listen_addresses={LOOPBACK}",
            f"--port={self.port}",
            "--unix_socket_directories=",
            "--shared_buffers=512MB",
            "--max_wal_size=4GB",
        ]

    def _ensure_folder(self) -> None:
        """Make `folder` if it is missing, in a place that the server's account can reach."""
        if self.folder.is_symlink() and not self.folder.exists():
            raise WardcastError(f"{self.folder.readlink()} is gone. Run `make stack-clean` to start afresh.")
        if _is_root() and not self.folder.exists():
            self.folder.symlink_to(tempfile.mkdtemp(prefix="wardcast-postgres-", dir="/var/tmp"))
            shutil.chown(self.folder, "postgres")
        self.folder.mkdir(exist_ok=True)

    def _run_initdb(self, data_folder: Path) -> None:
        password_file = data_folder.with_name("password")
        password_file.write_text(self._password)
        password_file.chmod(0o644)  # so that the server's account can read it; the folder is private
        options = ["--username=wardcast", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run(str(postgres_program("initdb")), "-D", data_folder, f"--pwfile={password_file}", *options)
        password_file.unlink()

    def answers(self) -> bool:
        """Return whether a client can log in."""
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def create_database(self, name: str) -> str:
        """Create a database if it does not exist, and return its URL."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
                connection.execute(psycopg.sql.SQL("CREATE DATABASE {}").format(psycopg.sql.Identifier(name)))
        return self.url(name)


def _is_root() -> bool:
    return os.geteuid() == 0


class Redis(Server):
    """A Redis server with a password. It saves nothing to disk, since Wardcast uses it only as a cache."""

    def __init__(self, folder: Path, port: int, password: str) -> None:
        super().__init__(folder, port)
        self._password = password
        self.url = f"redis://:{password}@{LOOPBACK}:{port}"

    def prepare(self) -> Sequence[str | Path]:
        """Write the server's settings, and return the command that runs it."""
        self.folder.mkdir(exist_ok=True)
        config_file = self.folder / "redis.conf"
        config_file.write_text(f'bind {LOOPBACK}\nport {self.port}\nrequirepass {self._password}\nsave ""\n')
        return ["redis-server", config_file, "--dir", self.folder]

    def answers(self) -> bool:
        """Return whether the server answers a ping."""
        try:
            with redis.Redis.from_url(self.url) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False

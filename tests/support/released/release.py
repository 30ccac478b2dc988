"""A released Wardcast, taken from git history and run with this environment's interpreter and libraries."""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock

from tests.support import processes

COMMIT = "4771706"


@dataclass(frozen=True)
class Release:
    """Runs the commands of the release whose files are in `tree`."""

    tree: Path

    @property
    def shipped_folder(self) -> Path:
        """The folder of the fitted models that came with the release."""
        return self.tree / "wardcast" / "shipped"

    @property
    def python(self) -> list[str]:
        """The interpreter, with neither the current folder nor the editable install of today's code on its path."""
        return [sys.executable, "-S", "-P"]

    @property
    def command(self) -> list[str]:
        """The release's `wardcast` command, to which arguments are added."""
        return [*self.python, "-m", "wardcast_cli"]

    def environment(self, **settings: str) -> dict[str, str]:
        """Return an environment in which Python imports the release, with some more variables."""
        search_path = os.pathsep.join([str(self.tree), *site.getsitepackages()])
        return processes.environment(**settings, PYTHONPATH=search_path)

    def attempt(self, *arguments: object, **settings: str) -> subprocess.CompletedProcess[str]:
        """Run a command that may fail, and return the finished process."""
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment(**settings))

    def run_json(self, *arguments: object, **settings: str) -> Any:
        """Run a command that must succeed, with `--json`, and return what it printed, parsed."""
        finished = self.attempt(*arguments, "--json", **settings)
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)

    @contextmanager
    def serving(self, *arguments: object, **settings: str) -> Iterator[httpx.Client]:
        """Run a command that listens, and yield a client for it. It has stopped cleanly when the block ends."""
        command = [*self.command, *map(str, arguments), "--port", "0", "--json"]
        environment = self.environment(**settings)
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
        ):
            try:
                url = json.loads(process.stdout.readline())["url"]
                with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
                    yield client
            finally:
                process.terminate()
                process.wait(120)
                log.seek(0)
                print(f"--- {COMMIT}: {arguments[0]}\n{log.read()[-4000:]}", file=sys.stderr)  # shown on a failure


def unpack(repository: Path, cache: Path) -> Release:
    """Unpack the released commit into `cache`, where its compiled code is kept between runs."""
    git = ["git", "-C", str(repository)]
    processes.require(shutil.which("git"), "No git, with which to read the released commit.")
    lookup = subprocess.run([*git, "cat-file", "-e", f"{COMMIT}^{{commit}}"], capture_output=True)
    processes.require(lookup.returncode == 0, f"This copy lacks commit {COMMIT}. Clone it, or `git fetch --unshallow`.")
    tree = cache / COMMIT
    with FileLock(tree.with_suffix(".lock")):
        if not tree.is_dir():
            partial = Path(tempfile.mkdtemp(dir=cache))
            archive = partial.with_suffix(".zip")
            subprocess.run([*git, "archive", "--output", str(archive), COMMIT], check=True)
            shutil.unpack_archive(archive, partial)
            archive.unlink()
            partial.rename(tree)
    return Release(tree)

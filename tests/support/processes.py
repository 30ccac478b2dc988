"""Runs the real command in processes of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import httpx
import pytest

COMMAND = [sys.executable, "-m", "wardcast.cli"]


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("WARDCAST_")} | more


def run(*arguments, ok=True, **env):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment(**env))
    assert (done.returncode == 0) == ok, done.stderr
    assert "Traceback" not in done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Server(ExitStack):
    def __init__(self, *arguments, command=COMMAND, cwd=None, port=0, **env):
        super().__init__()
        self._log = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [*command, *map(str, arguments), "--port", str(port), "--json"]
        self.process = self.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, cwd=cwd, env=environment(**env))
        )
        self.callback(self.process.terminate)
        started = json.loads(self.process.stdout.readline() or "{}")
        assert "url" in started, self.log()
        self.started, self.url = started, started["url"]
        self.http = self.enter_context(httpx.Client(base_url=self.url, timeout=120, trust_env=False))

    def log(self):
        self._log.seek(0)
        return self._log.read()

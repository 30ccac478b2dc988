"""Runs the real `wardcast` command in processes of its own. Keyword arguments in capitals are environment variables."""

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
    """Skip the test if something that it needs is not `present`. In CI, where nothing may be skipped, fail it."""
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def environment(**variables):
    """Return this process's environment without the developer's own Wardcast settings, and with some `variables`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WARDCAST_")}
    return inherited | variables


def run(*arguments, ok=True, **env):
    """Run a command and return the finished process. It must succeed, or fail if not `ok`, and print no traceback."""
    finished = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment(**env))
    assert (finished.returncode == 0) == ok, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


def run_json(*arguments, **options):
    """Run a command with `--json`, and return what it printed, parsed."""
    return json.loads(run(*arguments, "--json", **options).stdout)


def wait_for(condition, seconds=120, *, pause=0.02):
    """Call `condition` every `pause` seconds until its result is true, and return that. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def open_client(url):
    """Return an HTTP client that drops an idle connection well before the server does, so that the two never race."""
    return httpx.Client(base_url=url, timeout=120, trust_env=False, limits=httpx.Limits(keepalive_expiry=2))


class Server(ExitStack):
    """A command that listens, such as `serve` or `demo`. It is ready once made, and stops when its `with` block ends.

    Attributes:
        process: The running command.
        started: The JSON line that it printed when it was ready.
        url: Where it listens.
        http: A client for that URL.

    """

    def __init__(self, *arguments, command=COMMAND, cwd=None, port=0, **env):
        super().__init__()
        self._log = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [*command, *map(str, arguments), "--port", str(port), "--json"]
        self.process = self.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, cwd=cwd, env=environment(**env))
        )
        self.callback(self.process.terminate)
        self.started = json.loads(self.process.stdout.readline() or "{}")
        assert "url" in self.started, self.log()
        self.url = self.started["url"]
        self.http = self.enter_context(open_client(self.url))

    def log(self):
        """Return all that the command has written to its standard error."""
        self._log.seek(0)
        return self._log.read()

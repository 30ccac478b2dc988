"""Runs commands in the test's own process. `processes.py` runs them in one of their own."""

import json

from typer.testing import CliRunner

from wardcast.cli.main import app


def invoke(*arguments):
    """Run a command, and return its result. Any error that it raises comes through."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def invoke_json(*arguments):
    """Run a command with `--json`, and return what it printed, parsed."""
    return json.loads(invoke(*arguments, "--json").stdout)

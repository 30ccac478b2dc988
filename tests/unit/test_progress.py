"""Long work shows its progress on standard error, and short work shows nothing."""

import json
import logging
import os
import pty
import subprocess
import sys
from contextlib import redirect_stderr
from queue import SimpleQueue

import pytest

from wardcast.progress import report_progress, show_progress

PATIENCE_SECONDS = 60
# It ends when its input does. It is registered as any new command would be, and says nothing of progress.
WAITING_COMMAND = """
import sys
from wardcast.cli.main import app, main
from wardcast.cli.output import print_json
from wardcast.service.logs import start_logging

@app.command()
def wait():
    {first_line}
    sys.stdin.read()
    print_json(dict(waited=True))

sys.argv = ["wardcast", "wait"]
main()
"""


def test_short_work_shows_nothing():
    lines = []
    with show_progress(write_line=lines.append, quiet_seconds=PATIENCE_SECONDS):
        report_progress("Scoring", 1, 2)
    assert lines == []


def test_a_log_gets_a_line_for_each_stage_even_from_an_inner_block():
    lines = SimpleQueue()
    with show_progress(write_line=lines.put, quiet_seconds=0):
        assert lines.get(timeout=PATIENCE_SECONDS).startswith("Working (0:")
        with show_progress():
            report_progress("Scoring", 2, 5)
        assert lines.get(timeout=PATIENCE_SECONDS).startswith("Scoring 40% (")
        report_progress("Fetching", 1200)
        assert lines.get(timeout=PATIENCE_SECONDS).startswith("Fetching 1,200 (")


def test_by_default_the_lines_go_to_a_logger_and_are_not_printed(caplog, capsys):
    records = SimpleQueue()
    caplog.set_level(logging.INFO, "wardcast.progress")
    caplog.handler.emit = records.put
    with show_progress(quiet_seconds=0):
        assert records.get(timeout=PATIENCE_SECONDS).name == "wardcast.progress"
    del caplog.handler.emit
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_one_line_that_is_erased_at_the_end():
    screen, terminal = pty.openpty()
    shown = b""
    with os.fdopen(terminal, "w") as stream, redirect_stderr(stream):
        with show_progress(quiet_seconds=0):
            report_progress("Scoring", 1, 2)
            while b"50%" not in shown:
                shown += os.read(screen, 1000)
        stream.write("end")
        stream.flush()
        while not shown.endswith(b"end"):
            shown += os.read(screen, 1000)
    os.close(screen)
    *drawings, erasure, _ = shown.decode().split("\r")
    assert "Scoring [##########          ] 50%" in "".join(drawings)
    assert erasure.isspace() and b"\n" not in shown


@pytest.mark.parametrize(
    ("first_line", "is_service"), [("pass", False), ("start_logging()", False), ("start_logging('serve')", True)]
)
def test_a_new_command_shows_bare_progress_unless_it_is_a_service_and_its_json_stays_whole(first_line, is_service):
    pipe = subprocess.PIPE
    code = WAITING_COMMAND.format(first_line=first_line)
    with subprocess.Popen([sys.executable, "-c", code], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as command:
        line = command.stderr.readline()
        output, _ = command.communicate()
    assert (json.loads(line)["message"] if is_service else line).startswith("Working (0:")
    assert json.loads(output) == {"waited": True}

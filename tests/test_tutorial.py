import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.processes import environment


def test_the_tutorial_runs_and_prints_what_it_says(tmp_path, server):
    page = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
    env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", no_proxy="127.0.0.1")
    printed, url, checked = "", None, 0
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "bif":
            (tmp_path / "chest.bif").write_text(block)
        elif kind == "text":
            for line in block.splitlines():
                assert " ".join(line.split()) in " ".join(printed.split())
            checked += 1
        elif block.startswith("wardcast serve"):
            url = server(*shlex.split(block)[1:], cwd=tmp_path).url
        else:
            assert url or "http://" not in block
            program = (
                ["sh", "-ec", block.replace("http://127.0.0.1:8000", url or "")]
                if kind == "sh"
                else [sys.executable, "-c", block]
            )
            done = subprocess.run(program, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, block + done.stderr
            printed = done.stdout
    assert checked > 5

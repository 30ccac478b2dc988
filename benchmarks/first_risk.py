"""Seconds from starting `wardcast demo` to its first risk, in a new environment outside the checkout.

    python benchmarks/first_risk.py

It installs once from a built wheel with pip, and once from the checkout's last commit with uv, which
leaves Python's bytecode uncompiled.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

ROOT = Path(__file__).resolve().parents[1]


def seconds_to_first_risk(folder: Path) -> float:
    began = time.perf_counter()
    command = [str(folder / "bin" / "wardcast"), "demo", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as demo:
        try:
            url = json.loads(demo.stdout.readline() if demo.stdout else "")["url"]
            if httpx.get(f"{url}/patients/sim-1/risk", timeout=60, trust_env=False).json()["status"] != "ok":
                raise SystemExit("The demo gave no risk.")
            return time.perf_counter() - began
        finally:
            demo.terminate()


with TemporaryDirectory() as scratch:
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch], cwd=ROOT, check=True)
    for name in ("wheel", "git"):
        subprocess.run([sys.executable, "-m", "venv", home := Path(scratch) / name], check=True)
        install = [str(home / "bin" / "pip"), "install", "-q", str(next(Path(scratch).glob("*.whl")))]
        if name == "git":
            install = [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", str(home), f"git+{ROOT.as_uri()}"]
        subprocess.run(install, check=True)
        print(f"{name}: first start {seconds_to_first_risk(home):.1f} s, second {seconds_to_first_risk(home):.1f} s")

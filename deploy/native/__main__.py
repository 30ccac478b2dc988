"""Starts, stops or deletes the local servers. `make stack`, `make stack-down` and `make stack-clean` run this."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from deploy.native.stack import Stack
from wardcast.errors import WardcastError

parser = ArgumentParser(description="Run Kafka, PostgreSQL and Redis on loopback, with their data in .stack.")
parser.add_argument("action", choices=["up", "down", "clean"])
action = parser.parse_args().action
stack = Stack(Path(".stack"))
try:
    if action == "up":
        print("Starting Kafka, PostgreSQL and Redis. The first start downloads Kafka.", flush=True)
        stack.up()
        print("They are up. Point a shell at them with:\n  set -a; . .stack/env; set +a")
    elif action == "down":
        stack.down()
        print("Stopped. Their data stays in .stack until `make stack-clean`.")
    else:
        stack.clean()
except WardcastError as error:
    sys.exit(str(error))

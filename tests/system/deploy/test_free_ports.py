"""A port from `free_ports` is given to nobody else, even before a server has bound it."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from deploy.native.server import LOOPBACK, free_ports

ROOT = Path(__file__).parents[3]
# With no randomness every search starts at the same port, so only a reservation can keep two of them apart.
ASK_TWICE_AND_WAIT = """
import os, sys
from deploy.native.server import free_ports

os.urandom = bytes
print(free_ports(2) + free_ports(2), flush=True)
sys.stdin.read()
"""


@contextmanager
def ports_of_another_process():
    """Yield the four ports that a new process is given. It stays alive meanwhile, and binds none of them."""
    command = [sys.executable, "-c", ASK_TWICE_AND_WAIT]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())


def test_no_port_is_given_twice_within_a_process_or_across_processes():
    with ports_of_another_process() as first_ports, ports_of_another_process() as second_ports:
        assert len(set(first_ports)) == 4
        assert len(set(first_ports + second_ports)) == 8


def test_a_reserved_port_can_be_bound_and_is_below_the_ephemeral_range():
    [port] = free_ports(1)
    with socket.create_server((LOOPBACK, port)):
        assert 1024 <= port < 32_768

"""A second process that reads every other chunk of some files, so that a long reading takes two cores.

Both processes split all the files into the same chunks, which is cheap. The first does not wait while the second
starts: it reads every chunk until that is ready, and then tells it at which to begin. If the second ends early, or
splits the files otherwise because one has changed meanwhile, the first reads all the rest itself.
"""

import fcntl
import gc
import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, cast

from wardcast.features.layout import Layout
from wardcast.ingest.batch_reading import BatchReading, read_batch
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.event_splitting import EventOrDeadLetter
from wardcast.ingest.files.input_files import split_files
from wardcast.ingest.files.listing import ListedFile
from wardcast.records.events import DeadLetter
from wardcast.records.resource_batch import NO_RESOURCES

_READY = b"!"
_PIPE_BYTES = 2**20
"""With room for a few chunks' results, neither process waits for the other over one that is slow."""
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_NO_CHUNK = sys.maxsize

_PackedReading = tuple[BatchReading, bytes]
"""One model's reading of a chunk, with its resources beside it, as `ResourceBatch.to_bytes` gives them."""


class SecondProcess:
    """Starts the process. Offer it each chunk in turn, and call `stop` at the end."""

    def __init__(
        self, readers: Sequence[EventReader], files: Sequence[ListedFile], encoding: str | None, cutoffs: Sequence[int]
    ) -> None:
        self._first_chunk: int | None = None  # the number of the first that it reads, once that is agreed
        request = [reader.layout.spec for reader in readers], readers[0].site, files, encoding, cutoffs
        with TemporaryFile() as request_file:
            pickle.dump(request, request_file)
            request_file.seek(0)
            # A new interpreter inherits no lock on a store, and ends by itself when its pipes break. Unlike one that
            # `multiprocessing` spawns, it does not run the user's own script again.
            program = f"import {__name__} as second; second.send_chunks({request_file.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[request_file.fileno()],
            )
        self._results = cast(IO[bytes], self._process.stdout)
        with suppress(AttributeError, OSError):  # only Linux can
            fcntl.fcntl(self._results, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def offer(self, chunk_number: int, events: Sequence[EventOrDeadLetter]) -> list[_PackedReading] | None:
        """Return each model's reading of a chunk if the process has taken it, or None if the caller must read it."""
        if self._first_chunk is None:
            if self.is_ready():
                # It must split all the earlier chunks, so it is given a start on its first.
                self._begin_at(chunk_number + 1 + chunk_number // 4)
            return None
        if chunk_number < self._first_chunk or (chunk_number - self._first_chunk) % 2:
            return None
        with suppress(EOFError, pickle.UnpicklingError):
            extent, readings = pickle.load(self._results)
            if extent == _describe_extent(events):
                return cast(list[_PackedReading], readings)
        self._first_chunk = _NO_CHUNK
        return None

    def is_ready(self) -> bool:
        """Return whether it has said that it is ready to read, or has ended."""
        waiting = select.poll()
        waiting.register(self._results, select.POLLIN)
        return bool(waiting.poll(0))

    def stop(self) -> None:
        """End the process, and wait for that."""
        with self._process:
            self._process.terminate()

    def _begin_at(self, chunk_number: int) -> None:
        self._first_chunk = _NO_CHUNK
        if self._results.read(len(_READY)) == _READY:  # or else it could not start
            with suppress(BrokenPipeError):
                os.write(cast(IO[bytes], self._process.stdin).fileno(), b"%d\n" % chunk_number)
                self._first_chunk = chunk_number


def _describe_extent(events: Sequence[EventOrDeadLetter]) -> tuple[int, list[str]]:
    """Return how many events a chunk has, and the file and line of its first and its last."""
    ends = events[0], events[-1]
    return len(events), [(end.event if isinstance(end, DeadLetter) else end).where for end in ends]


def send_chunks(request_descriptor: int) -> None:
    """Run the second process: say that it is ready, be told a chunk, and send every other one from there."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the first process ends this one
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # and if the first is killed, this one ends quietly
    with os.fdopen(request_descriptor, "rb") as request_file:
        specs, site, files, encoding, cutoffs = pickle.load(request_file)
    readers = [EventReader(Layout(spec), site) for spec in specs]
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    results = sys.stdout.buffer
    results.write(_READY)
    results.flush()
    first_chunk = sys.stdin.readline()
    if not first_chunk:
        return
    for events in islice(split_files(files, lambda done, total: None, encoding, site=site), int(first_chunk), None, 2):
        readings = read_batch(readers, events, cutoffs)
        packed = [(reading._replace(resources=NO_RESOURCES), reading.resources.to_bytes()) for reading in readings]
        results.write(pickle.dumps((_describe_extent(events), packed)))
        results.flush()

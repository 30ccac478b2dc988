"""Opens an input file as a stream of bytes, unzipping it if it is gzipped and re-encoding it as UTF-8 if asked."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase, TextIOWrapper
from pathlib import Path
from typing import IO, Any, cast

from wardcast.ingest.event_splitting import DAMAGED_STREAM_ERRORS, GZIP_MAGIC, HEAD_BYTES

MAX_GZIP_EXPANSION = 400
"""How many times its own size a gzipped file may become, which stops a zip bomb. Real exports grow 10 to 50 times."""
_GZIP_ALLOWANCE_BYTES = 2**26
"""Any gzipped file may grow by this much on top of that."""
_BUFFER_BYTES = 2**16
_TEXT_BLOCK_CHARACTERS = 2**14


@contextmanager
def open_input_file(path: Path, encoding: str | None) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
    """Yield a stream of a file's content, and a function that returns how many bytes on disk have been read so far.

    With an `encoding`, the content is converted from that to UTF-8. Gzip is recognised by content, and not by name.
    """
    with BufferedReader(path.open("rb", buffering=0), _BUFFER_BYTES) as file:
        stream: IO[bytes] = file
        if file.peek(2).startswith(GZIP_MAGIC):
            stream = BufferedReader(_BlockStream(_decompress_blocks(file)), _BUFFER_BYTES)
        if encoding:
            text = TextIOWrapper(stream, encoding, newline="")
            utf8_blocks = iter(lambda: text.read(_TEXT_BLOCK_CHARACTERS).encode(), b"")
            stream = BufferedReader(_BlockStream(utf8_blocks), _BUFFER_BYTES)
        with stream:
            yield stream, file.tell


def read_head(path: Path, encoding: str | None = None) -> bytes:
    """Return the first bytes of a file's content, from which to tell its format, or none if it is damaged."""
    try:
        with open_input_file(path, encoding) as (stream, _):
            return cast(BufferedReader, stream).read1(HEAD_BYTES)
    except DAMAGED_STREAM_ERRORS:
        return b""  # the damage is reported when the file is read in full


def _decompress_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield a gzipped file's content in blocks. Raise `BadGzipFile` if it grows past the limit."""
    content = gzip.GzipFile(fileobj=file)
    size_bytes = 0
    while block := content.read1(_BUFFER_BYTES):
        size_bytes += len(block)
        if size_bytes > _GZIP_ALLOWANCE_BYTES + MAX_GZIP_EXPANSION * file.tell():
            raise gzip.BadGzipFile(f"it grows past the limit of {MAX_GZIP_EXPANSION} times its size")
        yield block


class _BlockStream(RawIOBase):
    """Presents an iterator of blocks of bytes as a readable file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._unread or next(self._blocks, b"")
        part = block[: len(buffer)]
        self._unread = block[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)

"""Writes a command's files, whole or not at all, and never over one of its inputs."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from wardcast.spreadsheets import escape_formula


@contextmanager
def replace_atomically(path: Path, *, protected_paths: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch file that takes `path`'s place only once it is complete. It may not be one of `keep`."""
    if path.is_dir() or any(path.resolve() == other.resolve() for other in protected_paths):
        raise FileExistsError(f"{path} is a folder or one of the inputs. Choose another name for the output.")
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    scratch.touch(mode=0o600)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, protected_paths: Iterable[Path] = ()) -> None:
    with replace_atomically(path, protected_paths=protected_paths) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, protected_paths: Iterable[Path] = ()
) -> None:
    """A spreadsheet that opens it runs no cell as a formula."""
    with (
        replace_atomically(path, protected_paths=protected_paths) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows(map(escape_formula, row) for row in chain[Sequence[object]]([header], rows))

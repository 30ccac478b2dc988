"""Run sections of the benchmarks, and write each one's figures between its two markers in docs/benchmarks.md."""

import os
import re
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.bench import Bench, measure

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
BLOCK = re.compile(r"(?<=<!-- bench )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)


def write(section: str, figures: str) -> None:
    text = BLOCK.sub(lambda old: f"{section} -->\n\n{figures}\n\n" if old[1] == section else old[0], PAGE.read_text())
    PAGE.write_text(text)


def main() -> None:
    parser = ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help="all, if none is named")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--print", action="store_true", help="leave the page as it is")
    asked, known = parser.parse_args(), BLOCK.findall(PAGE.read_text())
    if not asked.print and (unknown := set(asked.sections) - set(known)):
        parser.error(f"No section is called {', '.join(sorted(unknown))}. There are: {', '.join(known)}.")
    if not asked.data.is_dir():
        parser.error(f"{asked.data} is no folder. Set DATA to one that holds the data sets in docs/benchmarks.md.")
    asked.work.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does
    for section in asked.sections or known:
        print(f"{section}:", file=sys.stderr)
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that no section warms or bloats the next
            figures = fresh.submit(measure, section, Bench(asked.data.resolve(), asked.work.resolve())).result()
        print(figures, flush=True)
        if not asked.print:
            write(section, figures)


if __name__ == "__main__":
    main()

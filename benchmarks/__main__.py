"""Run sections of the benchmarks, and write each one's figures between its two markers in docs/benchmarks.md."""

import os
import re
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness.workspace import Workspace, measure_section

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# Matches from the name in `<!-- bench NAME -->` up to the next `<!-- end -->`. Its one group is the name.
SECTION_BLOCK = re.compile(r"(?<=<!-- bench )(\w+) -->\n.*?(?=<!-- end -->)", re.DOTALL)


def write_section(section: str, figures: str) -> None:
    """Replace what lies between a section's markers on the page."""

    def replace_block(block: re.Match[str]) -> str:
        return f"{section} -->\n\n{figures}\n\n" if block[1] == section else block[0]

    PAGE.write_text(SECTION_BLOCK.sub(replace_block, PAGE.read_text()))


def main() -> None:
    """Run the sections that the command line names, or all that the page has."""
    parser = ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help="all, if none is named")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--print", action="store_true", help="leave the page as it is")
    arguments = parser.parse_args()

    page_sections = SECTION_BLOCK.findall(PAGE.read_text())
    unknown_sections = sorted(set(arguments.sections) - set(page_sections))
    if unknown_sections and not arguments.print:
        parser.error(f"No section is called {', '.join(unknown_sections)}. There are: {', '.join(page_sections)}.")
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is no folder. Set DATA to one that holds the data sets in docs/benchmarks.md.")
    arguments.work.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(arguments.data.resolve(), arguments.work.resolve())

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the `wardcast` command does
    for section in arguments.sections or page_sections:
        print(f"{section}:", file=sys.stderr)
        # Each section has a process of its own, so that none warms or bloats the next.
        with ProcessPoolExecutor(1, get_context("spawn")) as new_process:
            figures = new_process.submit(measure_section, section, workspace).result()
        print(figures, flush=True)
        if not arguments.print:
            write_section(section, figures)


if __name__ == "__main__":
    main()

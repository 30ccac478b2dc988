"""Time every command, route and Python function on a small input and a large one, and print the worst first."""

import os
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory


def main() -> None:
    """Run the cases that the command line names."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the `wardcast` command does, before NumPy is imported
    from benchmarks.sweep.inputs import Inputs
    from benchmarks.sweep.report import DEFAULT_LIMIT_SECONDS, format_report, run_sweep

    parser = ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="any part of a case's name, such as /ward or 'fit by rows'")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs from one run to the next")
    parser.add_argument("--limit", type=int, default=DEFAULT_LIMIT_SECONDS, help="the most seconds for one run")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_folder:
        inputs = Inputs(arguments.data.resolve(), (arguments.inputs or Path(temporary_folder)).resolve(), scale=1)
        print(format_report(run_sweep(inputs, arguments.names, arguments.limit)))


if __name__ == "__main__":
    main()

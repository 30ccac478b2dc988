"""Runs some or all of the cases, and lists them with the worst first."""

import sys
from collections.abc import Iterator, Sequence

from benchmarks.harness.markdown import format_figure, format_table
from benchmarks.sweep import commands, functions, routes, timing
from benchmarks.sweep.cases import Case, Measurement
from benchmarks.sweep.inputs import Inputs

DEFAULT_LIMIT_SECONDS = 60
_HEADINGS = ["case", "ten times the", "small, CPU ms", "large, CPU ms", "growth", "the job's", "remark"]


def run_sweep(inputs: Inputs, names: Sequence[str] = (), limit: int = DEFAULT_LIMIT_SECONDS) -> list[Measurement]:
    """Return the measurements, the worst first. With `names`, keep to the cases that match any of them."""

    def is_wanted(case: Case) -> bool:
        return not names or any(name in f"{case.name} by {case.size}" for name in names)

    def measure_all() -> Iterator[Measurement]:
        timing.warm_up(inputs)
        for case in filter(is_wanted, [*commands.CASES, *functions.CASES]):
            yield timing.measure_locally(case, inputs, limit)
        yield from timing.measure_routes(list(filter(is_wanted, routes.CASES)), inputs, limit)

    measurements = []
    for measurement in measure_all():
        print(*_list_cells(measurement), sep="  ", file=sys.stderr, flush=True)
        measurements.append(measurement)
    return sorted(measurements, key=Measurement.rank_badness, reverse=True)


def format_report(measurements: Sequence[Measurement], row_count: int | None = None) -> str:
    """Return a table of the first measurements, and a sentence on them all, as Markdown."""
    outgrown_count = sum(measurement.outgrows_its_job for measurement in measurements)
    fault_count = sum(bool(measurement.fault) for measurement in measurements)
    silent_names = [f"`{measurement.case.name}`" for measurement in measurements if measurement.was_silent]
    return (
        f"{format_table(_HEADINGS, map(_list_cells, measurements[:row_count]))}\n\n"
        f"Cases: {len(measurements)}. Growing faster than their job: {outgrown_count}. "
        f"Stopped or failed: {fault_count}. Long and silent: {', '.join(silent_names) or 'none'}."
    )


def _list_cells(measurement: Measurement) -> list[str]:
    case = measurement.case
    small, large = measurement.small_seconds, measurement.large_seconds
    times = [format_figure(1000 * seconds) if seconds else "" for seconds in (small, large)]
    remark = measurement.fault or ("outgrows its job" if measurement.outgrows_its_job else "")
    return [f"`{case.name}`", case.size, *times, f"{large / small:.1f}" if large else "", str(case.job_growth), remark]

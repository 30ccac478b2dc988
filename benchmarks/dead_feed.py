"""What a dead laboratory feed does to `icu-sepsis` on real stays, before and after it is found.

    python -m benchmarks.dead_feed EVENTS

EVENTS is a file that `wardcast convert physionet2019` wrote. The feed is cut at many times in turn, and the risks of
the next two days are compared with those that the whole record gives.
"""

import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from wardcast.arrays import Floats
from wardcast.evaluation.performance import measure_performance
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.outages import Outage
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.history import spool_history
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.records.times import DAY, HOUR
from wardcast.scoring.outage_detection import HourlyFeedCounts, count_hourly_measurements, detect_outages
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.slices import SliceScope, find_changed_slices
from wardcast.shipped import load_model_source

VERSION = load_model_source("icu-sepsis").first_version()
LAYOUT = VERSION.model.layout
BEDSIDE = {"heart_rate", "spo2", "temperature", "systolic_bp", "mean_bp", "diastolic_bp", "respiratory_rate"}
LABORATORY = [name for name in LAYOUT.watched_variables if name not in {*BEDSIDE, "etco2", "fio2"}]
BANDS = [(0, 12), (12, 24), (24, 48)]
"""Hours since the feed was cut."""
FOLLOWED = 2 * DAY

Stay = tuple[Floats, Episode]


def without_laboratory(stays: Sequence[Stay], cut: int) -> list[Stay]:
    numbers = [LAYOUT.variable_numbers[name] for name in LABORATORY]
    return [
        (facts[~np.isin(facts[:, VARIABLE], numbers) | (facts[:, EFFECTIVE] < cut)], episode)
        for facts, episode in stays
    ]


def runs_between(stays: Sequence[Stay], since: int, until: int) -> list[tuple[SliceRun, Episode]]:
    """Return the slices from the first to the 48th of each stay that end in a stretch of time."""
    runs = []
    for facts, episode in stays:
        first, last = max(since, episode.start + HOUR), min(until, episode.start + 49 * HOUR)
        if numbers := closed_slice_numbers(LAYOUT, episode, first, last):
            runs.append((SliceRun(facts, episode.start, numbers), episode))
    return runs


def risks_after(stays: Sequence[Stay], cut: int, outages: Sequence[Outage] = ()) -> Floats:
    """Return a row for each slice: the hours since the cut, the 6-hour label and the 6-hour risk."""
    runs = runs_between(stays, cut, cut + FOLLOWED)
    rows = []
    for (run, episode), scored in zip(runs, score_runs(VERSION, [run for run, _ in runs], outages), strict=True):
        for number, risks in zip(run.closed, scored.risks, strict=True):
            time = run.start + number * HOUR
            rows.append(((time - cut) / HOUR, episode.onsets[0] <= time + 6 * HOUR, risks[0]))
    return np.array(rows)


def tallies_between(stays: Sequence[Stay], since: int, until: int) -> dict[int, HourlyFeedCounts]:
    slices = []
    for scored in score_runs(
        VERSION, [run._replace(closed=range(run.closed.stop)) for run, _ in runs_between(stays, since, until)]
    ):
        changed = find_changed_slices(VERSION, [scored], {}, since, SliceScope())
        slices += [(str(scored.run.start), one) for one in changed if one.number and one.time >= since]
    slices.sort(key=lambda pair: pair[1].time)
    hours = groupby(slices, lambda pair: pair[1].time // HOUR)
    return {hour: count_hourly_measurements(VERSION.model, list(group)) for hour, group in hours}


def hours_to_find(tallies: dict[int, HourlyFeedCounts], broken: Sequence[Stay], cut: int) -> dict[str, float]:
    """Return how long after the cut the updater would find each silence that it finds at all."""
    hours = range(cut // HOUR, (cut + FOLLOWED) // HOUR)
    counted = tallies | tallies_between(broken, cut, cut + FOLLOWED)
    delay = VERSION.model.spec.monitoring.feeds.delay
    outages = detect_outages(VERSION.model, counted, hours, [], is_ward_empty=False)
    return {outage.variable: (outage.raised + delay - cut) / HOUR for outage in outages}


def main(events: Path) -> None:
    with spool_history(EventReader(LAYOUT), [events], lambda done, total: None) as spool:
        charts = [facts_to_array(LAYOUT, facts) for _, facts in spool.facts_by_patient(LAYOUT.spec)]
        stays = [
            (facts, episode) for facts in charts for episode in find_episodes(LAYOUT, facts, spool.latest_time + 1)
        ]
    starts = [episode.start // HOUR * HOUR for _, episode in stays]
    tallies = tallies_between(stays, min(starts), max(starts))
    tables, waits = [], []
    for cut in range(min(starts) + 6 * DAY, max(starts) - FOLLOWED, 17 * HOUR):
        broken = without_laboratory(stays, cut)
        known_at_once = [Outage(name, "silent", cut, cut, ()) for name in LABORATORY]
        unfound, found = risks_after(broken, cut), risks_after(broken, cut, known_at_once)
        tables.append(np.column_stack([risks_after(stays, cut), unfound[:, 2], found[:, 2]]))
        waits.append(list(hours_to_find(tallies, broken, cut).values()))
    print(
        f"{len(stays):,} stays, {len(waits)} cuts. Medians: the first of {len(LABORATORY)} tests is found after",
        end=" ",
    )
    print(f"{np.median([min(own) for own in waits]):g} h, and {np.median(list(map(len, waits))):g} within two days.")
    table = np.concatenate(tables)
    for low, high in BANDS:
        rows = table[(table[:, 0] >= low) & (table[:, 0] < high)]
        for column, name in enumerate(["whole record", "read as not ordered", "counted as unknown"], start=2):
            auroc = measure_performance(rows[:, column], rows[:, 1], np.ones(len(rows))).auroc
            ratio = rows[:, column].mean() / rows[:, 2].mean()
            print(f"{low}-{high} h, {name}: mean risk x{ratio:.2f}, AUROC {auroc:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

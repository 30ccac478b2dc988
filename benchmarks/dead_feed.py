"""Prints what a dead laboratory feed does to `icu-sepsis` on real stays, before and after the silence is detected.

    python -m benchmarks.dead_feed EVENTS

EVENTS is a file that `wardcast convert physionet2019` wrote. The feed is cut off at many times in turn, and the risks
of the next two days are compared with those that the whole record gives. Until the silence is detected, the missing
tests read as not ordered. From then on, they count as unknown.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.spools import spool_history
from wardcast.arrays import Floats
from wardcast.evaluation.performance import measure_performance
from wardcast.features.episodes import Episode, find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.outages import Outage
from wardcast.features.slice_runs import SliceRun, closed_slice_numbers
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.listing import find_files
from wardcast.records.facts import EFFECTIVE, VARIABLE
from wardcast.records.times import DAY, HOUR
from wardcast.scoring.outage_detection import HourlyFeedCounts, count_hourly_measurements, detect_outages
from wardcast.scoring.scored_runs import filter_beliefs, score_runs, score_slices
from wardcast.scoring.slice_batch import SliceBatch, SliceWidths
from wardcast.scoring.slice_changes import find_changed_slices
from wardcast.scoring.slices import SliceScope
from wardcast.shipped import load_model_source

VERSION = load_model_source("icu-sepsis").first_version()
LAYOUT = VERSION.model.layout
BEDSIDE_VARIABLES = {
    "heart_rate",
    "spo2",
    "temperature",
    "systolic_bp",
    "mean_bp",
    "diastolic_bp",
    "respiratory_rate",
    "etco2",
    "fio2",
}
LABORATORY_TESTS = [name for name in LAYOUT.watched_variables if name not in BEDSIDE_VARIABLES]
BANDS_OF_HOURS_SINCE_CUTOFF = [(0, 12), (12, 24), (24, 48)]
FOLLOW_UP = 2 * DAY
FIRST_CUTOFF_AFTER = 6 * DAY  # by when the detector knows what is usual
CUTOFF_SPACING = 17 * HOUR  # so that they fall at all times of day


class _Stay(NamedTuple):
    facts: Floats  # a row for each fact
    episode: Episode


def read_stays(events_file: Path) -> list[_Stay]:
    """Return every ICU stay in a file of events."""
    stays = []
    with spool_history(EventReader(LAYOUT), find_files([events_file])) as spool:
        for _, patient_facts in spool.facts_by_patient(LAYOUT.spec):
            facts = facts_to_array(LAYOUT, patient_facts)
            stays += [_Stay(facts, episode) for episode in find_episodes(LAYOUT, facts, spool.latest_time + 1)]
    return stays


def cut_off_laboratory(stays: Sequence[_Stay], cutoff: int) -> list[_Stay]:
    """Return the stays without any laboratory result from `cutoff` on."""
    test_numbers = [LAYOUT.variable_numbers[name] for name in LABORATORY_TESTS]
    cut_stays = []
    for facts, episode in stays:
        is_lost = np.isin(facts[:, VARIABLE], test_numbers) & (facts[:, EFFECTIVE] >= cutoff)
        cut_stays.append(_Stay(facts[~is_lost], episode))
    return cut_stays


def find_runs(stays: Sequence[_Stay], since: int, until: int) -> list[tuple[SliceRun, Episode]]:
    """Return those of each stay's hours (slices), from its first to its 48th, that end in a stretch of time."""
    runs = []
    for facts, episode in stays:
        earliest = max(since, episode.start + HOUR)
        latest = min(until, episode.start + 49 * HOUR)
        if slice_numbers := closed_slice_numbers(LAYOUT, episode, earliest, latest):
            runs.append((SliceRun(facts, episode.start, slice_numbers), episode))
    return runs


def label_follow_up(stays: Sequence[_Stay], cutoff: int) -> tuple[list[float], list[bool]]:
    """Return, for each slice of the follow-up, the hours since the cutoff and whether sepsis begins within six more."""
    hours_since_cutoff = []
    labels = []
    for run, episode in find_runs(stays, cutoff, cutoff + FOLLOW_UP):
        for slice_number in run.closed:
            time = run.start + slice_number * HOUR
            hours_since_cutoff.append((time - cutoff) / HOUR)
            labels.append(episode.onsets[0] <= time + 6 * HOUR)
    return hours_since_cutoff, labels


def predict_follow_up(stays: Sequence[_Stay], cutoff: int, outages: Sequence[Outage] = ()) -> list[float]:
    """Return the 6-hour risk of each slice of the follow-up, when the updater knows of these outages."""
    runs = [run for run, _ in find_runs(stays, cutoff, cutoff + FOLLOW_UP)]
    return [risks[0] for scored in score_runs(VERSION, runs, outages) for risks in scored.risks]


def count_measurements(stays: Sequence[_Stay], since: int, until: int) -> dict[int, HourlyFeedCounts]:
    """Return what the updater would count of the feeds in a stretch of time, by the hour's number since 1970."""
    runs_from_admission = [run._replace(closed=range(run.closed.stop)) for run, _ in find_runs(stays, since, until)]
    patient_ids = [str(run.start) for run in runs_from_admission]  # no two were admitted at once
    nothing_stored = SliceBatch.allocate(patient_ids, np.empty(0, np.int64), SliceWidths.for_model(VERSION.model))
    scored = score_slices(VERSION, VERSION.model.extractor.extract(runs_from_admission), range(len(patient_ids)))
    beliefs = filter_beliefs(VERSION, scored, nothing_stored)
    slices = find_changed_slices(VERSION, scored, beliefs, nothing_stored, SliceScope())
    return count_hourly_measurements(VERSION.model, slices.select((slices["number"] > 0) & (slices["time"] >= since)))


def measure_detection_hours(
    usual_counts: dict[int, HourlyFeedCounts], cut_stays: Sequence[_Stay], cutoff: int
) -> list[float]:
    """Return how long after the cutoff the updater would detect the silence of each test that it detects at all."""
    counts = usual_counts | count_measurements(cut_stays, cutoff, cutoff + FOLLOW_UP)
    judged_hours = range(cutoff // HOUR, (cutoff + FOLLOW_UP) // HOUR)
    outages = detect_outages(VERSION.model, counts, judged_hours, [], is_ward_empty=False)
    raised_by_variable = {outage.variable: outage.raised for outage in outages}
    judging_delay = VERSION.model.spec.monitoring.feeds.delay
    return [(raised + judging_delay - cutoff) / HOUR for raised in raised_by_variable.values()]


def print_detection(stays: Sequence[_Stay], cutoffs: range, usual_counts: dict[int, HourlyFeedCounts]) -> None:
    """Print how soon the first silent test is detected, and how many are."""
    hours_by_cutoff = [
        measure_detection_hours(usual_counts, cut_off_laboratory(stays, cutoff), cutoff) for cutoff in cutoffs
    ]
    first_hours = np.median([min(hours) for hours in hours_by_cutoff])
    detected_count = np.median([len(hours) for hours in hours_by_cutoff])
    print(
        f"{len(stays):,} stays, {len(cutoffs)} cuts. Medians: the first of {len(LABORATORY_TESTS)} tests is found "
        f"after {first_hours:g} h, and {detected_count:g} within two days."
    )


def print_risks(stays: Sequence[_Stay], cutoffs: range) -> None:
    """Print the mean risk and the AUROC under each way of reading the silence, by the hours since the cutoff."""
    hours_since_cutoff = []
    labels = []
    risks_by_reading: dict[str, list[float]] = defaultdict(list)
    for cutoff in cutoffs:
        cutoff_hours, cutoff_labels = label_follow_up(stays, cutoff)
        hours_since_cutoff += cutoff_hours
        labels += cutoff_labels
        cut_stays = cut_off_laboratory(stays, cutoff)
        detected_at_once = [Outage(name, "silent", cutoff, cutoff, ()) for name in LABORATORY_TESTS]
        risks_by_reading["whole record"] += predict_follow_up(stays, cutoff)
        risks_by_reading["read as not ordered"] += predict_follow_up(cut_stays, cutoff)
        risks_by_reading["counted as unknown"] += predict_follow_up(cut_stays, cutoff, detected_at_once)

    for low, high in BANDS_OF_HOURS_SINCE_CUTOFF:
        is_in_band = np.array([low <= hours < high for hours in hours_since_cutoff])
        whole_record_mean = np.array(risks_by_reading["whole record"])[is_in_band].mean()
        for reading, risks in risks_by_reading.items():
            band_risks = np.array(risks)[is_in_band]
            auroc = measure_performance(band_risks, np.array(labels)[is_in_band]).auroc
            print(
                f"{low}-{high} h, {reading}: mean risk x{band_risks.mean() / whole_record_mean:.2f}, AUROC {auroc:.3f}"
            )


def main(events_file: Path) -> None:
    """Print the figures for one hospital's events."""
    stays = read_stays(events_file)
    admission_hours = [stay.episode.start // HOUR * HOUR for stay in stays]
    first_admission = min(admission_hours)
    last_admission = max(admission_hours)
    cutoffs = range(first_admission + FIRST_CUTOFF_AFTER, last_admission - FOLLOW_UP, CUTOFF_SPACING)
    print_detection(stays, cutoffs, count_measurements(stays, first_admission, last_admission))
    print_risks(stays, cutoffs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The width of `icu-sepsis`'s credible intervals, beside a bootstrap over stays.

    python benchmarks/intervals.py training_setA [--fits 30]

It fits on folds 2 and 3, again on resamples of their stays, and compares on slices of fold 4. Cuts are held fixed.
"""

import random
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory

import numpy as np

from ingest.chunks import read_files
from ingest.reader import Reader
from ingest.site import NO_SITE
from ingest.spool import spooled
from wardcast import shipped
from wardcast.evaluation.logistic import logit
from wardcast.model.chart import as_array
from wardcast.model.episodes import find_episodes
from wardcast.model.model import Model
from wardcast.model.runs import Run, closed_numbers
from wardcast.model.scoring import score_runs
from wardcast.model.times import HOUR, NEVER
from wardcast.studies.fit import fit

FIRST = 48 * HOUR


def patients_of(model: Model, source: Path, *folds: int) -> list:
    with TemporaryDirectory() as folder:
        events, chosen = Path(folder, "events.ndjson"), [f"--fold={fold}" for fold in folds]
        command = [sys.executable, "-m", "wardcast_cli", "convert", "physionet2019", source, "-o", events, *chosen]
        subprocess.run(command, check=True, capture_output=True)
        with spooled(read_files(Reader(model.layout, NO_SITE), [events], lambda *_: None)) as spool:
            return list(spool.by_patient(model.spec))


if __name__ == "__main__":
    parser = ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("--fits", type=int, default=30)
    arguments, draw = parser.parse_args(), random.Random(0)
    model = shipped.find("icu-sepsis").first_version().model
    used = model.intervals[0].structure.names[1:]
    nodes = {
        n: own.model_copy(update={"cuts": model.cuts[n]}) if n in model.cuts else own
        for n, own in model.spec.nodes.items()
        if n in used
    }
    arcs = [arc for arc in model.spec.arcs if arc.parent not in model.spec.hidden]
    spec = model.spec.model_copy(update={"nodes": nodes, "hidden": {}, "arcs": arcs})  # the trajectory feeds no risk
    training, runs = patients_of(model, arguments.source, 2, 3), []
    for _, standing in patients_of(model, arguments.source, 4)[:1000]:
        for episode in find_episodes(model.layout, facts := as_array(model.layout, standing), NEVER - 1):
            if numbers := closed_numbers(model.layout, episode, episode.start + 1, episode.start + FIRST):
                runs.append(Run(facts, episode.start, numbers))

    def scored(patients: list) -> tuple[np.ndarray, np.ndarray]:
        found = list(score_runs(fit(model.text, "", spec, patients, NEVER // 2, FIRST).version, runs))
        return np.concatenate([one.risks for one in found]), np.concatenate([one.intervals for one in found])

    risks, ends = scored(training)
    stated = np.diff(logit(ends).reshape(len(ends), -1, 2))[..., 0]
    refits = [logit(scored(draw.choices(training, k=len(training)))[0]) for _ in range(arguments.fits)]
    resampled = 2 * NormalDist().inv_cdf(0.95) * np.std(refits, axis=0, ddof=1)
    print(f"{len(training):,} stays, {arguments.fits} resamples, {len(risks):,} slices. Median widths, in log odds:")
    for i, (_, horizon) in enumerate(model.horizons):
        for name, rows in (("all", slice(None)), ("top tenth", risks[:, i] > np.quantile(risks[:, i], 0.9))):
            own, other = stated[rows, i], resampled[rows, i]
            low, middle, high = np.quantile(own / other, [0.1, 0.5, 0.9])
            print(
                f"  {horizon // HOUR} h, {name}: {np.median(own):.2f} stated, {np.median(other):.2f} bootstrap;",
                end=" ",
            )
            print(f"ratio {middle:.2f} ({low:.2f} to {high:.2f} in eight slices of ten)")

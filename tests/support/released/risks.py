"""The risks that the release and today's code give the same findings, from the same parameters."""

import json
import subprocess

import numpy as np

from tests.support.released.release import Release
from wardcast.arrays import UNOBSERVED, Floats, States
from wardcast.features.batches import FeatureBatch
from wardcast.store.database import open_store
from wardcast.store.registry import models, versions
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_LOAD_FROM_FOLDER = """
from wardcast.shipped import find
loaded = [find(sys.argv[1]).first_version()]
"""
_LOAD_FROM_STORE = """
from wardcast.store import database, models, versions
with database.open_store(sys.argv[1]) as store, store.read() as connection:
    stored = models.choose(connection, sys.argv[2])
    numbers = [entry.number for entry in versions.entries(connection, stored.id)]
    loaded = [versions.load(connection, stored.id, stored.model, number) for number in numbers]
"""
_SCORE = """
import json, sys, numpy
{load}
findings = numpy.array(json.load(sys.stdin), numpy.int8)
print(json.dumps([[readout.hazards(findings).tolist() for readout in version.readouts] for version in loaded]))
"""


def draw_findings(model: Model, count: int = 200) -> States:
    """Return slice x node: random states, the same on every call. One in twenty is unobserved."""
    random = np.random.default_rng(0)
    sizes = [len(states) for states in model.discretiser.states.values()]
    findings = random.integers(0, sizes, (count, len(sizes))).astype(np.int8)
    findings[random.random(findings.shape) < 0.05] = UNOBSERVED
    return findings


def score(version: ModelVersion, findings: States) -> Floats:
    """Return today's risks, as interval x slice."""
    features = FeatureBatch.from_findings(findings)
    return np.array([predictor.predict_hazards(features) for predictor in version.predictors])


def load_versions(location: str, model_name: str) -> list[ModelVersion]:
    """Return every version of a model in a store as today's code reads it, oldest first."""
    with open_store(location) as store, store.read() as connection:
        stored = models.load_by_name(connection, model_name)
        summaries = versions.list_summaries(connection, stored.id)
        return [versions.load(connection, stored.id, stored.model, summary.number) for summary in summaries]


def score_folder_as_released(release: Release, folder: object, findings: States) -> Floats:
    """Return the release's risks from a fitted folder, as interval x slice."""
    return _run_scoring(release, _LOAD_FROM_FOLDER, [str(folder)], findings)[0]


def score_store_as_released(release: Release, location: str, model_name: str, findings: States) -> Floats:
    """Return the release's risks from every version in a store, as version x interval x slice."""
    return _run_scoring(release, _LOAD_FROM_STORE, [location, model_name], findings)


def _run_scoring(release: Release, load: str, arguments: list[str], findings: States) -> Floats:
    command = [*release.python, "-c", _SCORE.format(load=load), *arguments]
    printed = subprocess.check_output(
        command, input=json.dumps(findings.tolist()), env=release.environment(), text=True
    )
    return np.array(json.loads(printed))

"""Turns a version's arcs and parameters into bytes and back. The database and `fit`'s output folder both hold these.

They are a NumPy `.npz` archive. Each network's arrays keep the names that its `save` gave them, with the network's
number put in before any dot: `tables.values` of network 0 is `tables0.values`. `arcs` holds each interval's graph.
"""

import json
import re
from hashlib import blake2b
from io import BytesIO
from typing import Any

import numpy as np

from wardcast.bayes.learning.reshaping import with_parents
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

_NUMBERED_NAME = re.compile(r"(?P<stem>\D+)(?P<network>\d+)(?P<suffix>.*)")


def dump_version(version: ModelVersion, *, deflate: bool = True) -> bytes:
    """Return a version's arcs and parameters as bytes. Its model file, number and time are not among them."""
    arrays: dict[str, Any] = {}
    for number, definition in enumerate(version.model.networks):
        for name, array in version.learned[definition.name].save().items():
            stem, dot, suffix = name.partition(".")
            arrays[f"{stem}{number}{dot}{suffix}"] = array
    arcs = [[node.parents for node in interval.structure.nodes] for interval in version.model.intervals]
    arrays["arcs"] = np.frombuffer(json.dumps(arcs).encode(), np.uint8)
    buffer = BytesIO()
    save_archive = np.savez_compressed if deflate else np.savez
    save_archive(buffer, **arrays)
    return buffer.getvalue()


def load_version(model: Model, content: bytes, number: int = 1, time: int | None = None) -> ModelVersion:
    """Return the version of `model` whose `dump_version` gave these bytes."""
    arrays_by_network: list[dict[str, Any]] = [{} for _ in model.networks]
    with np.load(BytesIO(content), allow_pickle=False) as archive:
        arcs = json.loads(archive["arcs"].tobytes())
        for key in archive.files:
            if match := _NUMBERED_NAME.fullmatch(key):
                arrays_by_network[int(match["network"])][match["stem"] + match["suffix"]] = archive[key]

    structures = {}
    for interval, parent_lists in zip(model.intervals, arcs, strict=True):
        parents = dict(zip(interval.structure.names, map(tuple, parent_lists), strict=True))
        structures[interval.outcome] = with_parents(interval.structure, parents)
    model = model.with_structures(structures)
    networks = [
        model.learner_type(definition).load(definition, arrays)
        for definition, arrays in zip(model.networks, arrays_by_network, strict=True)
    ]
    return ModelVersion.from_networks(model, networks, number, time)


def compute_fit_digest(version: ModelVersion) -> str:
    """Return a name for what a version has learned: a digest of its counts, a colon, and a digest of its weights."""
    counts_digest = blake2b(digest_size=16)
    weights_digest = blake2b(digest_size=16)
    for network in version.learned.values():
        counts_digest.update(network.count_bytes())
        weights_digest.update(network.weight_vector.tobytes())
    return f"{counts_digest.hexdigest()}:{weights_digest.hexdigest()}"

"""A version's arcs, counts and weights as bytes, and a fitted model as a folder."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from wardcast.bayes import Counts
from wardcast.bayes.learning.reshaping import with_parents
from wardcast.bayes.learning.sparse_counts import SparseCounts
from wardcast.errors import WardcastError
from wardcast.predictors.gaussian_weights import GaussianWeights
from wardcast.predictors.weighted.contexts import ContextCounts
from wardcast.spec.loading import MAX_CHARACTERS
from wardcast.spec.schema import ModelSpec
from wardcast.versions.model import Model, NetworkDefinition
from wardcast.versions.version import Learned, ModelVersion

FORMAT = 1
MODEL_FILE, MANIFEST, PARAMETERS = "model.yaml", "fit.json", "parameters.npz"
TRAINING_SET_FILTER = "patients.bloom"


@dataclass(frozen=True, eq=False)
class FittedModel:
    version: ModelVersion
    origin: dict[str, Any] = field(default_factory=dict)  # what it was fitted on, for people to read
    training_set_filter: bytes = b""  # tells whether a patient was fitted on, and holds no record


def dump_version(version: ModelVersion, *, deflate: bool = True) -> bytes:
    arrays: dict[str, Any] = {}
    for i, part in enumerate(version.model.networks):
        own = version.learned[part.name]
        arrays |= {f"inherited{i}": own.inherited_counts.values, f"counts{i}": own.local_counts.values}
        for name, counts in (("inherited", own.inherited_counts), ("counts", own.local_counts)):
            if counts.sparse:
                arrays |= {f"{name}{i}.states": counts.sparse.states, f"{name}{i}.weights": counts.sparse.weights}
            if isinstance(counts, ContextCounts):
                arrays[f"{name}{i}.within"] = counts.within
        if own.weights:
            arrays |= {f"mean{i}": own.weights.mean, f"precision{i}": own.weights.precision}
    arcs = [[node.parents for node in interval.structure.nodes] for interval in version.model.intervals]
    arrays["arcs"] = np.frombuffer(json.dumps(arcs).encode(), np.uint8)
    (np.savez_compressed if deflate else np.savez)(buffer := BytesIO(), **arrays)
    return buffer.getvalue()


def load_version(model: Model, content: bytes, number: int = 1, time: int | None = None) -> ModelVersion:
    learned = {}
    with np.load(BytesIO(content), allow_pickle=False) as arrays:
        model = model.with_structures(
            {
                own.outcome: with_parents(own.structure, dict(zip(own.structure.names, map(tuple, arcs), strict=True)))
                for own, arcs in zip(model.intervals, json.loads(arrays["arcs"].tobytes()), strict=True)
            }
        )
        for i, part in enumerate(model.networks):
            learned[part.name] = Learned(
                _counts(part, arrays, f"inherited{i}"),
                _counts(part, arrays, f"counts{i}"),
                GaussianWeights(arrays[f"mean{i}"], arrays[f"precision{i}"]) if f"mean{i}" in arrays else None,
            )
    return ModelVersion(model, learned, number, time)


def _counts(part: NetworkDefinition, arrays: Any, key: str) -> Counts:
    if isinstance(zeros := part.zeros(), ContextCounts):
        return replace(zeros, values=arrays[key], within=arrays[f"{key}.within"])
    sparse = (
        SparseCounts((*part.sparse_parents, 0), arrays[f"{key}.states"], arrays[f"{key}.weights"])
        if part.sparse_parents
        else None
    )
    return Counts(part.structure, arrays[key], sparse)


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeError) as error:
        raise WardcastError(f"Cannot read {path} as UTF-8 text: {error}") from None


def check_destination(folder: Path) -> None:
    """Refuse to write over anything but an earlier fit."""
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise WardcastError(f"{folder} holds something other than a fitted model. Choose a new or empty folder.")


def write_folder(fitted: FittedModel, folder: Path) -> None:
    """Write a folder that any command takes as MODEL. A store that starts from it inherits all its counts."""
    check_destination(folder)
    model = fitted.version.model
    pairs = ((part, fitted.version.learned[part.name]) for part in model.networks)
    learned = {part.name: Learned(own.total_counts, part.zeros(), own.weights) for part, own in pairs}
    content = dump_version(ModelVersion(model, learned))
    manifest = {"format": FORMAT, "fingerprint": model.fingerprint, "checksum": zlib.crc32(content)}
    manifest |= {"origin": fitted.origin, "cuts": model.cuts}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
    (folder / PARAMETERS).write_bytes(content)
    (folder / TRAINING_SET_FILTER).write_bytes(fitted.training_set_filter)
    (folder / MODEL_FILE).write_text(model.text, encoding="utf-8")


def read_folder(folder: Path, text: str | None = None, spec: ModelSpec | None = None) -> FittedModel:
    """Read a fitted folder. `text` stands in for its model file, and `spec` saves parsing that again."""
    text = text or read_text(folder / MODEL_FILE)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise WardcastError(f"{folder} was written by a later Wardcast. Upgrade to open it.")
        model = Model(text, str(folder / MODEL_FILE), manifest["cuts"], spec)
        if model.fingerprint != manifest["fingerprint"]:
            raise WardcastError(
                f"The variables, nodes, arcs, priors or horizons in {folder / MODEL_FILE} have changed since "
                "it was fitted. Run `wardcast fit` again, or undo the change."
            )
        content = (folder / PARAMETERS).read_bytes()
        if zlib.crc32(content) != manifest["checksum"]:
            raise WardcastError(f"{folder / PARAMETERS} is damaged, or from another fit. Run `wardcast fit` again.")
        roll = (folder / TRAINING_SET_FILTER).read_bytes() if (folder / TRAINING_SET_FILTER).exists() else b""
        return FittedModel(load_version(model, content), manifest["origin"], roll)
    except (OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError, zipfile.BadZipFile) as error:
        raise WardcastError(f"{folder} is not a folder written by `wardcast fit`: {error!r}") from None

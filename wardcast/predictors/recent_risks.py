"""Spares a question the work of predicting one risk twice. An explanation asks for the same few many times.

Risks are kept only while the question is being answered, so that no patient's findings outlast an erasure.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from wardcast.arrays import Floats
from wardcast.features.batches import FeatureBatch

_FEW_SLICES = 64
_MAX_RISKS = 4096
_recent_risks: ContextVar[dict[Hashable, Floats] | None] = ContextVar("recent_risks", default=None)


@contextmanager
def reuse_risks() -> Iterator[None]:
    """Let `predict_or_recall` remember risks until this block ends, or the outermost one if they nest."""
    outer = _recent_risks.get()
    token = _recent_risks.set({} if outer is None else outer)
    try:
        yield
    finally:
        _recent_risks.reset(token)


def predict_or_recall(
    predict: Callable[[FeatureBatch, int], Floats], features: FeatureBatch, step_count: int
) -> Floats:
    """Return `predict(features, step_count)`, which must read only the findings, the time and the soft evidence."""
    recent = _recent_risks.get()
    if recent is None or not 0 < len(features) <= _FEW_SLICES or any(features.soft_evidence):
        return predict(features, step_count)
    keys = [
        (predict, findings.tobytes(), elapsed, step_count)
        for findings, elapsed in zip(features.findings, features.elapsed.tolist(), strict=True)
    ]
    if len(recent) >= _MAX_RISKS:
        recent.clear()
    if new_rows := [row for row, key in enumerate(keys) if key not in recent]:
        new_risks = predict(features.select(np.array(new_rows)), step_count)
        recent.update(zip([keys[row] for row in new_rows], new_risks, strict=True))
    return np.array([recent[key] for key in keys])

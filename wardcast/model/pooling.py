"""What a network needs in order to be pooled with other sites' networks, and to leave its own site.

A *site* is one hospital. A *case* is one training example, and a *cell* is one entry of a node's table. An *onset* is a
case in which the outcome began.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from wardcast.arrays import Floats
from wardcast.bayes import Structure
from wardcast.log_odds import expit, logit

_Learned_co = TypeVar("_Learned_co", covariant=True)
_Part = TypeVar("_Part")

NEGLIGIBLE_COUNT = 1e-6
"""A difference of counts that is smaller than this is a rounding error."""
_BISECTIONS = 50
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class SiteContribution(Generic[_Learned_co]):
    """The evidence that one site's `network` holds beyond the `start` that it learned from.

    Attributes:
        network: The site's network, or some of its parameters.
        start: The same before the site's own patients, and already aged. For a plain fit it has only the priors.
        share: How much the evidence counts, from 0 to 1. It is the exponent of a power prior (Ibrahim and Chen 2000).

    """

    network: _Learned_co
    start: _Learned_co
    share: float = 1.0

    def select(self, pick: Callable[[_Learned_co], _Part]) -> "SiteContribution[_Part]":
        """Return the contribution of the parameters that `pick` takes from a network."""
        return SiteContribution(pick(self.network), pick(self.start), self.share)


@dataclass(frozen=True)
class DisclosureLimit:
    """How few patients a number may rest on, if it is to leave its site.

    Counts are of cases, and a patient may give many. So the limit is turned into cases by the site's average.

    Attributes:
        min_patients: The fewest patients. With 1, no count is changed.
        cases_per_patient: How many cases the site's average patient gave.

    """

    min_patients: int
    cases_per_patient: float = 1.0

    @property
    def min_cases(self) -> float:
        """The smallest count of cases, other than 0, that may be shown."""
        return self.min_onset_cases(max(1.0, self.cases_per_patient))

    def min_onset_cases(self, cases_per_onset: float) -> float:
        """Return the smallest count of onsets that may be shown, if one patient's onset labels so many cases."""
        return self.min_patients * cases_per_onset if self.min_patients > 1 else 0.0


def subtract_counts(counts: Floats, start: Floats) -> Floats:
    """Return what some counts have gained since a `start`, without rounding errors and never below 0."""
    gains = counts - start
    return np.where(gains > NEGLIGIBLE_COUNT * (start > 0), gains, 0.0)


def find_common_intercept(label_counts: Floats, offsets: Floats) -> float:
    """Return what to add to a pooled model's log odds, so that over all the sites it expects the onsets that they had.

    `label_counts` is site x (cases, onsets), and `offsets` say by how much the model overstates each site's log odds.
    An average of the sites' log odds does not do this by itself, where their rates differ.

    >>> rates = np.array([0.02, 0.2])
    >>> change = find_common_intercept(np.array([[100, 2], [100, 20]]), offsets=-logit(rates))
    >>> round(float(expit(np.array(change))), 3)
    0.11
    """
    has_both = (label_counts[:, 1] > 0) & (label_counts[:, 0] > label_counts[:, 1])
    if not has_both.any():
        return 0.0
    cases, onsets = label_counts[has_both].T
    log_odds = logit(onsets / cases) + offsets[has_both]
    low = -offsets[has_both].max()
    high = -offsets[has_both].min()
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if cases @ expit(log_odds + middle) > onsets.sum() else (middle, high)
    return float(low)


def round_small_cells(structure: Structure, counts: Floats, min_counts: Floats) -> Floats:
    """Return flat counts in which each cell that is above 0 and below its `min_counts` has become one or the other.

    Setting them all to 0 would make every rare state look harmless. This is systematic rounding, which is unbiased:
    the small cells of a row pass their counts along until they fill one. The row's largest cell takes up what is left,
    so that the row's total, which other tables repeat, gives nothing away.

    >>> from wardcast.bayes import Node
    >>> stage = Structure([Node("stage", ("I", "II", "III", "IV"))])
    >>> round_small_cells(stage, np.array([40.0, 3, 2, 1]), np.full(4, 5.0)).tolist()
    [41.0, 5.0, 0.0, 0.0]
    """
    is_small = (counts > 0) & (counts < min_counts - NEGLIGIBLE_COUNT)
    rounded = counts.copy()
    row_starts = np.searchsorted(structure.rows, np.arange(structure.rows[-1] + 2))
    for row in np.unique(structure.rows[is_small]).tolist():
        cells = np.arange(row_starts[row], row_starts[row + 1])
        small_cells = cells[is_small[cells]]
        offset = (0.5 + row * _GOLDEN_RATIO) % 1
        filled = np.floor(offset + np.cumsum(counts[small_cells] / min_counts[small_cells]))
        rounded[small_cells] = np.diff(filled, prepend=0.0) * min_counts[small_cells]
        largest = cells[rounded[cells].argmax()]
        balanced = rounded[largest] + counts[cells].sum() - rounded[cells].sum()
        if balanced >= min_counts[largest]:
            rounded[largest] = balanced
    return rounded

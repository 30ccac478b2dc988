"""`WardcastClassifier`, which keeps scikit-learn's conventions around a `BinaryModel` for each class."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from wardcast.api.arguments import check_count
from wardcast.api.classifier.binary_model import BinaryModel
from wardcast.api.classifier.column_coding import ColumnCoding, encode_table
from wardcast.api.classifier.training_rows import TrainingRows
from wardcast.api.notices import warn
from wardcast.arrays import Floats, Ints
from wardcast.errors import WardcastError, suggest_choice
from wardcast.ingest.mapping.demographics import is_about_race
from wardcast.progress import show_progress

MAX_COLUMNS = 998
"""A model file holds 1,000 variables, of which the start and the outcome take two."""
WARM_UP_ROWS = 1000
"""`partial_fit` settles on its bins and read-out only once it has drafted from this many rows."""

_MAX_BINS = 20
_LEAST_RISK = 1e-12


class _Samples(NamedTuple):
    """Checked training data, without the rows of weight 0."""

    table: pd.DataFrame  # its columns are numbered from 0
    classes: Ints  # indexes into `classes_`
    weights: Floats


class WardcastClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A Bayesian network classifier with calibrated probabilities, which can go on learning.

    It bins each number at its quantiles, and picks by cross-validation among the read-outs (methods of prediction) that
    `wardcast model init` compares. `X` may hold numbers, text, categoricals, dates and missing values, and needs no
    scaling, encoding or imputing. With more than two classes, each gets a model against the rest, and their
    probabilities are scaled to add up to 1. Nothing is random.

    Args:
        bins: The most bins for a number, from 2 to 20. By default 7 to 14, as suits the read-out and the rows.
        worse: For some columns, by name or position, "high" or "low": the direction in which the probability of the
            second class may never fall.
        use_race: Whether a column whose heading says that it holds race or ethnicity is an input. By default it is
            left out, with a warning.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        readouts_: The chosen read-out in words: one for two classes, and otherwise one for each.
        n_features_in_: How many columns `X` had.
        feature_names_in_: Their names, if those were all text.

    >>> patients = pd.DataFrame({"lactate": [1.0, 1.4, None, 4.2, 5.0, 3.9], "ward": list("aabbba")})
    >>> WardcastClassifier().fit(patients, [0, 0, 0, 1, 1, 1]).predict(patients.iloc[[0, 4]]).tolist()
    [0, 1]

    """

    def __init__(
        self, bins: int | None = None, worse: Mapping[str | int, str] | None = None, *, use_race: bool = False
    ) -> None:
        self.bins = bins
        self.worse = worse
        self.use_race = use_race

    @show_progress("Fitting")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone. A row's `sample_weight` is how many copies of it to count."""
        self._forget()
        table = self._check_table(X, reset=True)
        labels = self._check_labels(y)
        self.classes_ = np.unique(labels)
        samples = self._check_samples(table, labels, sample_weight)
        if len(np.unique(samples.classes)) < 2:
            raise WardcastError("The rows hold only one class, and a classifier needs two or more. Check y.")
        self._draft_and_fit(samples)
        return self

    @show_progress("Fitting")
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, and keep what was learned. Give all the `classes` if the first rows may lack one.

        Bins that were chosen from a few rows would be poor for ever. So unless `fit` came first, the classifier keeps
        the early rows, and starts afresh on them whenever their number has doubled, up to `WARM_UP_ROWS`.
        """
        is_first_call = not self.__sklearn_is_fitted__()
        table = self._check_table(X, reset=is_first_call)
        labels = self._check_labels(y)
        if is_first_call:
            self.classes_ = np.unique(labels if classes is None else classes)
            if len(self.classes_) < 2:
                raise WardcastError("The first call has only one class. List them all, as in classes=[0, 1].")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise WardcastError(f"The classes must stay as they were at first: {self.classes_.tolist()}.")
        samples = self._check_samples(table, labels, sample_weight)

        if is_first_call or self._early_samples:
            self._warm_up([samples] if is_first_call else [*self._early_samples, samples])
        else:
            self._revise(samples)
        return self

    @show_progress("Predicting")
    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probability of each of `classes_`, as row x class."""
        check_is_fitted(self)
        values = self._encode(self._check_table(X, reset=False))
        risks = np.column_stack([model.predict(values) for model in self._model_by_class.values()])
        if len(self.classes_) == 2:
            return np.column_stack([1 - risks, risks])
        risks = risks.clip(_LEAST_RISK)
        probabilities: Floats = risks / risks.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's most probable class."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[most_probable])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "_model_by_class", None))

    # Learning

    def _forget(self) -> None:
        """Drop any earlier fit, so that a fit which fails does not leave the old model under new classes or columns."""
        self._model_by_class: dict[int, BinaryModel] = {}
        self._early_samples: list[_Samples] = []

    def _draft_and_fit(self, samples: _Samples) -> None:
        check_count("bins", self.bins, 2, _MAX_BINS)
        codings = self._choose_codings(samples)
        worse = self._check_worse(codings)
        values, _ = encode_table(codings, samples.table)
        rows = TrainingRows.from_samples(values, samples.classes, samples.weights)
        modelled_classes = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        bins = self.bins and int(self.bins)
        self._model_by_class = {index: BinaryModel.fit(rows, index, codings, bins, worse) for index in modelled_classes}
        self._codings = codings
        self._drafted_row_count = len(values)
        self.readouts_ = [model.readout for model in self._model_by_class.values()]

    def _choose_codings(self, samples: _Samples) -> list[ColumnCoding]:
        """Return how to read each column, and warn of those that are left out."""
        names = list(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))
        about_race = [] if self.use_race else list(filter(is_about_race, names))
        if about_race:
            warn([f"Left out, as race and ethnicity are no input unless use_race=True: {', '.join(about_race)}."])
        return [
            ColumnCoding(name, is_left_out=True)
            if name in about_race
            else ColumnCoding.from_column(name, samples.table[position], samples.weights)
            for position, name in enumerate(names)
        ]

    def _warm_up(self, batches: list[_Samples]) -> None:
        """Learn the last of the early batches: by starting afresh on them all, if they have grown enough."""
        row_count = sum(len(batch.table) for batch in batches)
        if len(batches) == 1 or row_count >= min(2 * self._drafted_row_count, WARM_UP_ROWS):
            tables, classes, weights = zip(*batches, strict=True)
            self._draft_and_fit(_Samples(pd.concat(tables), np.concatenate(classes), np.concatenate(weights)))
        else:
            self._revise(batches[-1])
        self._early_samples = batches if row_count < WARM_UP_ROWS else []

    def _revise(self, samples: _Samples) -> None:
        values = self._encode(samples.table)
        self._model_by_class = {
            index: model.revise(values, samples.classes == index, samples.weights)
            for index, model in self._model_by_class.items()
        }

    def _encode(self, table: pd.DataFrame) -> Floats:
        values, notes = encode_table(self._codings, table)
        warn(notes)
        return values

    # Checking the arguments

    def _check_table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame whose columns keep their types, and record or check its columns."""
        if isinstance(X, pd.DataFrame) and not X.empty:
            table = X
        else:
            # A list's numbers would become text beside any word, unless it is read as objects.
            dtype = object if isinstance(X, list | tuple) else None
            table = pd.DataFrame(check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self, input_name="X"))
        validate_data(self, X, reset=reset, skip_check_array=True)
        if table.shape[1] > MAX_COLUMNS:
            raise WardcastError(f"X has {table.shape[1]:,} columns, and the limit is {MAX_COLUMNS}. Select some first.")
        return table.set_axis(range(table.shape[1]), axis="columns")

    def _check_labels(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise WardcastError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        labels = np.asarray(column_or_1d(y, warn=True))
        if pd.isna(labels).any():
            raise WardcastError("Input y contains NaN. Leave out the rows whose class is not known.")
        check_classification_targets(check_array(labels, dtype=None, ensure_2d=False, input_name="y"))
        return labels

    def _check_samples(self, table: pd.DataFrame, labels: NDArray[Any], sample_weight: Any) -> _Samples:
        check_consistent_length(table, labels)
        if not np.isin(labels, self.classes_).all():
            raise WardcastError(
                f"y has a class that is not among {self.classes_.tolist()}. List all in the first call."
            )
        weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
        if weights.ndim == 0:
            weights = np.full(len(labels), weights)
        if weights.shape != labels.shape or not (np.isfinite(weights) & (weights >= 0)).all():
            raise WardcastError("sample_weight needs one finite number for each row, and none below 0.")
        if not weights.any():
            raise WardcastError("Every sample weight is zero, so there is nothing to learn from.")
        is_counted = weights > 0
        return _Samples(table[is_counted], self.classes_.searchsorted(labels[is_counted]), weights[is_counted])

    def _check_worse(self, codings: list[ColumnCoding]) -> dict[int, str]:
        """Return `worse` by column number."""
        if self.worse and len(self.classes_) > 2:
            raise WardcastError("worse needs two classes, of which the second is the bad outcome.")
        names = [coding.name for coding in codings]
        direction_by_position = {}
        for column, direction in (self.worse or {}).items():
            if column not in names and column not in range(len(names)):
                raise WardcastError(f'worse names "{column}", which X lacks. {suggest_choice(str(column), names)}')
            position = names.index(column) if isinstance(column, str) else int(column)
            if direction not in ("high", "low"):
                raise WardcastError(f'In worse, give {column} "high" or "low".')
            if not codings[position].is_ordered:
                raise WardcastError(f"The categories of {column} have no order. Make it an ordered categorical.")
            direction_by_position[position] = direction
        return direction_by_position

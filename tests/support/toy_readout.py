"""A small read-out that is written as a newcomer would write one: a logistic regression on the nodes' raw values."""

from dataclasses import dataclass, replace

import numpy as np

from wardcast.model.traits import ReadoutTraits
from wardcast.predictors.base import Predictor
from wardcast.predictors.regression.gaussian_weights import GaussianWeights


@dataclass(frozen=True, eq=False)
class ValueRegression(Predictor):
    """Has parameters of its own, reads values and not states, and has no optional ability."""

    readout = "values"
    traits = ReadoutTraits(reads_values=True)

    weights: GaussianWeights

    @classmethod
    def from_priors(cls, definition):
        """Start with no counts, and every weight at 0."""
        size = len(definition.structure.nodes)
        weights = GaussianWeights(np.zeros(size), np.eye(size))
        return cls(definition, cls.no_counts(definition), cls.no_counts(definition), weights)

    @classmethod
    def fit(cls, interval, lessons):
        """Fit the weights beside the counts."""
        return super().fit(interval, lessons)._fit_weights(lessons)

    def refit(self, interval, lessons, served):
        """Fit the weights afresh."""
        return super().refit(interval, lessons, served)._fit_weights(served)

    def update(self, lessons, served, served_by):
        """Take one Newton step."""
        if not len(served):
            return self.count(lessons)
        weights = self.weights.update(self._design(served.features), served.labels, served.weights)
        return replace(self.count(lessons), weights=weights)

    def predict_with_variances(self, features, steps):
        """Return the risks, with variances by the delta method."""
        design = self._design(features)
        risks = self.weights.predict(design)
        log_odds_variances = (design @ np.linalg.inv(self.weights.precision) * design).sum(axis=1)
        return risks[:, None], (log_odds_variances * (risks * (1 - risks)) ** 2)[:, None]

    def save(self):
        """Add the weights."""
        return {**super().save(), "mean": self.weights.mean, "precision": self.weights.precision}

    @classmethod
    def load(cls, definition, arrays):
        """Read the weights too."""
        return replace(super().load(definition, arrays), weights=GaussianWeights(arrays["mean"], arrays["precision"]))

    @classmethod
    def inherit(cls, definition, old):
        """Keep the weights only if no table has changed."""
        predictor = super().inherit(definition, old)
        is_same = isinstance(old, cls) and definition.table_meanings() == old.definition.table_meanings()
        return replace(predictor, weights=old.weights) if is_same else predictor

    @classmethod
    def pool(cls, definition, contributions):
        """Multiply the sites' likelihoods of the weights."""
        predictor = super().pool(definition, contributions)
        weights = predictor.weights.pool([part.select(lambda network: network.weights) for part in contributions])
        return replace(predictor, weights=weights)

    def withhold(self, start, limit):
        """Let the weights go as they are, since every patient bears on each."""
        return super().withhold(start, limit)

    def _fit_weights(self, lessons):
        return replace(self, weights=self.weights.fit(self._design(lessons.features), lessons.labels, lessons.weights))

    def _design(self, features):
        values = np.nan_to_num(features.values[:, self.interval.finding_columns[1:]])
        return np.column_stack([np.ones(len(features)), values])

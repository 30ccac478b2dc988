"""How many of a model's recent diagnoses came with a time of onset."""

from sqlalchemy import Connection

from wardcast.features.episodes import latest_episode_with_outcome
from wardcast.learning.undated_diagnoses import DiagnosisCounts, count_diagnoses
from wardcast.records.times import DAY
from wardcast.store.learning import holds
from wardcast.store.records import patients
from wardcast.store.registry.models import StoredModel

_FEWEST_PATIENTS = 60
_MOST_PATIENTS = 5000
_SHORTEST_TIME = 35 * DAY
"""Long enough to hold a monthly billing run."""


def count_recent(connection: Connection, stored: StoredModel, now: int) -> list[DiagnosisCounts]:
    """Count each outcome among the patients whose diagnoses came most recently.

    They are picked by when the diagnosis came, not by when the stay was, since undated codes come later than dated
    ones. Those from before a person discarded lessons say nothing of the feed as it now is.
    """
    since = min(now - _SHORTEST_TIME, patients.nth_latest_diagnosis_time(connection, stored.id, _FEWEST_PATIENTS))
    since = max(since, holds.last_discard_time(connection, stored.id) + stored.model.spec.learning.revise_every)
    risks = patients.load_risks_diagnosed_since(connection, stored.id, since, _MOST_PATIENTS)
    latest = (episode for risk in risks if (episode := latest_episode_with_outcome(risk.episodes)))
    return count_diagnoses(stored.model.spec, latest)

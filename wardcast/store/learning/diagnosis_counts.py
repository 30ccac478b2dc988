"""Counts how many of a model's recent diagnoses came with a time of onset, and how many without.

An undated diagnosis, such as a billing code, gives no positive *lesson* (training example).
`wardcast.learning.undated_diagnoses` uses these counts to weigh the dated ones up, so that the model does not learn too
low a rate.
"""

from sqlalchemy import Connection

from wardcast.features.episodes import latest_episode_with_outcome
from wardcast.learning.undated_diagnoses import DiagnosisCounts, count_diagnoses
from wardcast.records.times import DAY
from wardcast.store.learning import holds
from wardcast.store.records import patients
from wardcast.store.registry.models import StoredModel

_MIN_PATIENTS = 60
_MAX_PATIENTS = 5000
_MIN_PERIOD = 35 * DAY
"""Long enough to hold a monthly billing run."""


def count_recent(connection: Connection, stored: StoredModel, now: int) -> list[DiagnosisCounts]:
    """Return the counts of each outcome, among the patients whose diagnoses came most recently.

    They are picked by when the diagnosis came, not by when the stay was, since undated codes come later than dated
    ones. Those from before a hold last ended in a discard are left out: they say nothing of the feed as it now is.
    """
    enough_patients_since = patients.nth_latest_diagnosis_time(connection, stored.id, _MIN_PATIENTS)
    # Diagnosis times are rounded up to the next revision, so one period is skipped.
    trusted_since = holds.last_discard_time(connection, stored.id) + stored.model.spec.learning.revise_every
    since = max(min(now - _MIN_PERIOD, enough_patients_since), trusted_since)
    risks = patients.load_risks_diagnosed_since(connection, stored.id, since, _MAX_PATIENTS)
    # A patient's stored `CurrentRisk` also lists their episodes.
    latest_episodes = (latest_episode_with_outcome(risk.episodes) for risk in risks)
    return count_diagnoses(stored.model.spec, filter(None, latest_episodes))

"""Takes the job in hand a step further. Each step is stored, so any updater can resume it after a crash."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from threading import Event
from typing import Any

from wardcast.bayes.learning.arcs import list_arcs
from wardcast.errors import WardcastError
from wardcast.evaluation import gate
from wardcast.records.times import SECOND, format_instant, wall_clock_time
from wardcast.service.background.periodic import run_periodically
from wardcast.service.logs import log
from wardcast.store.database import Store
from wardcast.store.learning import holds, jobs
from wardcast.store.learning.jobs import ChallengerTrial, RelearningJob, RelearningStage
from wardcast.store.registry import decisions, models, versions
from wardcast.store.registry.decisions import SYSTEM_ACTOR, DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import WriteConflictError
from wardcast.updater.lifecycle.promotion import promote_challenger
from wardcast.updater.relearning import trial as trials
from wardcast.updater.relearning.fitting import fit_in_subprocess
from wardcast.updater.relearning.training_window import read_training_window
from wardcast.versions import serialisation
from wardcast.versions.version import ModelVersion

_AUTOMATIC = "the model file's automatic approval"
_MOST_DEATHS = 3


class Relearner:
    def __init__(self, store: Store, stored: StoredModel, patience: int) -> None:
        self._store, self._stored, self._patience = store, stored, patience
        self._stopping = Event()
        self._fielded: tuple[tuple[int, int], dict[str, ModelVersion]] = ((0, 0), {})

    @contextmanager
    def running(self) -> Iterator[None]:
        with run_periodically(1, self.step, "Relearning failed, and will be tried again."):
            try:
                yield
            finally:
                self._stopping.set()

    def step(self) -> None:
        own = self._stored.id
        with self._store.read() as connection:
            job, reached = jobs.find_active(connection, own), models.load_progress(connection, own)
            held = holds.list_active(connection, own)
        if not job:
            return
        with suppress(WriteConflictError):  # another updater or a person has moved it on
            if held and job.stage != RelearningStage.FITTING:  # its scores may rest on onsets that were never sent
                with self._store.write() as connection:
                    jobs.save(connection, job._replace(stage=RelearningStage.FITTING, lease=0, trial=ChallengerTrial()))
                log.warning("Lessons are held, so the challengers will be fitted and tried afresh.")
            elif held or reached.paused or reached.outage:  # what looks like drift may be a broken feed
                return
            elif job.stage == RelearningStage.FITTING and not 0 < job.lease - wall_clock_time() <= 3 * self._patience:
                self._fit(job)
            elif job.stage == RelearningStage.ON_TRIAL:
                self._try(job, reached.clock)
            elif job.stage == RelearningStage.PASSED and self._stored.model.spec.relearning.approval == "automatic":
                with suppress(WardcastError):
                    log.info(
                        "Promoted a challenger, as version %d.",
                        promote_challenger(self._store, self._stored, _AUTOMATIC),
                    )

    def _fit(self, job: RelearningJob) -> None:
        stored, renewed = self._stored, 0.0

        def go_on() -> bool:
            nonlocal job, renewed
            if time.monotonic() - renewed > self._patience / SECOND / 3:
                with self._store.write() as connection:
                    job, renewed = jobs.renew_lease(connection, job, 2 * self._patience), time.monotonic()
            return not self._stopping.is_set()

        go_on()
        with self._store.read() as connection:
            answers = decisions.last_id(connection, stored.id)
            champion, window = (
                versions.load(connection, stored.id, stored.model),
                read_training_window(connection, stored, go_on),
            )
            latest, began = (
                versions.load_provenance(connection, stored.id).latest_revision,
                models.load_progress(connection, stored.id).clock,
            )
        try:
            if window is None or window.outcome_count < gate.MIN_OUTCOMES:
                raise WardcastError(f"The lessons learned so far hold fewer than {gate.MIN_OUTCOMES} outcomes.")
            if (contents := fit_in_subprocess(champion, window.lessons, window.served, go_on)) is None:
                return
        except (WardcastError, EOFError) as error:
            killed = isinstance(error, EOFError)
            reason = "The fitting process was killed. Check the updater's memory." if killed else str(error)
            with self._store.write() as connection:
                if again := killed and job.trial.deaths + 1 < _MOST_DEATHS:
                    jobs.save(connection, job._replace(lease=0, trial=ChallengerTrial(deaths=job.trial.deaths + 1)))
                else:
                    jobs.finish(connection, stored.id, job, DecisionKind.ABANDONED, SYSTEM_ACTOR, reason=reason)
            log.warning("Relearning %s. %s", "will be tried again" if again else "was abandoned", reason)
            return
        changes = {
            name: _changes(champion, serialisation.load_version(stored.model, one)) for name, one in contents.items()
        }
        trial = ChallengerTrial(
            window.revisions, latest, began, changes, [began] * len(stored.model.intervals), answers=answers
        )
        data = {
            "from": format_instant(int(window.lessons.times.min())),
            "until": format_instant(int(window.lessons.times.max())),
            "revisions": versions.to_inclusive_ranges(window.revisions),
            "episodes": window.episode_count,
            "outcomes": window.outcome_count,
        }
        with self._store.write() as connection:
            jobs.save(connection, job._replace(stage=RelearningStage.ON_TRIAL, trial=trial), contents)
            details = {"job": job.id, "champion": champion.number, "window": data, "challengers": changes}
            decisions.add(connection, stored.id, DecisionKind.FITTED, SYSTEM_ACTOR, **details)
        log.info("Challengers are on trial: %s.", ", ".join(contents))

    def _try(self, job: RelearningJob, clock: int) -> None:
        stored, trial, looks = self._stored, job.trial, self._stored.model.spec.relearning.looks
        with self._store.read() as connection:
            if self._fielded[0] != (job.id, trial.began):
                loaded = {
                    n: serialisation.load_version(stored.model, c)
                    for n, c in jobs.load_challengers(connection, job).items()
                }
                self._fielded = (job.id, trial.began), loaded
            cursors = list(trial.cursors)
            found = trials.score_lessons(connection, stored, trial, self._fielded[1], clock)
        if (
            not found
            and max(new - old for new, old in zip(trial.cursors, cursors, strict=True)) < stored.model.layout.step
        ):
            return
        count = len(trial.episodes)
        with self._store.write() as connection:
            if count < min((look for look in looks if look > trial.looked), default=0):
                jobs.save(connection, job)
                return
            # The gate looks only at set counts, since looking at every lesson would sooner or later pass a tie.
            trial.looked, trial.scores = count, trials.compute_trial_scores(trial)
            shown = {name: asdict(score) for name, score in trial.scores.items()}
            models.lock_clock(connection, stored.id)
            decisions.add(connection, stored.id, DecisionKind.SCORED, SYSTEM_ACTOR, job=job.id, scores=shown)
            if (best := gate.pick_winner(list(trial.scores.values()))) is not None:
                trial.winner, trial.episodes = list(trial.scores)[best], {}
                jobs.save(connection, job._replace(stage=RelearningStage.PASSED))
                decisions.add(
                    connection, stored.id, DecisionKind.PASSED, SYSTEM_ACTOR, job=job.id, challenger=trial.winner
                )
                log.info("The challenger with %s has passed the gate.", "the same arcs" if best == 0 else "new arcs")
            elif count >= looks[-1] or all(score.is_hopeless for score in trial.scores.values()):
                reason = "No challenger proved better."
                jobs.finish(
                    connection, stored.id, job, DecisionKind.REFUSED, SYSTEM_ACTOR, reason=reason, answers=trial.answers
                )
                log.info("No challenger proved better, so the model stays as it is.")
            else:
                jobs.save(connection, job)


def _changes(champion: ModelVersion, challenger: ModelVersion) -> dict[str, Any]:
    old, new = ({arc for own in v.model.intervals for arc in list_arcs(own.structure)} for v in (champion, challenger))
    return {"added": sorted(new - old), "removed": sorted(old - new)}

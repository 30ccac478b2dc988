"""Takes the job in hand a step further. Each step is stored, so any updater can resume it after a crash."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from threading import Event
from typing import Any

from updater.promotion import promote
from updater.relearning import trial as trials
from updater.relearning.fitting import fit_apart
from updater.relearning.window import read_window
from wardcast.bayes.arcs import arcs_of
from wardcast.errors import WardcastError
from wardcast.evaluation import gate
from wardcast.model import parameters
from wardcast.model.times import SECOND, format_instant, wall_time
from wardcast.model.version import ModelVersion
from wardcast.service.logs import log
from wardcast.service.periodic import every
from wardcast.store import decisions, holds, jobs, models, versions
from wardcast.store.bulk import ConflictError
from wardcast.store.database import Store
from wardcast.store.decisions import WARDCAST, Kind
from wardcast.store.jobs import Job, Stage, Trial
from wardcast.store.models import StoredModel

_AUTOMATIC = "the model file's automatic approval"
_MOST_DEATHS = 3


class Relearner:
    def __init__(self, store: Store, stored: StoredModel, patience: int) -> None:
        self._store, self._stored, self._patience = store, stored, patience
        self._stopping = Event()
        self._fielded: tuple[tuple[int, int], dict[str, ModelVersion]] = ((0, 0), {})

    @contextmanager
    def running(self) -> Iterator[None]:
        with every(1, self.step, "Relearning failed, and will be tried again."):
            try:
                yield
            finally:
                self._stopping.set()

    def step(self) -> None:
        own = self._stored.id
        with self._store.read() as connection:
            job, reached = jobs.in_hand(connection, own), models.reached(connection, own)
            held = holds.standing(connection, own)
        if not job:
            return
        with suppress(ConflictError):  # another updater or a person has moved it on
            if held and job.stage != Stage.FITTING:  # its scores may rest on onsets that were never sent
                with self._store.write() as connection:
                    jobs.save(connection, job._replace(stage=Stage.FITTING, lease=0, trial=Trial()))
                log.warning("Lessons are held, so the challengers will be fitted and tried afresh.")
            elif held or reached.paused or reached.outage:  # what looks like drift may be a broken feed
                return
            elif job.stage == Stage.FITTING and not 0 < job.lease - wall_time() <= 3 * self._patience:
                self._fit(job)
            elif job.stage == Stage.ON_TRIAL:
                self._try(job, reached.clock)
            elif job.stage == Stage.PASSED and self._stored.model.spec.relearning.approval == "automatic":
                with suppress(WardcastError):
                    log.info("Promoted a challenger, as version %d.", promote(self._store, self._stored, _AUTOMATIC))

    def _fit(self, job: Job) -> None:
        stored, renewed = self._stored, 0.0

        def go_on() -> bool:
            nonlocal job, renewed
            if time.monotonic() - renewed > self._patience / SECOND / 3:
                with self._store.write() as connection:
                    job, renewed = jobs.lease(connection, job, 2 * self._patience), time.monotonic()
            return not self._stopping.is_set()

        go_on()
        with self._store.read() as connection:
            answers = decisions.last_id(connection, stored.id)
            champion, window = (
                versions.load(connection, stored.id, stored.model),
                read_window(connection, stored, go_on),
            )
            latest, began = (
                versions.holding(connection, stored.id).revision,
                models.reached(connection, stored.id).clock,
            )
        try:
            if window is None or window.outcomes < gate.FEWEST_OUTCOMES:
                raise WardcastError(f"The lessons learned so far hold fewer than {gate.FEWEST_OUTCOMES} outcomes.")
            if (contents := fit_apart(champion, window.lessons, window.served, go_on)) is None:
                return
        except (WardcastError, EOFError) as error:
            killed = isinstance(error, EOFError)
            reason = "The fitting process was killed. Check the updater's memory." if killed else str(error)
            with self._store.write() as connection:
                if again := killed and job.trial.deaths + 1 < _MOST_DEATHS:
                    jobs.save(connection, job._replace(lease=0, trial=Trial(deaths=job.trial.deaths + 1)))
                else:
                    jobs.end(connection, stored.id, job, Kind.ABANDONED, WARDCAST, reason=reason)
            log.warning("Relearning %s. %s", "will be tried again" if again else "was abandoned", reason)
            return
        changes = {name: _changes(champion, parameters.load(stored.model, one)) for name, one in contents.items()}
        trial = Trial(window.revisions, latest, began, changes, [began] * len(stored.model.intervals), answers=answers)
        data = {
            "from": format_instant(int(window.lessons.times.min())),
            "until": format_instant(int(window.lessons.times.max())),
            "revisions": versions.runs(window.revisions),
            "episodes": window.episodes,
            "outcomes": window.outcomes,
        }
        with self._store.write() as connection:
            jobs.save(connection, job._replace(stage=Stage.ON_TRIAL, trial=trial), contents)
            details = {"job": job.id, "champion": champion.number, "window": data, "challengers": changes}
            decisions.add(connection, stored.id, Kind.FITTED, WARDCAST, **details)
        log.info("Challengers are on trial: %s.", ", ".join(contents))

    def _try(self, job: Job, clock: int) -> None:
        stored, trial, looks = self._stored, job.trial, self._stored.model.spec.relearning.looks
        with self._store.read() as connection:
            if self._fielded[0] != (job.id, trial.began):
                loaded = {n: parameters.load(stored.model, c) for n, c in jobs.challengers(connection, job).items()}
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
            trial.looked, trial.scores = count, trials.scores(trial)
            shown = {name: asdict(score) for name, score in trial.scores.items()}
            models.wait_for_clock(connection, stored.id)
            decisions.add(connection, stored.id, Kind.SCORED, WARDCAST, job=job.id, scores=shown)
            if (best := gate.winner(list(trial.scores.values()))) is not None:
                trial.winner, trial.episodes = list(trial.scores)[best], {}
                jobs.save(connection, job._replace(stage=Stage.PASSED))
                decisions.add(connection, stored.id, Kind.PASSED, WARDCAST, job=job.id, challenger=trial.winner)
                log.info("The challenger with %s has passed the gate.", "the same arcs" if best == 0 else "new arcs")
            elif count >= looks[-1] or all(score.is_hopeless for score in trial.scores.values()):
                reason = "No challenger proved better."
                jobs.end(connection, stored.id, job, Kind.REFUSED, WARDCAST, reason=reason, answers=trial.answers)
                log.info("No challenger proved better, so the model stays as it is.")
            else:
                jobs.save(connection, job)


def _changes(champion: ModelVersion, challenger: ModelVersion) -> dict[str, Any]:
    old, new = ({arc for own in v.model.intervals for arc in arcs_of(own.structure)} for v in (champion, challenger))
    return {"added": sorted(new - old), "removed": sorted(old - new)}

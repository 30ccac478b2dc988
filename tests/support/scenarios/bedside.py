"""Tells a simulated patient's story to a running model, in order of time."""

from tests.support.feeds import fhir
from wardcast.reasoning.explanation import explain
from wardcast.serving.risks.live_patient import load_live_patient
from wardcast.serving.risks.trajectory import load_trajectory

CALM = {"heart_rate": 76, "systolic_bp": 125, "mean_bp": 85, "respiratory_rate": 15, "spo2": 98, "temperature": 36.8}
SHOCK = {"heart_rate": 140, "systolic_bp": 70, "mean_bp": 48, "respiratory_rate": 34, "spo2": 85, "temperature": 39.7}
USUAL_BLOODS = {"creatinine": 0.9, "urea_nitrogen": 14, "potassium": 4.0, "glucose": 105, "wbc": 8}


class Bed:
    """One patient, whose vital signs are charted `every` so many minutes. `minute` is how far the story has come."""

    def __init__(self, run, feed, every, who="p", minute=0):
        self.run, self.feed, self.every, self.who, self.minute = run, feed, every, who, minute
        self._unsent, self._visits, self._admitted = [], 0, None
        self._moves = []

    @property
    def hours(self):
        return self.minute / 60

    @property
    def visit(self):
        return f"{self.who}-visit-{self._visits}"

    def admit(self, bloods=USUAL_BLOODS):
        """Begin a stay, with blood tests ten minutes later."""
        self._visits += 1
        self._admitted = self.hours
        self._moves = [("ICU", self.hours)]
        self._unsent += self.feed.admission(self.who, self.visit, self.hours)
        return self.wait(10).measure(bloods)

    def discharge(self):
        self._unsent += self.feed.discharge(self.who, self.visit, self._admitted, self.hours)
        return self

    def move_to(self, place):
        self._moves.append((place, self.hours))
        self._unsent += self.feed.transfer(self.who, self.visit, self._moves)
        return self

    def wait(self, minutes):
        self.minute += minutes
        return self

    def measure(self, values):
        self._unsent += self.feed.results(self.who, self.hours, values)
        return self

    def chart(self, vitals, minutes):
        """Chart the vital signs now, and then as often as this bed does, until just before `minutes` have passed."""
        for minute in range(self.minute, self.minute + minutes, self.every):
            self._unsent += self.feed.results(self.who, minute / 60, vitals)
        return self.wait(minutes)

    def diagnose_sepsis(self, hours_ago):
        self._unsent += self.feed.sepsis(self.who, self.visit, self.hours - hours_ago, self.hours)
        return self

    def note_sepsis_years_ago(self):
        self._unsent += self.feed.sepsis_years_ago(self.who, self.visit, self.hours)
        return self

    def take_unsent(self):
        unsent, self._unsent = self._unsent, []
        return unsent

    def answer(self):
        """Send what has happened, move the clock to now, and return what the bedside is told."""
        self.run.send(self.take_unsent(), self.hours)
        assert self.run.updater.clock == fhir.at(self.hours), "another story has taken the clock further"
        return self.run.risk(self.who)

    def risk(self):
        answer = self.answer()
        assert answer.status == "ok", answer.reason
        return answer.risks[0].probability

    def organs(self):
        return load_trajectory(self.run.board, self.answer().patient).states

    def reasons(self):
        """Return what each variable adds to the log odds."""
        self.answer()
        subject = load_live_patient(self.run.board, *self.run.board.resolve_patient(self.who), None, None).subject
        return {part.name: part.log_odds for part in explain(subject).contributions}

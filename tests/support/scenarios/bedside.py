"""Tells a simulated patient's story to a running model, in order of time.

A story is a chain of calls, such as `bed.admit().chart(CALM, 120).risk()`.
"""

from tests.support.feeds import fhir
from wardcast.reasoning.explanation import explain
from wardcast.serving.risks.live_patient import load_live_patient
from wardcast.serving.risks.trajectory import load_trajectory

CALM = {"heart_rate": 76, "systolic_bp": 125, "mean_bp": 85, "respiratory_rate": 15, "spo2": 98, "temperature": 36.8}
SHOCK = {"heart_rate": 140, "systolic_bp": 70, "mean_bp": 48, "respiratory_rate": 34, "spo2": 85, "temperature": 39.7}
USUAL_BLOODS = {"creatinine": 0.9, "urea_nitrogen": 14, "potassium": 4.0, "glucose": 105, "wbc": 8}


class Bed:
    """One patient's story. Each act returns the bed, and its events wait until the story asks for an answer.

    Attributes:
        run: The `Pipeline` that is told the story.
        feed: A `Fhir` or an `Hl7`, which writes each act as events.
        every: The minutes between two chartings of the vital signs.
        who: The patient's id.
        minute: How far the story has come, from `fhir.ORIGIN`.

    """

    def __init__(self, run, feed, every, who="p", minute=0):
        self.run = run
        self.feed = feed
        self.every = every
        self.who = who
        self.minute = minute
        self._unsent = []
        self._visit_count = 0
        self._admission_hour = None
        self._moves = []  # each (place, hour) of the current visit

    @property
    def hours(self):
        """How far the story has come, in hours."""
        return self.minute / 60

    @property
    def visit(self):
        """The id of the latest visit."""
        return f"{self.who}-visit-{self._visit_count}"

    def admit(self, bloods=USUAL_BLOODS):
        """Begin an ICU stay, with blood tests ten minutes later."""
        self._visit_count += 1
        self._admission_hour = self.hours
        self._moves = [("ICU", self.hours)]
        self._unsent += self.feed.admission(self.who, self.visit, self.hours)
        return self.wait(10).measure(bloods)

    def discharge(self):
        """End the stay."""
        self._unsent += self.feed.discharge(self.who, self.visit, self._admission_hour, self.hours)
        return self

    def move_to(self, place):
        """Transfer the patient to another place, within the same visit."""
        self._moves.append((place, self.hours))
        self._unsent += self.feed.transfer(self.who, self.visit, self._moves)
        return self

    def wait(self, minutes):
        """Let time pass with nothing charted."""
        self.minute += minutes
        return self

    def measure(self, values):
        """Record each of {variable: value} once, at this moment."""
        self._unsent += self.feed.results(self.who, self.hours, values)
        return self

    def chart(self, vitals, minutes):
        """Chart the vital signs now, and then as often as this bed does, until just before `minutes` have passed."""
        for minute in range(self.minute, self.minute + minutes, self.every):
            self._unsent += self.feed.results(self.who, minute / 60, vitals)
        return self.wait(minutes)

    def diagnose_sepsis(self, hours_ago):
        """Record a sepsis that began `hours_ago`."""
        self._unsent += self.feed.sepsis(self.who, self.visit, self.hours - hours_ago, self.hours)
        return self

    def note_sepsis_years_ago(self):
        """Add to the problem list a sepsis that was resolved years ago."""
        self._unsent += self.feed.sepsis_years_ago(self.who, self.visit, self.hours)
        return self

    def take_unsent(self):
        """Return the events that are waiting, and forget them."""
        unsent = self._unsent
        self._unsent = []
        return unsent

    def answer(self):
        """Send what has happened, move the clock to now, and return the API's answer for the patient."""
        self.run.send(self.take_unsent(), self.hours)
        assert self.run.updater.clock == fhir.at(self.hours), "another story has taken the clock further"
        return self.run.risk(self.who)

    def risk(self):
        """Return the probability at the model's first horizon. The status must be `ok`."""
        answer = self.answer()
        assert answer.status == "ok", answer.reason
        return answer.risks[0].probability

    def organs(self):
        """Return the organ states in the patient's trajectory."""
        return load_trajectory(self.run.risk_service, self.answer().patient).states

    def subject(self, horizon=None):
        """Return the patient as they now are, ready for questions about their risk."""
        self.answer()
        service = self.run.risk_service
        return load_live_patient(service, *service.resolve_patient(self.who), None, horizon).subject

    def reasons(self):
        """Return what each variable adds to the log odds, by its name."""
        return {contribution.name: contribution.log_odds for contribution in explain(self.subject()).contributions}

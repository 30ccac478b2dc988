"""Generates patients for property tests, and untidy feeds that leave exactly those patients' facts current.

A *world* is a list of `Case`s: what truly happened to each patient. `name` is one of the models in `QUARTERS`.
"""

from hypothesis import strategies as st

from tests.support.feeds import fhir
from tests.support.oracles.findings_and_labels import Case, Value

RANGES = {"heart_rate": (50, 150), "lactate": (1, 6), "systolic_bp": (70, 160), "wbc": (3, 25)}
QUARTERS = {"icu-sepsis": (0.25, 200), "triage": (0.25, 48), "survival": (8766 / 4, 64)}
"""Each model's unit of time in hours, and how many units a stay spans. Quarters often land on a slice's end."""


@st.composite
def cases(draw, name, spec):
    """Draw a world of one to three patients, who are measured only for variables that the model's `spec` has."""
    unit, span = QUARTERS[name]
    variables = st.sampled_from([variable for variable in RANGES if variable in spec.variables])

    def draw_value(start):
        variable = draw(variables)
        effective = start + draw(st.integers(-30, span)) * unit
        delay = draw(st.sampled_from([0, 0, 0, 1, 4, 14, 45])) * unit  # a laboratory result follows its draw
        return Value(variable, draw(st.integers(*RANGES[variable])), effective, effective + delay)

    def draw_optional_time(start, earliest_units):
        return draw(st.none() | st.integers(earliest_units, span).map(lambda units: start + units * unit))

    world = []
    for who in "abc"[: draw(st.integers(1, 3))]:
        start = draw(st.integers(0, 12)) * unit
        value_count = draw(st.sampled_from([0, 3, 12, 40]))
        values = [draw_value(start) for _ in range(value_count)]
        end = draw_optional_time(start, earliest_units=0)
        onset = draw_optional_time(start, earliest_units=-4)
        recorded = None if onset is None else onset + draw(st.sampled_from([0, 8, 24, 90])) * unit
        world.append(Case(who, start, end, onset, recorded, values))
    return world


def episode_events(name, case, shift=0):
    """Return the events that start and end a case's episode, moved by `shift` hours.

    That is an ICU stay, except in the `survival` model, where it is a cancer diagnosis and then a last contact.
    """
    start = case.start + shift
    end = None if case.end is None else case.end + shift
    if name != "survival":
        return [fhir.stay(case.who, start, end)]
    breast_cancer = fhir.coded("254837009", system="http://snomed.info/sct")
    events = [fhir.sepsis(start, who=case.who, id=f"{case.who}-diagnosis", code=breast_cancer)]
    if end is not None:
        observation = fhir.without(fhir.measured("lactate", 1, end, case.who), "valueQuantity")
        last_contact = {"code": {"coding": [{"code": "last-contact"}]}, "valueString": "lost", "id": f"{case.who}-lost"}
        events.append(observation | last_contact)
    return events


def clean_feed(name, world):
    """Return one event for each thing that happened in a world."""
    events = []
    for case in world:
        events += [fhir.patient(case.who), *episode_events(name, case)]
        for value in case.values:
            events.append(fhir.measured(value.variable, value.value, value.effective, case.who, issued=value.known))
        if case.onset is not None:
            events.append(fhir.sepsis(case.onset, case.recorded, case.who))
    return events


def untidy_feed(name, world, random):
    """Return the clean feed, and then repeats, superseded versions, and events that are later taken back."""
    unit, span = QUARTERS[name]

    def random_hour():
        return random.randrange(span) * unit

    events = [_with_version(event, 2) for event in clean_feed(name, world)]
    noise = random.sample(events, len(events) // 3)
    for event in events:
        if "valueQuantity" in event and random.random() < 0.2:
            wrong = fhir.measured("heart_rate", 199, random_hour(), random.choice(world).who, id=event["id"])
            noise.append(_with_version(wrong, 1))
    for case in world:
        if random.random() < 0.5:
            shift = random.choice([-4, -1, 2]) * unit
            noise += [_with_version(event, 1) for event in episode_events(name, case, shift)]
        if random.random() < 0.3:
            noise.append(_with_version(fhir.patient(case.who, born="2019-01-01"), 1))
        for _ in range(random.randrange(4)):
            stray = fhir.measured("lactate", 9, random_hour(), case.who)
            retraction = random.choice([fhir.deleted(stray), stray | {"status": "entered-in-error"}])
            noise += [stray, retraction]
        if random.random() < 0.4:
            false_alarm = fhir.sepsis(random_hour(), who=case.who, id=f"{case.who}-false-alarm")
            noise += [false_alarm, false_alarm | {"verificationStatus": {"coding": [{"code": "refuted"}]}}]
    return events + noise


def known(event):
    """Return when an event became known, as FHIR text that sorts by time, or "" if it has no time."""
    period = event.get("period", {})
    return event.get("issued") or event.get("recordedDate") or event.get("effectiveDateTime") or period.get("start", "")


def batches(events, random):
    """Shuffle the events wholly, a little or not at all, and yield them in batches of random sizes."""
    in_order = sorted(events, key=known)
    max_displacement = random.choice([0, 6, 6, 10**6])
    new_places = [place + random.uniform(0, max_displacement) for place in range(len(in_order))]
    waiting = [in_order[place] for place in sorted(range(len(in_order)), key=new_places.__getitem__)]
    while waiting:
        size = random.choice([1, 1, 2, 5, 30])
        yield waiting[:size]
        waiting = waiting[size:]


def _with_version(event, number):
    return event | {"meta": {"versionId": str(number), "lastUpdated": fhir.stamp(number)}}

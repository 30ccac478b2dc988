"""Generates patients, and untidy feeds that leave exactly their facts standing."""

from hypothesis import strategies as st

from tests.support.feeds import fhir
from tests.support.oracles.findings_and_labels import Case, Value

RANGES = {"heart_rate": (50, 150), "lactate": (1, 6), "systolic_bp": (70, 160), "wbc": (3, 25)}
QUARTERS = {"icu-sepsis": (0.25, 200), "triage": (0.25, 48), "survival": (8766 / 4, 64)}
"""Each model's unit of time in hours, and how many units a stay spans. Quarters often land on a slice's end."""


@st.composite
def cases(draw, name, spec):
    unit, span = QUARTERS[name]
    variables = st.sampled_from([variable for variable in RANGES if variable in spec.variables])
    made = []
    for who in "abc"[: draw(st.integers(1, 3))]:
        start = draw(st.integers(0, 12)) * unit
        values = []
        for _ in range(draw(st.sampled_from([0, 3, 12, 40]))):
            variable, effective = draw(variables), start + draw(st.integers(-30, span)) * unit
            delay = draw(st.sampled_from([0, 0, 0, 1, 4, 14, 45])) * unit  # a laboratory result follows its draw
            values.append(Value(variable, draw(st.integers(*RANGES[variable])), effective, effective + delay))
        end, onset = (draw(st.none() | st.integers(low, span).map(lambda n, s=start: s + n * unit)) for low in (0, -4))
        recorded = None if onset is None else onset + draw(st.sampled_from([0, 8, 24, 90])) * unit
        made.append(Case(who, start, end, onset, recorded, values))
    return made


def episode_events(name, case, shift=0):
    if name != "survival":
        return [fhir.stay(case.who, case.start + shift, None if case.end is None else case.end + shift)]
    code = {"coding": [{"system": "http://snomed.info/sct", "code": "254837009"}]}
    events = [fhir.sepsis(case.start + shift, who=case.who, id=f"{case.who}-diagnosis", code=code)]
    if case.end is not None:
        lost = {"code": {"coding": [{"code": "last-contact"}]}, "valueString": "lost", "id": f"{case.who}-lost"}
        events.append(fhir.without(fhir.measured("lactate", 1, case.end + shift, case.who), "valueQuantity") | lost)
    return events


def clean_feed(name, world):
    events = []
    for case in world:
        events += [fhir.patient(case.who), *episode_events(name, case)]
        events += [fhir.measured(v.variable, v.value, v.effective, case.who, issued=v.known) for v in case.values]
        events += [] if case.onset is None else [fhir.sepsis(case.onset, case.recorded, case.who)]
    return events


def versioned(event, number):
    return event | {"meta": {"versionId": str(number), "lastUpdated": fhir.stamp(number)}}


def untidy_feed(name, world, random):
    """Add repeats, superseded versions, and events that are later taken back."""
    unit, span = QUARTERS[name]
    events = [versioned(event, 2) for event in clean_feed(name, world)]
    noise = random.sample(events, len(events) // 3)
    for event in events:
        if "valueQuantity" in event and random.random() < 0.2:
            wrong = fhir.measured("heart_rate", 199, random.randrange(span) * unit, random.choice(world).who)
            noise.append(versioned(wrong | {"id": event["id"]}, 1))
    for case in world:
        if random.random() < 0.5:
            noise += [versioned(e, 1) for e in episode_events(name, case, random.choice([-4, -1, 2]) * unit)]
        if random.random() < 0.3:
            noise.append(versioned(fhir.patient(case.who, born="2019-01-01"), 1))
        for _ in range(random.randrange(4)):
            stray = fhir.measured("lactate", 9, random.randrange(span) * unit, case.who)
            noise += [stray, random.choice([fhir.deleted(stray), stray | {"status": "entered-in-error"}])]
        if random.random() < 0.4:
            alarm = fhir.sepsis(random.randrange(span) * unit, who=case.who, id=f"{case.who}-false-alarm")
            noise += [alarm, alarm | {"verificationStatus": {"coding": [{"code": "refuted"}]}}]
    return events + noise


def known(event):
    period = event.get("period", {})
    return event.get("issued") or event.get("recordedDate") or event.get("effectiveDateTime") or period.get("start", "")


def batches(events, random):
    """Shuffle the events wholly, a little or not at all, and cut them into batches."""
    ordered = sorted(events, key=known)
    disorder = random.choice([0, 6, 6, 10**6])
    keyed = sorted((i + random.uniform(0, disorder), i) for i in range(len(ordered)))
    waiting = [ordered[i] for _, i in keyed]
    while waiting:
        size = random.choice([1, 1, 2, 5, 30])
        yield waiting[:size]
        waiting = waiting[size:]

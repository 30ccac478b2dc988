"""A worse measurement never lowers a risk that the API gives, in any shipped model that says which way is worse.

Each model is served as it is shipped, and again after revisions on lessons that say the opposite. Its patients are real
and simulated. A one-sided variable is swept by posting its latest value again and again, so that its trends and ratios
follow. Each other ordered node, such as those of a two-sided variable, is swept by itself through the what-if route.
"""

import json
import tarfile
import zlib
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice, zip_longest

import numpy as np
import pytest
from litestar.testing import TestClient

from tests.support.contrary_learning import revise_contrarily
from tests.support.feeds import fhir
from tests.support.pipeline import edited, source
from tests.support.spools import spool_files
from wardcast import shipped
from wardcast.app.wiring.embedded import start_embedded
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.physionet import PhysioNetStay, stream_fhir_events
from wardcast.ingest.mapping.site_file import DEFAULT_SITE
from wardcast.log_odds import logit
from wardcast.records.horizons import format_horizon
from wardcast.records.times import DAY, HOUR, MINUTE, format_instant
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.simulation.export import to_fhir_resources
from wardcast.simulation.sampling import SimulatedPatient, draw_patients
from wardcast.simulation.ward import SimulatedWard, WardScenario
from wardcast.spec.clinical import find_normal_range, find_worse_direction
from wardcast.versions import serialisation
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.serialisation import dump_version

pytestmark = pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")

COHORTS = {
    "breast-survival": "metabric",
    "breast-recurrence": "rotterdam",
    "gi-cancer-survival": "tcga_cdr",
    "pancreatic-survival": "tcga_paad",
}
"""The table of real patients for each model that is not for intensive care."""
START = fhir.ORIGIN
LAST_EVENT = START + 14 * HOUR
NOW = LAST_EVENT + 20 * MINUTE
PATIENTS_OF_EACH_KIND = 4
MOST_VALUES_IN_A_SWEEP = 6
ROUNDING = 1e-9


def states_an_order(spec):
    return any(find_worse_direction(spec, node) for node in spec.nodes)


ORDERED_MODELS = [name for name in shipped.list_model_names() if states_an_order(source(name).spec)]


@cache
def load_source(name):
    """Return a shipped model. One that gives every patient its rate, which no value moves, gives its regression."""
    version = source(name).first_version()
    standings = [standing for predictor in version.predictors for standing in predictor.list_standings()]
    if not (standings and all(standing.falls_back for standing in standings)):
        return source(name)
    unfitted = edited(name, ("readout: hazard", "readout: hazard\n    fall_back: false"))
    parameters = serialisation.load_version(unfitted.first_version().model, dump_version(version))
    return replace(unfitted, fitted=FittedModel(parameters))


@cache
def load_version(name, has_learned):
    version = load_source(name).first_version()
    for seed in range(2 if has_learned else 0):
        version = revise_contrarily(version, seed, 1000)
    return version


@contextmanager
def serve(folder, name, has_learned):
    fitted = FittedModel(replace(load_version(name, has_learned), number=1, time=None))
    sources = [replace(load_source(name), fitted=fitted)]
    settings = Settings(url="http://127.0.0.1")
    location = str(folder / "store.db")
    with (
        start_embedded(sources, location, Authenticator(settings), settings, use_wall_clock=False, frozen=True) as run,
        TestClient(run.app, base_url=settings.url) as client,
    ):
        yield client


def post(client, resources):
    client.post("/fhir", json=fhir.bundle(resources)).raise_for_status()


def get_risks(client, patient):
    """Return the risk at each horizon. It is 1 if a value is itself the outcome, as a high creatinine may be."""
    answer = client.get(f"/patients/{patient}/risk").json()
    if answer["status"] == "not_at_risk" and "The outcome has happened" in answer["reason"]:
        return [1.0] * len(answer["risks"])
    assert answer["status"] == "ok", answer["reason"]
    return [risk["probability"] for risk in answer["risks"]]


# Patients, as their FHIR resources up to `LAST_EVENT`


def has_happened(resource):
    times = (resource.get("effectiveDateTime"), resource.get("recordedDate"), resource.get("period", {}).get("end"))
    return all(time <= format_instant(LAST_EVENT) for time in times if time)


def read_physionet_stays(data):
    with tarfile.open(data / "physionet2019" / "hospital-b.tar.xz", "r|xz") as archive:
        files = (member for member in archive if member.name.endswith(".psv"))
        stays = [
            PhysioNetStay(f"real-{number}", zlib.compress(archive.extractfile(member).read()))
            for number, member in enumerate(islice(files, PATIENTS_OF_EACH_KIND))
        ]
    return [json.loads(event) for events in stream_fhir_events(stays, START) for event in events]


def simulate_stays():
    spec = source("icu-sepsis").spec
    scenario = WardScenario.read(shipped.SHIPPED_FOLDER / "icu-sepsis" / "ward.yaml")
    scenario = scenario.model_copy(update={"beds": 2 * PATIENTS_OF_EACH_KIND, "share_unwell": 0.6})
    return [json.loads(event) for event in SimulatedWard(spec, scenario, start=START).advance_to(LAST_EVENT)]


def move_to_ward(resource):
    """Return an Encounter as a plain hospital stay, and any other resource as it is."""
    if resource["resourceType"] != "Encounter":
        return resource
    return fhir.without(resource, "type", "location", "partOf") | {"class": {"code": "IMP"}}


def read_cohort(model, path, folder):
    """Return the first patients of a cohort's table, with what was known of each at the start.

    TCGA's bile duct cancers are passed over, since their risk is a rate that no value moves.
    """
    head = folder / "head.csv"
    headings, *rows = path.read_text().splitlines(keepends=True)
    head.write_text("".join([headings, *[row for row in rows if ",CHOL," not in row][:PATIENTS_OF_EACH_KIND]]))
    facts = defaultdict(dict)
    with spool_files(EventReader(model.layout, DEFAULT_SITE), head) as spool:
        for batch in spool.batches_in_time_order():
            for resource in batch.to_resources():
                facts[resource.patient] |= {fact.variable: fact for fact in resource.facts}
    inputs = {variable for node in model.spec.nodes.values() for variable in node.variables}
    patients = []
    for number, by_variable in enumerate(facts.values()):
        start = by_variable[model.spec.episode.starts].effective
        values = {variable: fact.value for variable, fact in by_variable.items() if variable in inputs}
        patients.append(SimulatedPatient(f"real-{number}", start, start, values, {}))
    return patients


def simulate_cohort(version):
    """Return patients drawn from a model. Each lacks another of its ordered variables, which must then be inferred."""
    patients = list(draw_patients(version, PATIENTS_OF_EACH_KIND))
    for patient, variable in zip(patients, list_one_sided_variables(version.model.spec), strict=False):
        del patient.values[variable]
    return patients


def begin_follow_up(spec, patient):
    """Return a cohort patient's resources, moved to begin at `START`, with nothing that ends the episode."""
    values = patient.values | {"birth_date": patient.values["birth_date"] + START - patient.start}
    resources = to_fhir_resources(spec, SimulatedPatient(patient.patient_id, START, NOW, values, {}))
    return [fhir.without(resource, "abatementDateTime", "clinicalStatus") for resource in resources]


def admit_patients(client, name, data, folder):
    """Send real and simulated patients, and return the ids of those who then have a risk."""
    version = source(name).first_version()
    spec = version.model.spec
    if spec.step < DAY:
        resources = [*read_physionet_stays(data), *simulate_stays()]
        if spec.episode.outside:
            resources = list(map(move_to_ward, resources))
    else:
        table = data / "cohorts" / COHORTS[name] / f"{COHORTS[name]}.csv"
        patients = [*read_cohort(version.model, table, folder), *simulate_cohort(version)]
        resources = [resource for patient in patients for resource in begin_follow_up(spec, patient)]
    post(client, list(filter(has_happened, resources)))
    patients = [resource["id"] for resource in resources if resource["resourceType"] == "Patient"]
    patients = [patient for patient in patients if client.get(f"/patients/{patient}/risk").json().get("status") == "ok"]
    real = [patient for patient in patients if patient.startswith("real-")]
    simulated = [patient for patient in patients if patient not in real]
    assert real
    assert simulated
    return real, simulated


# Sweeps


def list_one_sided_variables(spec):
    return [name for name, variable in spec.variables.items() if variable.is_measurement and is_one_sided(variable)]


def is_one_sided(variable):
    return variable.worse in ("high", "low")


def choose_some(items, random):
    """Return the first and the last item, and a few of the others, in their order."""
    inner = random.permutation(range(1, len(items) - 1))[: MOST_VALUES_IN_A_SWEEP - 2]
    return [items[index] for index in sorted({0, *inner.tolist(), len(items) - 1})]


def choose_values(model, name, random):
    """Return some values of a variable, from better to worse. They span its whole range."""
    variable = model.spec.variables[name]
    if variable.categories:
        values = list(range(len(variable.categories)))
    else:
        low, high = variable.range
        cuts = [model.discretiser.cuts[node] for node, spec in model.spec.nodes.items() if spec.last == name]
        values = sorted({low, high, *(cut for node_cuts in cuts for cut in node_cuts if low < cut < high)})
    return choose_some(values if variable.worse == "high" else values[::-1], random)


def build_latest_observation(spec, patient, name, value):
    """Return an Observation made at `NOW`. Each value replaces the last, and None withdraws it."""
    resources = to_fhir_resources(spec, SimulatedPatient(patient, NOW, NOW + DAY, {name: value or 0}, {}))
    observation = next(resource for resource in resources if resource["resourceType"] == "Observation")
    status = "entered-in-error" if value is None else "final"
    return observation | {"id": f"{patient}-latest-{name}".replace("_", "-"), "status": status}


def sweep_variables(client, model, variables_by_patient, random):
    """Yield (patient, variable, value x horizon of risks) for every sweep. All the patients are swept side by side."""
    steps_by_patient = {
        patient: [(name, value) for name in variables for value in (*choose_values(model, name, random), None)]
        for patient, variables in variables_by_patient.items()
    }
    risks = defaultdict(list)
    for steps in zip_longest(*steps_by_patient.values()):
        due = {patient: step for patient, step in zip(steps_by_patient, steps, strict=True) if step}
        post(client, [build_latest_observation(model.spec, patient, *step) for patient, step in due.items()])
        for patient, (name, value) in due.items():
            if value is not None:
                risks[patient, name].append(get_risks(client, patient))
    for (patient, name), swept_risks in risks.items():
        yield patient, name, np.array(swept_risks)


def list_chains_of_states(model, node):
    """Return lists of a node's states, each from better to worse. A two-sided node has one for each side."""
    cuts = model.discretiser.cuts[node]
    states = model.discretiser.states[node][: len(cuts) + 1]
    direction = find_worse_direction(model.spec, node)
    if direction != "both":
        return [states if direction == "high" else states[::-1]]
    normal_range = find_normal_range(model.spec, node)
    assert normal_range, f"Give {node} a normal range, so that a reader can tell its two sides."
    lowest, highest = np.searchsorted(cuts, normal_range)
    return [states[lowest::-1], states[highest:]]


def suppose(client, patient, findings, outcome, horizon):
    question = {"findings": findings, "outcome": outcome, "horizon": format_horizon(horizon)}
    return client.post(f"/patients/{patient}/what-if", json=question).json()["what_if"]["probability"]


@pytest.mark.parametrize("has_learned", [False, True], ids=["as shipped", "after learning"])
@pytest.mark.parametrize("name", ORDERED_MODELS)
def test_a_worse_value_never_gives_a_lower_risk(data, tmp_path, name, has_learned):
    model = source(name).first_version().model
    random = np.random.default_rng(int(has_learned))
    variables = list_one_sided_variables(model.spec)
    with serve(tmp_path, name, has_learned) as client:
        real, simulated = admit_patients(client, name, data, tmp_path)

        nodes = {node for interval in model.intervals for node in interval.structure.names[1:]}
        for node in sorted(nodes):
            if find_worse_direction(model.spec, node) and set(model.spec.nodes[node].variables).isdisjoint(variables):
                for chain in list_chains_of_states(model, node):
                    patient = random.choice([*real, *simulated])
                    horizon = model.horizons[random.integers(len(model.horizons))]
                    risks = [suppose(client, patient, {node: state}, *horizon) for state in choose_some(chain, random)]
                    assert (np.diff(risks) >= -ROUNDING).all(), (patient, node, horizon, risks)

        # Each variable is swept in a real patient and a simulated one, or in them all if there are few variables.
        variables_by_patient = {
            patient: variables if len(variables) <= 5 else variables[number :: len(patients)]
            for patients in (real, simulated)
            for number, patient in enumerate(random.permutation(patients).tolist())
        }
        rises = []
        for patient, variable, risks in sweep_variables(client, model, variables_by_patient, random):
            assert (np.diff(risks, axis=0) >= -ROUNDING).all(), (patient, variable, risks)
            rises.append((risks[-1] - risks[0]).max())
    if not has_learned:
        assert max(rises) > 0.001, "the values never reached the model"


@pytest.mark.parametrize("vitals", [fhir.WELL, fhir.ILL], ids=["well", "ill"])
def test_a_lactate_of_8_clearly_outweighs_one_of_1(tmp_path, vitals):
    with serve(tmp_path, "icu-sepsis", has_learned=False) as client:
        for patient, lactate in (("low", 1), ("high", 8)):
            post(client, [*fhir.admitted(6, patient, vitals), fhir.measured("lactate", lactate, 5.5, patient)])
        odds_ratios = np.exp(logit(np.array(get_risks(client, "high"))) - logit(np.array(get_risks(client, "low"))))
    assert (odds_ratios > 1.4).all()


@pytest.mark.parametrize("has_learned", [False, True], ids=["as shipped", "after learning"])
@pytest.mark.parametrize("name", shipped.list_model_names())
def test_a_version_is_under_a_megabyte(name, has_learned):
    assert len(dump_version(load_version(name, has_learned))) < 1_000_000

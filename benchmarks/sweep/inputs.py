"""The inputs of the sweep's cases, at the small size or the large. Each is made when it is first asked for."""

import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp

import msgspec
import numpy as np
import pandas as pd

from benchmarks.harness.bedside import VitalSign, build_measurement
from benchmarks.harness.processes import run_wardcast
from benchmarks.sequences.simulation import Illness
from benchmarks.sweep import simulations
from tests.support.hospitals import MODEL_FILES, draw_cohort
from tests.support.oracles.diagrams import draw_diagram, pyagrum, to_pyagrum
from tests.support.processes import Server
from wardcast import api
from wardcast.arrays import States
from wardcast.bayes import Network
from wardcast.bayes.sampling import sample
from wardcast.records.times import HOUR
from wardcast.simulation.ward import SIMULATION_START

SCALE = 10
PATIENT_ID = "sim-0-1"
"""Stays in the first bed of the first hospital's ICU."""
TARGET = "n3"
FEEDBACK_MODEL = Path(__file__).parents[2] / "docs/modelling/examples/feedback.yaml"
_REPORT = "There is an irregular mass in the left breast. Its margins are spiculated. No round mass on the right.\n"


def made_once(suffix: str = "") -> Callable[[Callable[["Inputs", Path], object]], cached_property[Path]]:
    """Turn a method that writes a file or a folder into a property that gives its path, for any process."""

    def decorate(write: Callable[["Inputs", Path], object]) -> cached_property[Path]:
        def find(inputs: "Inputs") -> Path:
            path = inputs.folder / f"{write.__name__}-{inputs.scale}{suffix}"
            if not path.exists():
                unfinished = inputs.out / path.name
                write(inputs, unfinished)
                unfinished.rename(path)
            return path

        return cached_property(find)

    return decorate


@dataclass
class Inputs:
    """The inputs at one `scale`, which is 1 or `SCALE`. The docstrings give their sizes at 1."""

    data: Path  # the public data sets
    folder: Path
    scale: int

    @property
    def small(self) -> "Inputs":
        """The small inputs, for whatever a case holds still."""
        return Inputs(self.data, self.folder, 1)

    @property
    def out(self) -> Path:
        """A new empty folder, which is deleted after the case."""
        (self.folder / "scratch").mkdir(parents=True, exist_ok=True)
        return Path(mkdtemp(dir=self.folder / "scratch"))

    @cached_property
    def network(self) -> Network:
        """A network of 50 nodes."""
        return simulations.draw_network(50 * self.scale)

    @property
    def evidence(self) -> dict[str, str]:
        """A state for each fifth node of `network`."""
        return dict.fromkeys(self.network.structure.names[9::5], "yes")

    @property
    def evidence_options(self) -> str:
        """That evidence, as a command takes it."""
        return " ".join(f"--evidence {name}={state}" for name, state in self.evidence.items())

    @cached_property
    def cases(self) -> States:
        """2,000 complete cases of the small network."""
        return sample(self.small.network, 2000 * self.scale)

    @cached_property
    def incomplete_cases(self) -> States:
        """200 cases of the small network, with a twentieth of their states missing."""
        cases = self.cases[: 200 * self.scale].copy()
        cases[np.random.default_rng(0).random(cases.shape) < 0.05] = -1
        return cases

    @made_once(".bif")
    def network_file(self, path: Path) -> None:
        """Write `network`."""
        self.network.write(path)

    @made_once(".csv")
    def cases_file(self, path: Path) -> None:
        """Write `cases`."""
        states = np.array(["no", "yes"])[self.cases]
        pd.DataFrame(states, columns=self.small.network.structure.names).to_csv(path, index=False)

    @made_once(".bifxml")
    def diagram(self, path: Path) -> None:
        """Write an influence diagram of 50 chance nodes, 3 decisions and 4 utilities."""
        pyagrum.saveID(to_pyagrum(draw_diagram(0, 50 * self.scale, 3, 4 * self.scale, max_states=2)), str(path))

    @made_once(".csv")
    def cohort(self, path: Path) -> None:
        """Write 1,000 patients with a treatment and a length of follow-up."""
        draw_cohort("north", 1000 * self.scale).to_csv(path, index=False)

    @made_once(".csv")
    def few_patients(self, path: Path) -> None:
        """Write 50 more such patients."""
        draw_cohort("south", 50 * self.scale).to_csv(path, index=False)

    @made_once()
    def hazard_model(self, path: Path) -> None:
        """Fit a causal survival model on `cohort`."""
        model_file = path.with_suffix(".yaml")
        model_file.write_text(MODEL_FILES["hazard"].replace("horizons: 3y", "horizons: [1y, 3y]") + "causal: true\n")
        api.fit(model_file, self.cohort).save(path)

    @made_once()
    def site_model(self, path: Path) -> None:
        """Fit that model at another hospital, with the same cuts."""
        model = self.small.hazard_model
        api.fit(model, draw_cohort("east", 1000 * self.scale), like=model).save(path)

    @made_once(".csv")
    def wide_table(self, path: Path) -> None:
        """Write 500 patients with 10 numbers each."""
        simulations.draw_table(500, 10 * self.scale).to_csv(path, index=False)

    @made_once()
    def wide_model(self, path: Path) -> None:
        """Fit a model of `wide_table` with the weighted read-out."""
        self._fit_wide_table(path, "weighted", "arcs: [{from: died, to: all}]")

    @made_once()
    def wide_regression(self, path: Path) -> None:
        """Fit a regression on `wide_table`."""
        arcs = ", ".join(f"{{from: x{number}, to: died}}" for number in range(10 * self.scale))
        self._fit_wide_table(path, "exact", f"arcs: [{arcs}]\npriors: {{died: {{regression: {{effect_sd: 0.2}}}}}}")

    def _fit_wide_table(self, path: Path, readout: str, arcs: str) -> None:
        names = [f"x{number}" for number in range(10 * self.scale)]
        lines = [
            "name: wide",
            "table: {events: {died: {if: died}}, followed: 30d}",
            "episode: {starts: start, end: censors}",
            "variables:",
            *(f"  {name}: {{resource: Condition, codes: {name}}}" for name in ("start", "died")),
            *(f"  {name}: {{codes: {name}, unit: '1', range: [-9, 9]}}" for name in names),
            "nodes:",
            *(f"  {name}: {{last: {name}, cuts: [-1, 0, 1], missing: unknown}}" for name in names),
            f"outcomes: {{died: {{variable: died, horizons: 30d, label_lag: 30d, readout: {readout}}}}}",
            arcs,
        ]
        path.with_suffix(".yaml").write_text("\n".join(lines))
        api.fit(path.with_suffix(".yaml"), self.wide_table).save(path)

    @made_once(".csv")
    def visits(self, path: Path) -> None:
        """Write 300 patients' yearly visits."""
        Illness().simulate(300 * self.scale, seed=20).to_csv(path, index=False)

    @made_once()
    def visits_model(self, path: Path) -> None:
        """Fit a model of treatment over time on `visits`."""
        api.fit(FEEDBACK_MODEL, self.visits).save(path)

    @made_once(".csv")
    def experts(self, path: Path) -> None:
        """Write 3 experts' quartiles."""
        rows = [f"e{number},death,yes,1%,{8 + number / 20}%,12%,17%,40%" for number in range(3 * self.scale)]
        path.write_text("\n".join(["expert,node,state,lower,q1,median,q3,upper", *rows]))

    @made_once(".txt")
    def report(self, path: Path) -> None:
        """Write a radiology report of 75 sentences."""
        path.write_text(_REPORT * 25 * self.scale)

    @made_once()
    def stays_2019(self, path: Path) -> None:
        """Unpack 50 real stays of the 2019 challenge."""
        self._unpack_stays("physionet2019/hospital-b.tar.xz", path)

    @made_once()
    def stays_2012(self, path: Path) -> None:
        """Unpack 50 real stays of the 2012 challenge, and the outcomes."""
        self._unpack_stays("physionet2012/set-a.tar.xz", path)
        with tarfile.open(self.data / "physionet2012/set-a.tar.xz") as archive:
            (path / "Outcomes-a.txt").write_bytes(archive.extractfile("Outcomes-a.txt").read())

    def _unpack_stays(self, name: str, path: Path) -> None:
        with tarfile.open(self.data / name) as archive:
            path.mkdir()
            for member in islice(filter(tarfile.TarInfo.isfile, archive), 50 * self.scale):
                (path / Path(member.name).name).write_bytes(archive.extractfile(member).read())

    @made_once(".ndjson")
    def events(self, path: Path) -> None:
        """Write two days of a hospital of 68 beds. The larger has ten times the beds."""
        _write_events(path, self.scale, hours=48)

    @made_once()
    def ward_store(self, path: Path) -> None:
        """Replay `events` under two models, turn alerts on, and add 500 dead letters and 1,000 audited reads."""
        store = _replay(self.events, path, "icu-sepsis", "ward-deterioration")
        unknown_unit = VitalSign("8867-4", 80, "furlong")
        refused = [
            build_measurement(PATIENT_ID, unknown_unit, SIMULATION_START + HOUR) for _ in range(500 * self.scale)
        ]
        models = ("--model", "icu-sepsis", "--model", "ward-deterioration")
        with Server("serve", "--store", store, "--clock", "events", *models) as server:
            server.http.post("/fhir", content=b"\n".join(refused))
            for _ in range(40):
                server.http.get("/worklist").raise_for_status()

    @made_once(".ndjson")
    def history_events(self, path: Path) -> None:
        """Write nine days of one hospital, in which a model is revised once. The larger has ten times the days."""
        _write_events(path, 1, hours=9 * 24 * self.scale)

    @made_once()
    def history_store(self, path: Path) -> None:
        """Replay `history_events`, and turn alerts on."""
        _replay(self.history_events, path, "icu-sepsis")

    @property
    def ward(self) -> Path:
        """A copy of the ward's store, which a case may change."""
        return shutil.copytree(self.ward_store, self.out / "copy") / "store.db"

    @property
    def quiet_ward(self) -> Path:
        """A copy of the ward's store, with the alerts of `icu-sepsis` off."""
        store = self.ward
        run_wardcast("alerts", "off", "--store", store, "--model", "icu-sepsis")
        return store

    @property
    def history(self) -> Path:
        """A copy of the history's store."""
        return shutil.copytree(self.history_store, self.out / "copy") / "store.db"

    def list_resources(self) -> list[dict[str, object]]:
        """Return the first 1,000 of `events`, decoded."""
        with self.events.open("rb") as lines:
            return list(map(msgspec.json.decode, islice(lines, 1000 * self.scale)))


def _write_events(path: Path, hospital_count: int, hours: int) -> None:
    with path.open("wb") as file:
        for events in simulations.simulate_hospitals(hospital_count, hours):
            file.writelines(event + b"\n" for event in events)


def _replay(events: Path, folder: Path, *models: str) -> Path:
    """Replay events into a store in a new folder, turn its alerts on, and return its path."""
    folder.mkdir()
    store = folder / "store.db"
    run_wardcast("replay", events, "--store", store, *(f"--model={model}" for model in models))
    for model in models:
        run_wardcast("alerts", "on", "--store", store, "--model", model)
    return store

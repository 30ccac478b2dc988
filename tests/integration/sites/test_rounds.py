"""Hospitals that serve one fit, learn, and merge what they have learned, round after round."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

from tests.support.commands import invoke_json
from tests.support.hospitals import write_ward
from wardcast import api
from wardcast.app.operations.model_versions import load_version
from wardcast.errors import WardcastError

pytestmark = pytest.mark.filterwarnings("ignore::wardcast.api.WardcastWarning")

SITES = ("a", "b")
_WARD = """
name: ward
step: 2h
variables:
  icu_stay: {resource: Encounter, element: type, codes: ICU}
  sepsis_diagnosis: {resource: Condition, codes: snomed|91302008}
  heart_rate: {codes: loinc|8867-4, unit: /min, range: [10, 350]}
  wbc: {codes: loinc|6690-2, unit: 10*3/uL, range: [0.1, 500]}
episode: {starts: icu_stay, end: negative, silence: 24h}
learning: {revise_every: 12h, from_slice: 1, hold: {observed_share: 0, worse_by: null}}
nodes:
  heart_rate: {last: heart_rate, cuts: [75, 85, 95, 105, 115]}
  wbc: {last: wbc, cuts: [9, 12]}
"""
WEIGHTED_WITH_TRAJECTORY = f"""{_WARD}
  pulse: {{last: heart_rate, cuts: [100], missing: unknown}}
hidden: {{circulation: {{states: [normal, strained], start: [80, 20]}}}}
outcomes: {{sepsis: {{variable: sepsis_diagnosis, horizons: 4h, label_lag: 4h, readout: weighted}}}}
arcs: [{{from: sepsis, to: [heart_rate, wbc]}}, {{from: circulation, to: pulse}}]
priors:
  circulation: {{rows: {{normal: [9, 1], strained: [2, 8]}}}}
  pulse: {{rows: {{normal: [9, 1], strained: [3, 7]}}}}
"""
HAZARD = f"""{_WARD}
outcomes: {{sepsis: {{variable: sepsis_diagnosis, horizons: 4h, label_lag: 4h}}}}
arcs: [{{from: heart_rate, to: sepsis}}, {{from: wbc, to: sepsis}}]
priors: {{sepsis: {{regression: {{}}}}}}
"""


class Network:
    """Two hospitals' stores, and the fit that they began with."""

    def __init__(self, folder, text, wards):
        self.folder = folder
        self.wards = wards
        (folder / "model.yaml").write_text(text)
        self.base = folder / "base"
        api.fit(folder / "model.yaml", wards(0, 0)).save(self.base)
        self.learned = {site: self.serve(site, self.base, first_day=10) for site in SITES}
        self.exports = {site: self.write("export", site, "1") for site in SITES}

    def store(self, site):
        return self.folder / f"{site}.db"

    def serve(self, site, model, first_day):
        """Replay some days at one site, and return the counts that its model has learned there, end to end."""
        api.replay(model, self.wards(ord(site[0]), first_day), store=self.store(site), predictions=False)
        version = load_version(str(self.store(site)), None, None).version
        return np.concatenate([learned.local_counts.values for learned in version.learned.values()])

    def serve_copy(self, site, model):
        """Serve more days from a copy of a site's store. Return what the model learned, and its shared folder."""
        copy = f"{site}-{model.stem}"
        shutil.copy(self.store(site), self.store(copy))
        return self.serve(copy, model, first_day=20), self.write("share", copy, "2", "--min-cell=1")

    def write(self, command, site, suffix, *options):
        output = self.folder / f"{command}-{site}-{suffix}"
        invoke_json("model", command, "--store", self.store(site), "-o", output, *options)
        return output


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wards")
    return cache(lambda seed, first_day: write_ward(folder / f"{seed}-{first_day}.ndjson", seed, first_day))


@pytest.fixture(scope="module", params=[WEIGHTED_WITH_TRAJECTORY, HAZARD], ids=["weighted", "hazard"])
def network(request, tmp_path_factory, wards):
    return Network(tmp_path_factory.mktemp("network"), request.param, wards)


def predictor_of(model):
    return api.load(model).source.fitted.version.predictors[0]


def counts_of(model):
    networks = api.load(model).source.fitted.version.learned.values()
    return np.concatenate([learned.total_counts.values for learned in networks])


def test_the_fit_that_both_began_with_counts_once(network):
    wanted = counts_of(network.base) + sum(network.learned.values())
    assert all(counts.any() for counts in network.learned.values())
    assert counts_of(api.merge(network.exports.values())) == pytest.approx(wanted)
    assert counts_of(api.merge([network.base, *network.exports.values()])) == pytest.approx(wanted)
    shared = [api.share(store=network.store(site), min_cell=1) for site in SITES]
    assert counts_of(api.merge(shared)) == pytest.approx(wanted)


def test_subtracting_the_start_from_a_shared_folder_shows_no_small_count(network):
    folder = network.write("share", "a", "1", "--min-cell=5")
    start = json.loads((folder / "fit.json").read_text())["origin"]["start"]
    with np.load(folder / "parameters.npz") as whole, np.load(folder / "start.npz") as started:
        own_counts = whole["inherited0"] - start["inherited_share"] * started["inherited0"]
        for counts in (own_counts, started["inherited0"]):
            assert counts[np.abs(counts) > 1e-6].min() >= 5 - 1e-6
        assert not any(len(arrays.get("inherited0.weights", ())) for arrays in (whole, started))


def test_a_second_round_counts_nothing_twice_whichever_model_each_site_served(network, tmp_path):
    first_round = [network.write("share", site, "exact", "--min-cell=1") for site in SITES]
    api.merge(first_round).save(tmp_path / "merged")
    api.merge(first_round, for_site=first_round[1]).save(tmp_path / "for-b")
    first_counts = counts_of(tmp_path / "merged")

    a_counts, a_export = network.serve_copy("a", tmp_path / "merged")
    b_counts, b_export = network.serve_copy("b", tmp_path / "for-b")
    assert a_counts.any()
    assert b_counts.any()
    assert counts_of(api.merge([a_export, b_export])) == pytest.approx(first_counts + a_counts + b_counts)

    all_b_counts, all_b_export = network.serve_copy("b", network.base)  # it never took up the merged model
    with pytest.raises(WardcastError, match="Also give the other folders that it was merged from"):
        api.merge([a_export, all_b_export])
    wanted = counts_of(network.base) + network.learned["a"] + a_counts + all_b_counts
    assert counts_of(api.merge([a_export, all_b_export, first_round[0]])) == pytest.approx(wanted)
    with pytest.raises(WardcastError, match="two versions from one store"):
        api.merge([all_b_export, first_round[1]])


def test_an_edited_model_file_keeps_the_start_apart(network, tmp_path):
    edited = tmp_path / "model.yaml"
    edited.write_text((network.folder / "model.yaml").read_text().replace("cuts: [9, 12]", "cuts: [10]"))
    exports = [network.serve_copy(site, edited)[1] for site in SITES]

    def count_slices(model):
        return predictor_of(model).total_counts.table("heart_rate").sum()

    # Each store holds 0.3 of the start, where the merge holds all of it, once.
    wanted = sum(map(count_slices, exports)) + (1 - 2 * 0.3) * count_slices(network.base)
    assert count_slices(api.merge(exports)) == pytest.approx(wanted)


def test_a_half_life_fades_the_start_in_the_merge_as_it_did_at_the_sites(tmp_path, wards):
    fading = Network(tmp_path, HAZARD.replace("from_slice: 1,", "from_slice: 1, half_life: 1d,"), wards)
    share = invoke_json("model", "merge", *fading.exports.values(), "-o", tmp_path / "merged")["parts"][-1]["share"]
    stored = load_version(str(fading.store("a")), None, None).version.predictors[0]
    assert share < 0.9
    assert stored.inherited_counts.values == pytest.approx(0.3 * share * counts_of(fading.base))
    wanted = share * counts_of(fading.base) + sum(fading.learned.values())
    assert counts_of(tmp_path / "merged") == pytest.approx(wanted)


def test_an_export_of_an_earlier_release_is_refused(network, tmp_path):
    shutil.copytree(network.exports["a"], tmp_path / "old")
    manifest = json.loads((tmp_path / "old" / "fit.json").read_text())
    del manifest["origin"]["evidence"], manifest["origin"]["start"]
    (tmp_path / "old" / "fit.json").write_text(json.dumps(manifest))
    with pytest.raises(WardcastError, match="Export it again"):
        api.merge([tmp_path / "old", network.exports["b"]])

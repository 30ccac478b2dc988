"""`WardcastClassifier` keeps scikit-learn's conventions, and finds the true probabilities of simulated patients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from wardcast.api import WardcastClassifier, WardcastError, WardcastWarning
from wardcast.log_odds import expit
from wardcast.spec.loading import parse_spec


def simulate(size, seed=0):
    """Return patients, their outcomes and their true risks. The headings are ones that a cohort's reader would drop."""
    random = np.random.default_rng(seed)
    patients = pd.DataFrame(
        {
            "days": random.normal(7.38, 0.002, size),
            "status": random.choice(["medical", "surgical", None], size),
            "id": random.random(size) < 0.3,
            "lactate": np.where(random.random(size) < 0.4, random.gamma(2, size=size), np.nan),
        }
    )
    log_odds = (patients["days"] - 7.38) * 500 + (patients["status"] == "medical") + patients["id"]
    risks = expit(np.asarray(log_odds + 1.5 * patients["lactate"].notna() - 2))
    return patients, random.random(size) < risks, risks


NEW_PATIENTS, _, TRUE_RISKS = simulate(1000, seed=1)


def measure_error(classifier):
    return np.abs(classifier.predict_proba(NEW_PATIENTS)[:, 1] - TRUE_RISKS).mean()


@parametrize_with_checks([WardcastClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("WardcastClassifier", WardcastClassifier())


def test_it_learns_from_text_gaps_and_narrow_numbers_and_goes_on_after_pickling():
    patients, outcomes, _ = simulate(3000)
    classifier = WardcastClassifier().fit(patients[:300], outcomes[:300])
    early_error = measure_error(classifier)
    copy = pickle.loads(pickle.dumps(classifier))
    for learner in (classifier, copy):
        learner.partial_fit(patients[300:], outcomes[300:])
    assert (copy.predict_proba(NEW_PATIENTS) == classifier.predict_proba(NEW_PATIENTS)).all()
    assert measure_error(classifier) < min(0.05, early_error)
    [model] = classifier._model_by_class.values()
    parse_spec(model.version.model.text, "the draft")  # it would pass as a model file


def test_a_stream_that_begins_with_one_row_ends_as_well_as_a_fit_and_keeps_no_rows():
    patients, outcomes, _ = simulate(3000)
    classifier = WardcastClassifier().partial_fit(patients[:1], outcomes[:1], classes=[False, True])
    for rows in np.split(np.arange(1, 3000), [20, 1100, 1101, 2000]):
        classifier.partial_fit(patients.iloc[rows], outcomes[rows])
    assert measure_error(classifier) < 0.05
    assert patients["days"].to_numpy()[5].tobytes() not in pickle.dumps(classifier)


def test_weights_are_exactly_copies_and_order_does_not_matter():
    patients, outcomes, _ = simulate(150)
    weights = np.random.default_rng(0).integers(4, size=150)
    copies = np.random.default_rng(0).permutation(np.repeat(np.arange(150), weights))
    weighted = WardcastClassifier().fit(patients, outcomes, weights)
    repeated = WardcastClassifier().fit(patients.iloc[copies], outcomes[copies])
    assert (weighted.predict_proba(NEW_PATIENTS) == repeated.predict_proba(NEW_PATIENTS)).all()


def test_it_finds_an_interaction_among_rows_that_mostly_repeat():
    random = np.random.default_rng(0)
    flags = random.random((800, 2)) < 0.5
    outcomes = random.random(800) < np.where(flags[:, 0] ^ flags[:, 1], 0.8, 0.2)
    risks = WardcastClassifier().fit(flags, outcomes).predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    assert risks == pytest.approx([0.2, 0.8, 0.8, 0.2], abs=0.07)


def test_three_classes_get_their_true_shares():
    shares = {"a": [0.7, 0.2, 0.1], "b": [0.1, 0.3, 0.6]}
    wards = [[ward] for ward in shares for _ in range(3)]
    counts = 190 * np.ravel(list(shares.values()))
    classifier = WardcastClassifier().fit(wards, ["died", "home", "moved"] * 2, counts)
    assert classifier.predict_proba([["a"], ["b"]]) == pytest.approx(np.array(list(shares.values())), abs=0.03)


def test_a_worse_value_never_lowers_the_probability_even_against_the_data():
    random = np.random.default_rng(0)
    values = random.normal(size=(200, 1))
    outcomes = random.random(200) < expit(2 * np.abs(values[:, 0]) - 2)
    grid = np.linspace(-3, 3, 50)[:, None]
    assert np.diff(WardcastClassifier().fit(values, outcomes).predict_proba(grid)[:, 1]).min() < -0.02
    assert np.diff(WardcastClassifier(worse={0: "high"}).fit(values, outcomes).predict_proba(grid)[:, 1]).min() > -1e-9


def test_a_new_category_is_warned_of_and_a_word_among_numbers_is_refused():
    patients, outcomes, _ = simulate(60)
    classifier = WardcastClassifier().fit(patients, outcomes)
    with pytest.warns(WardcastWarning, match="In 60 rows, status has a category that is new"):
        risks = classifier.predict_proba(patients.assign(status="burns"))
    assert (risks == classifier.predict_proba(patients.assign(status=None))).all()
    as_text = patients.assign(lactate=patients["lactate"].map("{:.17g}".format).replace("nan", "?"))
    assert WardcastClassifier().fit(as_text, outcomes).predict_proba(as_text) == pytest.approx(
        classifier.predict_proba(patients)
    )
    as_text.loc[3, "lactate"] = "haemolysed"
    for call in (classifier.predict, lambda table: WardcastClassifier().fit(table, outcomes)):
        with pytest.raises(WardcastError, match=r'lactate .*"haemolysed"'):
            call(as_text)


def test_it_works_in_pipelines_and_searches_about_as_well_as_a_regression_on_real_patients(data):
    masses = pd.read_csv(data / "cohorts" / "mammographic_mass" / "mammographic_mass.csv").dropna()[:450]
    inputs = masses[["age", "shape", "margin", "density"]]
    malignant = masses["malignant"]
    search = GridSearchCV(WardcastClassifier(), {"bins": [3, 7]}, scoring="roc_auc", cv=2, refit=False)
    plain_aurocs = search.fit(inputs, malignant).cv_results_["mean_test_score"]
    scaled = make_pipeline(StandardScaler(), WardcastClassifier(bins=7))
    assert cross_val_score(scaled, inputs, malignant, scoring="roc_auc", cv=2).mean() == pytest.approx(plain_aurocs[1])
    regression_auroc = cross_val_score(LogisticRegression(), inputs, malignant, scoring="roc_auc", cv=2).mean()
    assert plain_aurocs[1] > regression_auroc - 0.02


def test_race_is_no_input_unless_asked():
    patients, labels, _ = simulate(200)
    patients["Race/Ethnicity"] = np.where(labels, "Black", "White")
    swapped = patients.assign(**{"Race/Ethnicity": np.where(labels, "White", "Black")})
    with pytest.warns(WardcastWarning, match="use_race=True: Race/Ethnicity"):
        classifier = WardcastClassifier().fit(patients, labels)
    assert (classifier.predict_proba(patients) == classifier.predict_proba(swapped)).all()
    assert WardcastClassifier(use_race=True).fit(patients, labels).score(swapped, labels) < 0.2

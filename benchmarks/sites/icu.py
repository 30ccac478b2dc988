"""`icu-sepsis` merged from PhysioNet 2019's two hospitals, against one fit of both.

Each hospital fits alone and shares, and then both fit again `--like` the two shared folders. So nothing in a merged
model is chosen on pooled patients. All fit on folds 2 to 4, and are tested on fold 1.

    python -m benchmarks.sites.icu --data DATA --work WORK
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.harness.accuracy import measure_accuracy
from benchmarks.harness.markdown import format_table
from benchmarks.harness.stays import (
    AFTER_ALL_STAYS,
    LAST_HOUR,
    SEPSIS_MODEL,
    TEST_FOLDS,
    TRAINING_FOLDS,
    LabelledStay,
    StayHours,
    load_stays,
    select_folds,
)
from benchmarks.harness.workspace import Workspace
from wardcast.records.times import HOUR
from wardcast.studies.fit import fit
from wardcast.studies.fitting.template import join_templates
from wardcast.studies.sites.merging import SiteFit, merge_fits
from wardcast.studies.sites.sharing import share_fit
from wardcast.versions.fitted_folder import FittedModel

HOSPITALS = "AB"


def fit_stays(stays: Sequence[LabelledStay], like: Sequence[FittedModel] = ()) -> FittedModel:
    """Fit as `wardcast fit --first 48h` does, with any `--like`."""
    patients = ((stay.name, stay.unpack_facts()) for stay in stays)
    source = SEPSIS_MODEL
    template = join_templates(source.text, source.name, source.spec, [part.version for part in like]) if like else None
    return fit(source.text, source.name, source.spec, patients, AFTER_ALL_STAYS, LAST_HOUR * HOUR, like=template)


def merge(fits: dict[str, FittedModel], own_site: str | None = None) -> FittedModel:
    """Merge as `wardcast model merge` does, with any `--for`."""
    site_fits = [SiteFit(site, fitted, is_public=False, is_own=site == own_site) for site, fitted in fits.items()]
    return merge_fits(site_fits).fitted


def main() -> None:
    """Print each model's accuracy at both hospitals, and what sharing suppressed."""
    workspace = Workspace.from_command_line()
    stays = {hospital: load_stays(workspace, hospital) for hospital in HOSPITALS}
    training = {hospital: select_folds(stays[hospital], TRAINING_FOLDS) for hospital in HOSPITALS}
    tests = [StayHours(select_folds(stays[hospital], TEST_FOLDS)) for hospital in HOSPITALS]

    alone = {hospital: fit_stays(training[hospital]) for hospital in HOSPITALS}
    templates = [share_fit(fitted, hospital) for hospital, fitted in alone.items()]
    fits = {hospital: fit_stays(training[hospital], like=templates) for hospital in HOSPITALS}
    shared = {hospital: share_fit(fitted, hospital) for hospital, fitted in fits.items()}
    models = {
        "A alone": alone["A"],
        "B alone": alone["B"],
        "merged": merge(fits),
        "merged from shared folders": merge(shared),
        "merged `--for` A": merge(shared | {"A": fits["A"]}, "A"),
        "merged `--for` B": merge(shared | {"B": fits["B"]}, "B"),
        "pooled, with only A's cuts and tables": fit_stays(training["A"] + training["B"], like=[alone["A"]]),
        "merged, with only A's cuts and tables": merge({"A": alone["A"], "B": fit_stays(training["B"], [alone["A"]])}),
        "pooled, with the same cuts and tables": fit_stays(training["A"] + training["B"], like=templates),
        "pooled, with cuts and tables of its own": fit_stays(training["A"] + training["B"]),
    }

    rows = []
    for name, fitted in models.items():
        figures = [
            measure_accuracy(hours.predict_risks(fitted.version)[:, 0], hours.labels, hours.is_judged)
            for hours in tests
        ]
        aurocs = [figure.auroc for figure in figures]
        ratios = ", ".join(f"{figure.observed_expected:.2f}" for figure in figures)
        slopes = ", ".join(f"{figure.slope:.2f}" for figure in figures)
        rows.append([name, *(f"{auroc:.3f}" for auroc in aurocs), f"{np.mean(aurocs):.4f}", ratios, slopes])
    print(format_table(["", "AUROC at A", "at B", "mean", "observed/expected", "slope"], rows))
    for hospital, fitted in shared.items():
        print(hospital, *fitted.origin["shared"]["suppressed"], sep="\n  ")


if __name__ == "__main__":
    main()

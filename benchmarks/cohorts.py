"""The figures in the cancer models' cards, and those of drafts for the colon and pbcseq cohorts.

    python -m benchmarks.cohorts DATA

DATA holds each cohort as `cohorts/metabric/metabric.csv`.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.util import Surv

from benchmarks.bench import wardcast


def table(name: str) -> Path:
    return Path(sys.argv[1], "cohorts", name, f"{name}.csv")


def saved(work: Path, frame: pd.DataFrame) -> Path:
    frame.to_csv(path := work / "table.csv", index=False)
    return path


def report(work: Path, title: str, *arguments: object) -> None:
    found = wardcast("validate", *arguments, "-o", work / "report.json")
    print(title, found["routing"] or "")
    for one in found["results"]:
        for name, own in {"model": one["model"], **one["others"], **one["subgroups"]}.items():
            if auc := own["auc"]:
                rest = " ".join(
                    f"{key} {own[key]['value']:.3f}"
                    for key in ("c_index", "brier", "observed_expected", "slope")
                    if own[key]
                )
                print(
                    f"  {one['horizon']} {name}: AUC {auc['value']:.3f} ({auc['low']:.3f} to {auc['high']:.3f}) {rest}"
                )


def risks(work: Path, model: object, path: Path, *more: str) -> pd.Series:
    """Return each row's first risk."""
    wardcast("predict", model, path, "-o", work / "risks.csv", *more)
    return pd.read_csv(work / "risks.csv").groupby("row").risk.first()


def visits(work: Path) -> None:
    wardcast(
        "model",
        "init",
        table("pbcseq"),
        "-o",
        draft := work / "pbc.yaml",
        "--outcome=death:status=2",
        "--outcome=transplant:status=1",
        "--horizon=4y",
    )
    frame = pd.read_csv(table("pbcseq"))
    first = frame.assign(**frame.drop(columns="day").groupby("id").transform(lambda cells: cells.iloc[0]))
    later, found = frame.day > 0, pd.DataFrame(index=frame.index)
    for name, own in (("updated", frame), ("first visit", first)):
        for fold in range(5):
            wardcast("fit", draft, saved(work, own[own.id % 5 != fold]), "-o", work / "fit")
            found.loc[own.id % 5 == fold, name] = risks(
                work, work / "fit", saved(work, own[own.id % 5 == fold])
            ).to_numpy()
    seen = Surv.from_arrays(frame.status[later] == 2, (frame.futime - frame.day)[later])
    print(
        "pbcseq, 4-year AUC over later visits:",
        {n: round(cumulative_dynamic_auc(seen, seen, found[n][later], 1461)[1], 3) for n in found},
    )


def cards(work: Path) -> None:
    report(work, "METABRIC", "breast-survival", table("metabric"), "--folds=5", "--two-level=forest", "--oversample")
    report(work, "Rotterdam", "breast-recurrence", table("rotterdam"), "--folds=5")
    report(work, "GBSG2, as shipped", "breast-recurrence", table("gbsg2"))
    report(work, "Mammographic Mass", "mammography", table("mammographic_mass"), "--folds=5")
    report(work, "TCGA", "pancreatic-survival", table("tcga_paad"), "--folds=5")


def treatments(work: Path) -> None:
    rotterdam = pd.read_csv(table("rotterdam"))
    asked = "--outcome=death", "--treatment=hormon", "--horizon=5y"
    wardcast("model", "init", table("rotterdam"), "-o", work / "rotterdam.yaml", *asked)
    wardcast("fit", work / "rotterdam.yaml", table("rotterdam"), "-o", work / "fit")
    without, given = (risks(work, work / "fit", table("rotterdam"), f"--do=hormon={own}") for own in ("no", "yes"))
    gains = 100 * (without - given)
    print(
        f"Rotterdam, hormones on death: "
        f"{gains.mean():.1f} points; node-positive {gains[rotterdam.nodes > 0].mean():.1f}"
    )
    wardcast("model", "init", table("colon"), "-o", work / "colon.yaml", "--treatment=rx", "--horizon=5y")
    wardcast("fit", work / "colon.yaml", table("colon"), "-o", work / "fit")
    without, given = (risks(work, work / "fit", table("colon"), f"--do=rx={arm}").mean() for arm in ("Obs", "Lev+5FU"))
    print(f"colon, Lev+5FU: {100 * (without - given):.1f} points")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for part in (cards, treatments, visits):
            part(Path(folder))

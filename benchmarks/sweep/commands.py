"""The commands' cases. In a command line, `{name}` stands for that attribute of `Inputs`."""

import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from threading import Thread

from benchmarks.sweep.cases import SAME_JOB, SQUARED, LocalCase
from benchmarks.sweep.inputs import FEEDBACK_MODEL, PATIENT_ID, SCALE, TARGET, Inputs
from tests.support.fhir_server import serving_fhir
from wardcast.cli.main import main


def run_command(arguments: list[str]) -> None:
    """Run a command in this process, just as the `wardcast` program does, and raise an error if it fails."""
    sys.argv = ["wardcast", *arguments]
    try:
        main()
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError(f"exit code {ending.code}") from None


def command(name: str, size: str, arguments: str, job_growth: int = SCALE) -> LocalCase:
    """Return the case of a command line."""

    def prepare(inputs: Inputs) -> Callable[[], None]:
        filled = re.sub(r"\{([\w.]+)\}", lambda field: str(attrgetter(field[1])(inputs)), arguments)
        return partial(run_command, shlex.split(f"{name} {filled}"))

    return LocalCase(name, size, job_growth, prepare)


def prepare_pull(inputs: Inputs) -> Callable[[], None]:
    """Start a FHIR server on loopback, which lasts as long as the case's process. Its time counts too."""
    serving = serving_fhir()
    server = serving.__enter__()
    server.put(*inputs.list_resources())
    out = inputs.out

    def pull() -> None:
        run_command(["pull", server.url, "--once", f"--to={out}/pulled", f"--state={out}/state.db"])
        Thread(target=serving.__exit__, args=(None, None, None)).start()  # stopping it takes half a second

    return pull


_QUESTION = f"{{network_file}} --target {TARGET} {{evidence_options}}"
_WARD = "--store {ward} --model icu-sepsis"
_HISTORY = "--store {history}"
_DRAFT = "--outcome death --follow-up 'years (years)' -o {out}/model.yaml"

CASES = [
    command("replay", "beds", "{events} --model icu-sepsis --store {out}/store.db --predictions {out}/risks.csv"),
    command("check", "beds", "{events} --model acute-care"),
    command("check", "rows", "{cohort} --model {small.hazard_model}"),
    command("convert physionet2019", "stays", "{stays_2019} -o {out}/events.ndjson"),
    command("convert physionet2012", "stays", "{stays_2012} -o {out}/events.ndjson"),
    LocalCase("pull", "resources", SCALE, prepare_pull),
    # Building a model
    command("model init", "rows", f"{{cohort}} {_DRAFT}"),
    command("model init", "columns", "{wide_table} --outcome died --horizon 30d -o {out}/model.yaml"),
    command("fit", "rows", "{small.hazard_model} {cohort} -o {out}/model"),
    command("fit", "columns", "{wide_model} {wide_table} -o {out}/model"),
    command("fit", "visits", f"{FEEDBACK_MODEL} {{visits}} -o {{out}}/model"),
    command("fit", "days", "icu-sepsis {history_events} -o {out}/model"),
    command("predict", "rows", "{small.hazard_model} {cohort} --intervals --do drug=active -o {out}/risks.csv"),
    command("predict", "columns", "{wide_model} {wide_table} -o {out}/risks.csv"),
    command("predict", "columns of a regression", "{wide_regression} {wide_table} -o {out}/risks.csv"),
    command("fit", "columns of a regression", "{wide_regression} {wide_table} -o {out}/model"),
    command("validate", "rows", "{small.hazard_model} {cohort} --folds 3 -o {out}/report.html"),
    command("validate", "beds", "icu-sepsis {events} -o {out}/report.html"),
    command("elicit", "experts", "{experts} --report {out}/report.html"),
    command("learn", "rows", "{cases_file} -o {out}/network.bif"),
    command("learn", "columns", "{wide_table} -o {out}/network.bif", SQUARED),
    command("two-level", "patients", "{small.hazard_model} {small.cohort} --patients {few_patients} -o {out}/t.csv"),
    command("model share", "rows", "--model {hazard_model} -o {out}/shared", SAME_JOB),
    command("model merge", "rows", "{small.hazard_model} {site_model} -o {out}/pooled"),
    command("model show", "columns", "--model {wide_model}"),
    # Reasoning
    command("query", "nodes", _QUESTION),
    command("diagnose", "nodes", "{network_file} {evidence_options}"),
    command("explain", "nodes and findings", _QUESTION, SQUARED),
    command("what-if", "nodes", f"{_QUESTION} --do n1=yes"),
    command("next-test", "nodes", _QUESTION),
    command("inputs", "nodes", f"{_QUESTION} --at-least 0.5"),
    command("sensitivity", "nodes", _QUESTION),
    command("bounds", "rows", f"{{small.network_file}} {{cases_file}} --target {TARGET}"),
    command("teach", "nodes", f"{{network_file}} --target {TARGET} --among n4 --estimate 30% --test n4 --seed 1"),
    command("decide", "nodes", "{diagram}"),
    command("sample", "nodes", "{network_file} --count 1000 -o {out}/cases.csv"),
    command("sample", "patients", "breast-survival --count {scale}00 -o {out}/events.ndjson"),
    command("read-report", "sentences", "mammography {report}"),
    command("plans", "patients", "{small.visits_model} {visits} --plan drug=yes"),
    command("rank-therapies", "patients", "{small.hazard_model} {few_patients} -o {out}/therapies.csv"),
    command("network convert", "nodes", "{network_file} -o {out}/network.xdsl"),
    command("network draw", "nodes", "{network_file} {evidence_options} -o {out}/network.svg"),
    command(
        "network import", "nodes", f"{{network_file}} --outcome {TARGET} --horizon 7d --sample-size 9 -o {{out}}/m.yaml"
    ),
    # Operating a store
    command("model list", "days", _HISTORY),
    command("model show", "days", _HISTORY, SAME_JOB),
    command("model diff", "days", f"1 {_HISTORY}", SAME_JOB),
    command("model export", "days", f"{_HISTORY} -o {{out}}/model", SAME_JOB),
    command("model card", "days", f"{_HISTORY} -o {{out}}/card.html"),
    command("model status", "days", _HISTORY, SAME_JOB),
    command("model history", "days", _HISTORY),
    command("model relearn", "days", _HISTORY, SAME_JOB),
    command("model rollback", "days", f"1 {_HISTORY}"),
    command("model exclude", "days", f"{_HISTORY} --from 2025-01-01 --until 2025-01-10"),
    command("lessons status", "days", _HISTORY),
    command("lessons labels", "days", _HISTORY),
    command("clock rewind", "days", f"{_HISTORY} --to 2025-01-03 --yes"),
    command("prune", "days", f"{_HISTORY} --keep 2d", 82),  # the last eight days are kept, to learn from
    command("erase", "beds", f"{PATIENT_ID} --store {{ward}}"),
    command("audit", "beds", "--store {ward} -o {out}/audit.ndjson"),
    command("doctor", "beds", _WARD, SAME_JOB),
    command("feeds list", "days", _HISTORY),
    command("alerts on", "beds", _WARD),
    command("alerts off", "beds", _WARD),
    command("alerts status", "beds", _WARD),
    command(
        "alerts rollout plan",
        "beds",
        "--store {quiet_ward} --model icu-sepsis --start 2031-01-01T08:00Z --every 7d --steps 2",
    ),
    command("dead-letters causes", "beds", _WARD),
    command("dead-letters list", "beds", _WARD, SAME_JOB),
    command("dead-letters resend", "beds", f"{_WARD} --all"),
    command("dead-letters discard", "beds", f"{_WARD} --all"),
]

REASONS_FOR_NO_CASE = {
    "Its requests are the routes' cases, and the section `starting` times its start": ["serve", "demo"],
    "It needs Kafka, and the section `kafka_stack` times that": ["run", "publish", "simulate", "recover"],
    "It makes one key or token": ["ehr-key", "token"],
    "It reads or changes one row, or one for each unit": [
        *("lessons pause", "lessons resume", "dead-letters show", "model reject"),
        *("alerts rollout show", "alerts rollout change", "alerts rollout end"),
    ],
    "It needs a challenger that has passed the gate, and the section `stalls` times a new version": ["model promote"],
    "It is one SQL statement, on what only a broken feed or destination leaves waiting": [
        *("feeds accept", "feeds release", "lessons release", "lessons discard", "alerts undelivered"),
        *("write-back undelivered", "write-back retry", "write-back discard"),
    ],
    "It needs a rollout that has run for weeks, which a replay cannot make": ["alerts rollout report"],
}

"""What the commands that question a network share: their options, and how a source and evidence are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wardcast.errors import WardcastError

if TYPE_CHECKING:
    from wardcast.bayes import Network
    from wardcast.bayes.evidence import Evidence
    from wardcast.reasoning.subject import Subject
    from wardcast.versions.version import ModelVersion

NetworkOrModel = Annotated[
    str, Argument(help="A network file (.bif, .xmlbif, .net or .xdsl, gzipped or not), or a MODEL.")
]
Target = Annotated[
    str, Option(help="NODE=STATE, or a node whose state is yes, true or present. In a model, an outcome.")
]
HardEvidence = Annotated[list[str] | None, Option("--evidence", metavar="NODE=STATE", help="Repeat for each finding.")]
SoftEvidence = Annotated[
    list[str] | None, Option(metavar="NODE=STATE:LIKELIHOOD,...", help="Soft evidence, with every state.")
]
Interventions = Annotated[
    list[str] | None, Option(metavar="NODE=STATE", help="Set a node, whatever its causes. Repeatable.")
]
NetworkName = Annotated[str | None, Option("--network", help="In a model, which of its networks.")]
Horizon = Annotated[str | None, Option(help="In a model, which horizon. By default the first.")]
CandidateNodes = Annotated[
    list[str] | None, Option("--among", metavar="NODE", help="Consider only these nodes. Repeatable.")
]
OutputFile = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same draws.")]


def load_network_or_model(source: str) -> "Network | ModelVersion":
    from wardcast.bayes import Network
    from wardcast.bayes.formats import is_network_file

    if is_network_file(Path(source)):
        return Network.read(source)
    from wardcast.shipped import load_model_source

    return load_model_source(source).first_version()


def load_network(source: str, target: str | None = None, name: str | None = None) -> "Network":
    """Return a file's network, or the one in a model whose own posteriors can be trusted."""
    from wardcast.bayes import Network

    if isinstance(found := load_network_or_model(source), Network):
        return found
    from wardcast.reasoning.query import find_network_part, has_plain_posterior

    part = find_network_part(found, {target.partition("=")[0].strip()} if target else set(), name)
    if not has_plain_posterior(found, part) or (target and found.model.spec.step):
        raise WardcastError(
            f"{part.name} is weighted, has a regression, repeats over time or has learned nothing. "
            "So its network alone gives no sound risks."
        )
    return found.learned[part.name].posterior


def build_subject(version: "ModelVersion", target: str, horizon: str | None, evidence: "Evidence") -> "Subject":
    from wardcast.reasoning.subject import Subject

    return Subject.from_evidence(version, evidence, target.removesuffix("=yes"), horizon)


def parse_assignments(texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise WardcastError(f'Write "{text}" as NODE=STATE.')
        if found.setdefault(name, value) != value:
            raise WardcastError(f"The evidence gives {name} two states. Keep one.")
    return found


def parse_number(text: str, what: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise WardcastError(f'{what} must be a number such as 0.3, not "{text}".') from None


def parse_evidence(findings: list[str] | None, soft: list[str] | None = None) -> "Evidence":
    hard, given = parse_assignments(findings), {}
    for name, text in parse_assignments(soft).items():
        if name in hard:
            raise WardcastError(f"{name} has both a state and soft evidence. Keep one.")
        parts = (part.rpartition(":") for part in text.split(","))
        given[name] = {state.strip(): parse_number(value, f"Each likelihood for {name}") for state, _, value in parts}
    return {**hard, **given}

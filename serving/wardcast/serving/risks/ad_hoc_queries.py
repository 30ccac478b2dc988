"""Answers ad hoc queries from the newest model version."""

from hashlib import blake2b
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from wardcast.bayes.diagnosis import StateCombination
from wardcast.bayes.evidence import Evidence
from wardcast.reasoning.query import NetworkQuery, RankingKind
from wardcast.scoring.current_risk import CurrentRisk
from wardcast.serving.risks.live_patient import load_live_patient
from wardcast.serving.risks.risk_service import RiskService
from wardcast.store.registry import versions
from wardcast.versions.version import ModelVersion

_FEW = Meta(max_length=1000)


class QueryRequest(Struct, forbid_unknown_fields=True):
    targets: Annotated[list[str], _FEW] = []
    evidence: Annotated[dict[str, str | dict[str, float]], _FEW] = {}
    network: str | None = None
    do: Annotated[dict[str, str], _FEW] = {}
    rank: RankingKind | None = None
    patient: str | None = None


class QueryResponse(Struct, omit_defaults=True):
    model: str
    model_version: int
    network: str
    posteriors: dict[str, dict[str, float]] | None = None
    ranked: list[StateCombination] | None = None
    unsupported: list[str] | None = None
    assumption: str | None = None  # how to read an answer for which treatments were set


def answer_patient_query(board: RiskService, patient: str, risk: CurrentRisk, asked: QueryRequest) -> QueryResponse:
    subject = load_live_patient(board, patient, risk).require_subject()
    return _worked_out(subject.version, asked, subject.evidence, subject.withheld_variables)


def answer_query(board: RiskService, asked: QueryRequest) -> QueryResponse:
    stored = board.stored_model
    with board.store.read() as connection:
        newest = versions.load_stamp(connection, stored.id)
    digest = blake2b(msgspec.json.encode(asked, order="sorted"), digest_size=16).hexdigest()
    key = f"{stored.token}:query:{newest.number}:{newest.created}:{digest}"
    if kept := board.cache.get_answer(key):
        return msgspec.json.decode(kept, type=QueryResponse)
    found = _worked_out(board.load_version(newest), asked)
    board.cache.put_answer(key, msgspec.json.encode(found))
    return found


def _worked_out(
    version: ModelVersion, asked: QueryRequest, findings: Evidence | None = None, unknown: tuple[str, ...] = ()
) -> QueryResponse:
    question = NetworkQuery(version, asked.targets, asked.evidence, asked.network, asked.do, findings, unknown)
    posteriors, ranked = (
        (None, question.rank_possibilities(asked.rank)) if asked.rank else (question.posteriors(), None)
    )
    gaps = question.unsupported_reasons if asked.do else None
    return QueryResponse(
        version.model.name, version.number, question.part.name, posteriors, ranked, gaps, question.assumption
    )

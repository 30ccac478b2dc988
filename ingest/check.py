"""A dry run: what a model reads in a sample of events."""

from typing import Any

from msgspec.structs import asdict

from ingest.spool import Spool
from wardcast.model.chart import as_array
from wardcast.model.episodes import find_episodes
from wardcast.model.facts import measurements
from wardcast.model.layout import Layout


def check(layout: Layout, spool: Spool) -> dict[str, Any]:
    facts, episodes = [], 0
    for patient, standing in spool.by_patient():
        episodes += len(find_episodes(layout, as_array(layout, standing), spool.last_known))
        facts += [
            {"patient": patient, "variable": name, **asdict(m)} for name, m in measurements(layout.spec, standing)
        ]
    refused = [{"where": refusal.where, "reason": refusal.reason} for refusal in spool.refusals()]
    return {
        "facts": facts,
        "episodes": episodes,
        "ignored": dict(spool.ignored.most_common()),
        "refused": refused,
    }

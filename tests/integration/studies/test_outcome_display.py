"""An outcome's `display` names it in summaries, and reaches the copies of a shipped model."""

from tests.support.pipeline import source
from wardcast import shipped
from wardcast.reasoning.explanation import explain
from wardcast.reasoning.subject import Subject
from wardcast.shipped.upgrades import append_digests, upgrade_text
from wardcast.spec.loading import parse_spec
from wardcast.versions.model import Model


def test_a_summary_uses_the_display():
    summary = explain(Subject.of(source("breast-recurrence").first_version(), {})).summary
    assert summary.startswith("The risk of recurrence or death within 5y is ")


def test_an_older_copy_gains_the_display_and_keeps_its_fingerprint():
    shipped_text = shipped.read_shipped_text("breast-recurrence")
    copy = append_digests(shipped_text.replace("    display: Recurrence or death\n", ""))
    assert parse_spec(copy, "copy").outcomes["recurrence"].display is None
    upgraded = upgrade_text(copy, shipped_text)
    assert parse_spec(upgraded, "copy").outcomes["recurrence"].display == "Recurrence or death"
    cuts = source("breast-recurrence").first_version().model.cuts
    assert Model(upgraded, "copy", cuts).fingerprint == Model(copy, "copy", cuts).fingerprint

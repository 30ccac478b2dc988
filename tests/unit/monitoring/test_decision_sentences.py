"""The sentences in which the record of decisions is shown."""

import pytest

from wardcast.monitoring.decision_text import describe_changes, describe_decision

SAME_ARCS = {"added": [], "removed": []}


def test_a_long_list_of_arcs_is_cut_short():
    changes = {"added": [(parent, "z") for parent in "abcde"], "removed": [(parent, "z") for parent in "fgh"]}
    assert describe_changes(changes).endswith("adds e -> z, drops f -> z, and 2 more")


@pytest.mark.parametrize(
    ("kind", "details", "sentence"),
    [
        (
            "alarm",
            {"outcome": "sepsis", "copy": "frozen", "subgroup": "men", "risks": "too low", "at": "2025-01-01"},
            "Drift alarm: the frozen model's risks of sepsis are too low (subgroup: men).",
        ),
        (
            "fitted",
            {
                "job": 2,
                "window": {"episodes": 3000, "from": "May", "until": "June"},
                "challengers": {"refit": SAME_ARCS, "new arcs": SAME_ARCS | {"added": [("drug", "pulse")]}},
            },
            'Job 2: fitted on 3,000 episodes from May to June. "refit": the same arcs; "new arcs": adds drug -> pulse.',
        ),
        (
            "scored",
            {"job": 2, "scores": {"refit": {"z": 2.54, "episodes": 1000}}},
            'Job 2: on 1,000 later episodes, "refit" has z = 2.5.',
        ),
        ("excluded", {"revisions": [[3, 5], [8, 9]]}, "The revisions 3 to 5, 8 to 9 were excluded by Ada."),
        ("rolled back", {"to": 3, "version": 9}, "Rolled back to version 3, as version 9, by Ada."),
    ],
)
def test_a_decision_reads_as_a_sentence(kind, details, sentence):
    assert describe_decision({"kind": kind, "by": "Ada", "details": details}) == sentence

"""Tells the user what became of every file and event that a command was given: it was read, or is counted by reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.files.spool import Spool
from wardcast.phrases import list_first_few, phrase_count

_MAX_PATHS_SHOWN = 5


@dataclass(frozen=True)
class InputSummary:
    """The counts of a command's input. Each event is read, ignored (it has nothing for the model) or refused."""

    file_count: int  # including those skipped
    skipped_files: Sequence[SkippedFile]
    event_count: int  # resources, messages and rows. A file that is refused whole counts as one
    ignored_by_reason: Mapping[str, int]  # commonest first
    refused_count: int  # in whole or in part

    @property
    def ignored_count(self) -> int:
        """How many events were ignored, for any reason."""
        return sum(self.ignored_by_reason.values())

    @property
    def read_count(self) -> int:
        """How many events were neither ignored nor refused."""
        return self.event_count - self.refused_count - self.ignored_count

    def as_json(self) -> dict[str, Any]:
        """Return the summary as the commands give it in their JSON output."""
        return {
            "files": self.file_count,
            "skipped_files": group_skipped_by_reason(self.skipped_files),
            "events": self.event_count,
            "read": self.read_count,
            "ignored": dict(self.ignored_by_reason),
            "refused": self.refused_count,
        }

    def describe_events(self) -> str:
        """Return one line such as "10 events: 7 read, 2 ignored, 1 refused."."""
        return (
            f"{phrase_count(self.event_count, 'event')}: {self.read_count:,} read, "
            f"{self.ignored_count:,} ignored, {self.refused_count:,} refused."
        )


def summarise_input(spool: Spool) -> InputSummary:
    """Return the counts that a spool gathered as it was filled."""
    return InputSummary(
        file_count=spool.file_count,
        skipped_files=spool.skipped_files,
        event_count=spool.event_count,
        ignored_by_reason=dict(spool.ignored_by_reason.most_common()),
        refused_count=spool.refused_count,
    )


def group_skipped_by_reason(skipped: Sequence[SkippedFile]) -> dict[str, list[str]]:
    """Return the paths of the skipped files under each reason."""
    paths_by_reason = defaultdict(list)
    for file in skipped:
        paths_by_reason[file.reason].append(str(file.path))
    return dict(paths_by_reason)


def describe_skipped_files(file_count: int, skipped: Sequence[SkippedFile]) -> list[str]:
    """Return a sentence for each reason, which says how many of all the files it covers and names the first few."""
    sentences = []
    for reason, paths in group_skipped_by_reason(skipped).items():
        examples = list_first_few(paths, _MAX_PATHS_SHOWN)
        sentences.append(f"Skipped {len(paths):,} of {phrase_count(file_count, 'file')} as {reason}: {examples}.")
    return sentences

"""What became of every file and event that a command was given: each was read, or is counted under a reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wardcast.ingest.files.skipped import SkippedFile
from wardcast.ingest.files.spool import Spool

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class InputSummary:
    file_count: int
    skipped_files: Sequence[SkippedFile]
    event_count: int  # resources, messages and rows; a file that is refused whole counts as one
    ignored_by_reason: Mapping[str, int]  # by reason, commonest first
    refused_count: int  # in whole or in part

    @property
    def read_count(self) -> int:
        return self.event_count - self.refused_count - sum(self.ignored_by_reason.values())

    def as_json(self) -> dict[str, Any]:
        return {
            "files": self.file_count,
            "skipped_files": group_skipped_by_reason(self.skipped_files),
            "events": self.event_count,
            "read": self.read_count,
            "ignored": dict(self.ignored_by_reason),
            "refused": self.refused_count,
        }

    def describe_events(self) -> str:
        ignored = sum(self.ignored_by_reason.values())
        return f"{self.event_count:,} events: {self.read_count:,} read, {ignored:,} ignored, {self.refused_count:,} refused."


def summarise_input(spool: Spool) -> InputSummary:
    return InputSummary(
        spool.file_count,
        spool.skipped_files,
        spool.event_count,
        dict(spool.ignored_by_reason.most_common()),
        spool.refused_count,
    )


def group_skipped_by_reason(skipped: Sequence[SkippedFile]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for file in skipped:
        paths[file.reason].append(str(file.path))
    return dict(paths)


def describe_skipped_files(files: int, skipped: Sequence[SkippedFile]) -> list[str]:
    """Return a sentence for each reason that some of the `files` were skipped, which names the first few."""
    sentences = []
    for reason, paths in group_skipped_by_reason(skipped).items():
        more = f" and {len(paths) - _NAMES_SHOWN:,} more" if len(paths) > _NAMES_SHOWN else ""
        sentences.append(
            f"Skipped {len(paths):,} of {files:,} files as {reason}: {', '.join(paths[:_NAMES_SHOWN])}{more}."
        )
    return sentences

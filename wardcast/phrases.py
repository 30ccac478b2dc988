"""Puts counts and lists into words, for messages and summaries."""

from collections.abc import Sequence


def phrase_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, which takes an "s" unless the count is 1 or a `plural` is given.

    >>> phrase_count(1, "patient"), phrase_count(1200, "patient"), phrase_count(0, "case is", "cases are")
    ('1 patient', '1,200 patients', '0 cases are')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def join_phrases(phrases: Sequence[str], conjunction: str = "and") -> str:
    """Join phrases as in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def join_first_few(phrases: Sequence[str], limit: int) -> str:
    """Join phrases for a sentence, with a count in place of those after the first `limit`.

    >>> join_first_few(["a", "b"], 2), join_first_few(["a", "b", "c", "d"], 2)
    ('a and b', 'a, b and 2 more')
    """
    if len(phrases) <= limit:
        return join_phrases(phrases)
    return join_phrases([*phrases[:limit], f"{len(phrases) - limit:,} more"])


def list_first_few(names: Sequence[str], limit: int) -> str:
    """List names with commas between them, and a count in place of those after the first `limit`.

    >>> list_first_few(["a", "b"], 2), list_first_few(["a", "b", "c", "d"], 2)
    ('a, b', 'a, b and 2 more')
    """
    return ", ".join(names) if len(names) <= limit else join_first_few(names, limit)

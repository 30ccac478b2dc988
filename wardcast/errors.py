"""Errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class WardcastError(ValueError):
    """A problem with what the user gave. The message names the cause and the cure."""


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that points from a wrong word to the right one.

    >>> suggest_choice("lactat", ["lactate", "glucose"])
    'Did you mean "lactate"?'
    """
    by_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word[:100].lower(), by_case, n=1):
        return f'Did you mean "{by_case[close[0]]}"?'
    if not by_case:
        return "There are none to choose from."
    names = list(by_case.values())
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"

"""The base class of the errors that a user can act on, and help in wording them."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_COMPARED_CHARACTERS = 100
_MAX_LISTED_CHOICES = 12


class WardcastError(ValueError):
    """A problem with what the user gave. The message names the cause and the cure."""


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence for an error message: the choice closest to a wrong word, or else a list of the choices.

    >>> suggest_choice("lactat", ["lactate", "glucose"])
    'Did you mean "lactate"?'
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    if not by_lower_case:
        return "There are none to choose from."
    if closest := get_close_matches(word[:_MAX_COMPARED_CHARACTERS].lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[closest[0]]}"?'
    names = list(by_lower_case.values())
    ending = ", ..." if len(names) > _MAX_LISTED_CHOICES else "."
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{ending}"

"""Judges what a sentence asserts of each of its words: whether it is denied, doubted, past or about a relative.

This is the ConText algorithm (Harkema, Dowling, Thornblade and Chapman, J Biomed Inform 2009;42:839). A *trigger*, such
as "no" or "cannot be excluded", applies to the words on one side of it, as far as the end of the clause.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Flag, auto
from functools import cache
from typing import Literal, NamedTuple

from wardcast.text import triggers
from wardcast.text.sentences import SectionKind, Sentence
from wardcast.text.tokens import PhraseFinder, PhraseMatch

_CLAUSE_REACH = 80
"""The most tokens that a trigger reaches forwards. A list of denied symptoms can be long."""
_BACKWARD_REACH = 25
_SHORT_REACH = 3
_CONJUNCTIONS = ("and", "or", "nor")
_VERBS = ("is", "are", "was", "were", "has", "have", "had", "shows", "showed")
_YEAR = re.compile(r"(in|on the) (19|20)\d\d\b")


class Assertion(Flag):
    """How a phrase is qualified. With no flag, the patient is said to have it now."""

    AFFIRMED = 0
    NEGATED = auto()
    UNCERTAIN = auto()
    HISTORICAL = auto()
    FAMILY = auto()

    def describe(self) -> str:
        """Return it in words, such as "affirmed" or "negated, historical"."""
        return ", ".join((flag.name or "").lower() for flag in self) or "affirmed"


_EVERY_ASSERTION = ~Assertion.AFFIRMED
_ASSERTION_BY_SECTION = {SectionKind.FAMILY: Assertion.FAMILY, SectionKind.BACKGROUND: Assertion.HISTORICAL}


class _Trigger(NamedTuple):
    assertion: Assertion
    action: Literal["forward", "backward", "either", "break", "pause", "none"]
    reach: int = _CLAUSE_REACH


@cache
def _build_trigger_finder() -> PhraseFinder[_Trigger]:
    phrases_by_trigger = {
        _Trigger(Assertion.NEGATED, "forward"): triggers.NEGATED_AFTER,
        _Trigger(Assertion.NEGATED, "forward", _SHORT_REACH): triggers.NEGATED_NEXT_WORDS,
        _Trigger(Assertion.NEGATED, "forward", 1): triggers.NEGATED_NEXT_WORD,
        _Trigger(Assertion.NEGATED, "backward"): triggers.NEGATED_BEFORE,
        _Trigger(Assertion.NEGATED, "either", _SHORT_REACH): triggers.NEGATED_EITHER_SIDE,
        _Trigger(Assertion.UNCERTAIN, "forward"): triggers.UNCERTAIN_AFTER,
        _Trigger(Assertion.UNCERTAIN, "forward", _SHORT_REACH): ["?"],
        _Trigger(Assertion.UNCERTAIN, "backward"): [*triggers.UNCERTAIN_BEFORE, "? ."],
        _Trigger(Assertion.UNCERTAIN, "backward", _SHORT_REACH): triggers.UNCERTAIN_LAST_WORDS,
        _Trigger(Assertion.HISTORICAL, "forward"): triggers.HISTORICAL_AFTER,
        _Trigger(Assertion.HISTORICAL, "forward", _SHORT_REACH): triggers.HISTORICAL_NEXT_WORDS,
        _Trigger(Assertion.HISTORICAL, "backward"): triggers.HISTORICAL_BEFORE,
        _Trigger(Assertion.FAMILY, "forward"): triggers.FAMILY_AFTER,
        _Trigger(Assertion.FAMILY, "backward"): triggers.FAMILY_BEFORE,
        _Trigger(Assertion.AFFIRMED, "none"): triggers.NOT_TRIGGERS,
        _Trigger(_EVERY_ASSERTION, "break"): triggers.CLAUSE_BREAKS,
        _Trigger(Assertion.NEGATED, "break"): triggers.NEGATION_BREAKS,
        _Trigger(Assertion.NEGATED, "pause"): triggers.NEGATION_PAUSES,
        _Trigger(Assertion.HISTORICAL, "break"): triggers.HISTORY_BREAKS,
    }
    return PhraseFinder((phrase, trigger) for trigger, phrases in phrases_by_trigger.items() for phrase in phrases)


class SentenceContext:
    """What the triggers and the section of one sentence make of any phrase in it."""

    def __init__(self, sentence: Sentence) -> None:
        self._words = [*sentence.words, "."]
        self._section = _ASSERTION_BY_SECTION.get(sentence.section, Assertion.AFFIRMED)
        # For each token: what triggers before it assert, what those after it do, and which assertions stop at it.
        self._from_before = [Assertion.AFFIRMED] * len(self._words)
        self._from_after = [Assertion.AFFIRMED] * len(self._words)
        self._breaks = [Assertion.AFFIRMED] * len(self._words)
        matched_triggers = [
            (match, trigger) for match in _build_trigger_finder().find(self._words) for trigger in match.meanings
        ]
        self._pauses = {match.start for match, trigger in matched_triggers if trigger.action == "pause"}
        self._last_or = max((place for place, word in enumerate(self._words) if word in ("or", "nor")), default=-1)
        for match, trigger in matched_triggers:
            if trigger.action == "break":
                self._breaks[match.start] |= trigger.assertion
        for match, trigger in matched_triggers:
            self._apply(match, trigger)

    def judge(self, start: int, stop: int) -> Assertion:
        """Return what is asserted of the phrase at `words[start:stop]`. A trigger within it has no effect on it."""
        return self._section | self._from_before[start] | self._from_after[stop - 1]

    def _apply(self, match: PhraseMatch[_Trigger], trigger: _Trigger) -> None:
        action = trigger.action
        if action == "either":
            following = self._words[match.stop]
            is_adjective = following.isalpha() and following not in triggers.LINKING_WORDS
            action = "forward" if is_adjective and not self._follows_verb(match.start) else "backward"
        if action == "forward":
            for place in self._reach_forward(match.stop, trigger):
                self._from_before[place] |= trigger.assertion
        elif action == "backward" and not (trigger.assertion == Assertion.NEGATED and self._names_year(match.stop)):
            reach = trigger.reach if trigger.action == "backward" else _BACKWARD_REACH
            for place in self._reach_backward(match.start)[-reach:]:
                self._from_after[place] |= trigger.assertion
        elif action == "none" and self._words[match.start] in ("no", "without"):
            for place in range(match.start + 1, match.stop):
                self._from_before[place] |= Assertion.NEGATED

    def _names_year(self, start: int) -> bool:
        """Return whether a year is named from here on. What was "not seen in 2019" is new, and not denied."""
        is_of_sight = self._words[start - 1] in ("seen", "present", "visible", "evident", "identified")
        return is_of_sight and bool(_YEAR.match(" ".join(self._words[start : start + 3])))

    def _follows_verb(self, place: int) -> bool:
        return place > 0 and self._words[place - 1] in _VERBS

    def _reach_forward(self, start: int, trigger: _Trigger) -> Iterator[int]:
        """Yield the places that a trigger which ends at `start` applies to. After a pause, only a list goes on."""
        is_paused = False
        is_without = self._words[start - 1] == "without"
        for place in range(start, min(len(self._words), start + trigger.reach)):
            word = self._words[place]
            ends_short_reach = trigger.reach <= _SHORT_REACH and word in (",", "and", "with")
            if ends_short_reach or trigger.assertion & self._breaks[place]:
                return
            if is_without and word == "with" and self._words[place - 1] not in triggers.TAKES_WITH:
                return
            if place in self._pauses and trigger.assertion == Assertion.NEGATED:
                is_paused = True
            elif word in (",", "or", "nor") and place <= self._last_or:
                is_paused = False
            if not is_paused:
                yield place

    def _reach_backward(self, stop: int) -> Sequence[int]:
        """Return the places of the clause that ends at `stop`.

        A comma ends it unless that is part of a list. So does an "and" that has another clause's verb before it.
        """
        conjunction = None
        first = stop
        for place in range(stop - 1, max(-1, stop - 1 - _BACKWARD_REACH), -1):
            word = self._words[place]
            if word in _VERBS and conjunction is not None:
                return range(conjunction, stop)
            if word == "," and conjunction is None:
                break
            if word in _CONJUNCTIONS and conjunction is None:
                conjunction = place
            first = place
            opens_description = word in ("which", "who") and self._words[place - 1] not in triggers.PREPOSITIONS
            if self._breaks[place] == _EVERY_ASSERTION and not opens_description:
                break
        return range(first, stop)

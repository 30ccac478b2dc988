"""Works out which thing each descriptive phrase is about, so that two masses are never blended into one.

A *subject* is a thing of the kind that a model scores, such as a mass. A *descriptor* is a phrase such as "spiculated".
A sentence is cut into noun phrases at its prepositions and verbs. A descriptor belongs to the thing that its own noun
phrase names or, if that names none, to the *topic*: the thing that was last being talked of. When in doubt it is given
to a new thing or to none, since a missing descriptor misleads less than a wrong one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wardcast.text.context import Assertion
from wardcast.text.mentions import Mention, PhraseRole
from wardcast.text.sentences import Sentence
from wardcast.text.triggers import ANOTHER, ASPECTS, LINKING_WORDS, PREPOSITIONS, PRONOUNS, SIDES, VERBS, VIEWS

_CONNECTORS = frozenset([",", "and", "or", "to", "(", ")"])
_MOST_MENTIONS_TO_COMPARE = 30
"""A sentence with more refers back to nothing, which keeps the time linear."""
_ARTICLES = frozenset(["a", "an", "the", "no"])


@dataclass(eq=False)
class DescribedThing:
    """One thing that a report names, with all that it says of it."""

    name: Mention  # the phrase that first named it
    side: str | None = None  # "left" or "right"
    is_plural: bool = False
    descriptors: list[Mention] = field(default_factory=list)
    _categories: dict[str, set[str | None]] = field(default_factory=dict)  # those affirmed, by variable

    def add_descriptors(self, descriptors: Sequence[Mention]) -> None:
        """Record some more of what is said of it."""
        self.descriptors += descriptors
        for mention in descriptors:
            if not mention.assertion:
                self._categories.setdefault(mention.variable, set()).add(mention.category)

    def contradicts(self, mentions: Sequence[Mention]) -> bool:
        """Return whether any mention affirms another value of a variable than it has been given."""
        comparable = (mention for mention in mentions if mention.variable in self._categories and not mention.assertion)
        return any(mention.category not in self._categories[mention.variable] for mention in comparable)

    @property
    def is_subject(self) -> bool:
        """Whether it is of the kind that the model scores."""
        return self.name.role == PhraseRole.SUBJECT


@dataclass
class _NounPhrase:
    links: list[str] = field(default_factory=list)  # the words that lead into it, such as "that", "is"
    words: list[str] = field(default_factory=list)  # its own, apart from its mentions'
    names: list[Mention] = field(default_factory=list)
    descriptors: list[Mention] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.words or self.names or self.descriptors)

    @property
    def has_aspect(self) -> bool:
        """Whether it speaks of a side of something, such as its margins."""
        ends = (mention.sentence.words[mention.stop - 1] for mention in self.descriptors)
        starts = (mention.sentence.words[mention.start] for mention in self.descriptors)
        return not ASPECTS.isdisjoint([*self.words, *starts, *ends])

    @property
    def names_something_unknown(self) -> bool:
        """Whether it describes a new thing for which the model file has no name, as "an irregular area" does."""
        if not self.descriptors or self.has_aspect or {"a", "an"}.isdisjoint(self.words[:1]):
            return False
        last = self.descriptors[-1]
        following = last.sentence.words[last.stop : last.stop + 1]
        return bool(following) and following[0] in self.words

    @property
    def side(self) -> str | None:
        return next((word for word in self.words if word in SIDES), None)


def _split_noun_phrases(sentence: Sentence, mentions: Sequence[Mention]) -> Iterator[_NounPhrase]:
    """Yield a sentence's noun phrases. A comma or an "and" between adjectives does not end one."""
    mentions_by_start: dict[int, list[Mention]] = {}
    for mention in mentions:
        mentions_by_start.setdefault(mention.start, []).append(mention)
    phrase = _NounPhrase()
    has_named_something = False
    is_complete = False  # whether the phrase has its noun, or is what a verb says of something
    place = 0
    while place < len(sentence.words):
        word = sentence.words[place]
        if place in mentions_by_start:
            for mention in mentions_by_start[place]:
                is_name = mention.role != PhraseRole.FINDING
                (phrase.names if is_name else phrase.descriptors).append(mention)
                has_named_something |= is_name
                is_predicate = not phrase.words and not VERBS.isdisjoint(phrase.links) and "there" not in phrase.links
                is_complete |= is_name or (is_predicate and has_named_something)
            place = mentions_by_start[place][0].stop
            continue
        place += 1
        if word in _CONNECTORS and not is_complete and not phrase.is_empty:
            continue
        is_link = word in LINKING_WORDS or word in _CONNECTORS
        if (is_link or word in _ARTICLES) and not phrase.is_empty:
            yield phrase
            phrase = _NounPhrase()
            is_complete = False
        if is_link:
            phrase.links = [*phrase.links[-2:], word]
        elif word.isalnum():
            phrase.words.append(word)
            has_named_something |= word in PRONOUNS
            is_complete |= word in ASPECTS
    yield phrase


class ThingTracker:
    """Follows the things that one text names, as its sentences are given to `read` in order."""

    def __init__(self) -> None:
        self.things: list[DescribedThing] = []
        self._last_topic: DescribedThing | None = None  # what "it" would mean in the next sentence
        self._labelled_side: str | None = None  # from a label such as "Left breast:"
        self._section_subjects: list[DescribedThing] = []

    def read(self, sentence: Sentence, mentions: Sequence[Mention]) -> None:
        """Add the things that a sentence names, and give each descriptor to the thing that it describes."""
        if sentence.opens_section:
            self.forget_topic()
            self._labelled_side = None
        phrases = list(_split_noun_phrases(sentence, mentions))
        opening = phrases[0]
        if opening.side and len(phrases) > 1 and ":" in phrases[1].links + list(sentence.words[-1:]):
            self._labelled_side = opening.side
            self._last_topic = None
        sentence_side = self._find_side(sentence)

        refers_back = opening.has_aspect or not (PRONOUNS | ANOTHER).isdisjoint(opening.words)
        refers_back |= "associated" in opening.links
        names_nothing = not any(phrase.names or phrase.names_something_unknown for phrase in phrases)
        looks_closer = not VIEWS.isdisjoint(sentence.words) and any(phrase.has_aspect for phrase in phrases)
        refers_back |= names_nothing and looks_closer  # "Spot views show sharp margins"
        topic = self._last_topic if refers_back else None
        if topic and not opening.names and not self._may_continue(topic, sentence_side, mentions):
            topic = self._add_thing(topic.name, sentence_side)
        aside = None  # another thing that is mentioned in passing, as in "a mass with calcifications"
        for phrase in phrases:
            if phrase.names:
                thing = self._find_named_thing(phrase, phrase.side or sentence_side, mentions)
                if self._is_aside(phrase, thing, topic):
                    aside = thing
                else:
                    topic = thing
                    aside = None
            elif topic and topic.is_subject and self._names_another(phrase, topic):
                topic = thing = self._add_thing(topic.name, phrase.side or sentence_side)
                aside = None
            elif phrase.names_something_unknown:
                topic = aside = self._last_topic = None
                continue
            elif aside and not self._returns_to_topic(phrase):
                thing = aside
            elif topic:
                thing = topic
                topic.side = topic.side or phrase.side
            else:
                continue
            thing.add_descriptors(phrase.descriptors)
        if topic and (topic.is_subject or not topic.name.assertion & Assertion.NEGATED):
            self._last_topic = topic

    def forget_topic(self) -> None:
        """Note that what comes next cannot refer back, as after a heading or a sentence that is not read."""
        self._last_topic = None
        self._section_subjects = []

    def _find_side(self, sentence: Sentence) -> str | None:
        """Return the side that a sentence names, or its label's if it names none. One that names both has no side."""
        sides = SIDES.intersection(sentence.words)
        if not sides:
            return self._labelled_side
        return next(iter(sides)) if len(sides) == 1 else None

    def _add_thing(self, name: Mention, side: str | None, *, is_plural: bool = False) -> DescribedThing:
        thing = DescribedThing(name, side, is_plural)
        self.things.append(thing)
        if thing.is_subject and not name.assertion:
            self._section_subjects.append(thing)
        return thing

    def _find_named_thing(self, phrase: _NounPhrase, side: str | None, mentions: Sequence[Mention]) -> DescribedThing:
        """Return the thing that a noun phrase names. It is a new one unless "the mass" can only mean one."""
        name = max(phrase.names, key=lambda mention: (mention.role == PhraseRole.SUBJECT, mention.start))
        noun = name.sentence.words[name.stop - 1]
        is_plural = noun.endswith("s") and not noun.endswith(("ss", "us", "is"))
        is_plain = name.role == PhraseRole.SUBJECT and not (name.assertion or is_plural)
        may_refer_back = is_plain and ANOTHER.isdisjoint(phrase.words) and len(mentions) <= _MOST_MENTIONS_TO_COMPARE
        if may_refer_back and self._section_subjects:
            latest = self._section_subjects[-1]
            is_definite = "this" in phrase.words or ("the" in phrase.words and len(self._section_subjects) == 1)
            is_label = name.start == 0 and not ASPECTS.isdisjoint(name.sentence.words[1:2])  # "Mass shape:"
            is_same = is_label or (is_definite and not phrase.descriptors)
            if is_same and not latest.is_plural and self._may_continue(latest, side, mentions):
                return latest
        return self._add_thing(name, side, is_plural=is_plural)

    @staticmethod
    def _may_continue(thing: DescribedThing, side: str | None, mentions: Sequence[Mention]) -> bool:
        """Return whether a sentence, with this side and these mentions, agrees with what has been said of a thing."""
        if side and thing.side not in (None, side):
            return False
        return not thing.contradicts(mentions)

    def _is_aside(self, phrase: _NounPhrase, thing: DescribedThing, topic: DescribedThing | None) -> bool:
        """Return whether a thing is only mentioned in passing, so that the topic stays as it was."""
        if thing.is_subject or {"a", "an"}.intersection(phrase.words):
            return False
        return topic is not None and not PREPOSITIONS.isdisjoint(phrase.links)

    @staticmethod
    def _returns_to_topic(phrase: _NounPhrase) -> bool:
        """Return whether a phrase that follows an aside is about the topic again, as "and has sharp margins" is."""
        if {"that", "which"}.intersection(phrase.links):
            return False
        return phrase.has_aspect or not VERBS.isdisjoint(phrase.links)

    @staticmethod
    def _names_another(phrase: _NounPhrase, topic: DescribedThing) -> bool:
        """Return whether a phrase with no noun means one more of the topic's kind: "the other", or "on the left"."""
        if phrase.side and topic.side not in (None, phrase.side):
            return True
        if phrase.side and topic.is_plural:
            return True
        last_word = phrase.words[-1] if phrase.words else None
        is_comparison = last_word in ("larger", "smaller") and phrase.words[-2:-1] != ["the"]
        return last_word in ANOTHER and not is_comparison

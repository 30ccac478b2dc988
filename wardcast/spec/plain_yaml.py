"""Reads the plain YAML that nearly every file is written in, with libyaml, which is many times as fast as Python.

libyaml follows YAML 1.1, and Wardcast's files are YAML 1.2. So this takes only what both read alike, and gives each
unquoted value its 1.2 type: `no` is text. Anything else, and every mistake, is left to the full loader in `loading`.
"""

import re
from typing import Any

import yaml

_MAX_DEPTH = 50
_UNUSUAL_TEXT = re.compile(
    r"[\t\x85\u2028\u2029\ufeff]|\r(?!\n)"  # white space on which the two versions differ
    r"|^(?:%|---|\.\.\.)",  # a directive, or the edge of a document
    re.MULTILINE,
)
_PLAIN_BLOCK_START = re.compile(r"[|>][-+]? *\r?\n *\S")  # with no stated indent, no comment and no blank first line
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)")
_UNUSUAL_VALUE = re.compile(
    r"[-+]?(?:[0-9_]+\.?[0-9_]*(?:[eE][-+]?[0-9]+)?|0[box].*|\..*)"  # perhaps a number in a rarer form
    r"|[0-9]{4} ?-[0-9]{1,2} ?-[0-9].*"  # perhaps a date
    r"|<<|=|[?:].*|.*:",
    re.DOTALL,
)


class UnusualYamlError(Exception):
    """The text needs the full loader, whether to read it or to say what is wrong with it."""


def read_plain_yaml(text: str, max_values: int) -> Any:
    """Return the content of YAML text. It is unusual if, with aliases written out, it has over `max_values` values.

    >>> read_plain_yaml("{states: [no, yes], cuts: [010, 1e3], code: '7'}", max_values=100)
    {'states': ['no', 'yes'], 'cuts': [10, 1000.0], 'code': '7'}
    """
    if not yaml.__with_libyaml__ or _UNUSUAL_TEXT.search(text):
        raise UnusualYamlError
    try:
        return _PlainReader(text, max_values).read_document()
    except (yaml.YAMLError, UnicodeError):
        raise UnusualYamlError from None


class _PlainReader:
    """Builds Python values from the parser's events."""

    def __init__(self, text: str, max_values: int) -> None:
        self._text = text
        self._max_values = max_values
        self._next_event = yaml.CBaseLoader(text).get_event
        self._value_count = 0
        self._values_and_counts_by_anchor: dict[str, tuple[Any, int] | None] = {}  # None until its value has ended

    def read_document(self) -> Any:
        """Return the content of the text's only document."""
        self._next_event()  # the start of the stream
        if not isinstance(self._next_event(), yaml.DocumentStartEvent):
            raise UnusualYamlError
        content = self._read_value(self._next_event(), depth=0)
        self._next_event()  # the end of the document
        if not isinstance(self._next_event(), yaml.StreamEndEvent):
            raise UnusualYamlError
        return content

    def _read_value(self, event: Any, depth: int) -> Any:
        start = event.start_mark.index
        touches_indicator = self._text[start - 1 : start] in ("?", ":") and event.end_mark.index > start
        if touches_indicator or depth > _MAX_DEPTH or getattr(event, "tag", None):
            raise UnusualYamlError
        if isinstance(event, yaml.AliasEvent):
            return self._follow_alias(event)
        if not event.anchor:
            return self._read_content(event, depth)

        is_set_apart = self._text[start + 1 + len(event.anchor) :][:1].isspace()
        if not is_set_apart or event.anchor in self._values_and_counts_by_anchor:
            raise UnusualYamlError
        self._values_and_counts_by_anchor[event.anchor] = None
        count_before = self._value_count
        value = self._read_content(event, depth)
        self._values_and_counts_by_anchor[event.anchor] = value, self._value_count - count_before
        return value

    def _follow_alias(self, event: Any) -> Any:
        value_and_count = self._values_and_counts_by_anchor.get(event.anchor)
        end = event.end_mark.index
        if value_and_count is None or self._text[end : end + 1] not in " \r\n,]}":
            raise UnusualYamlError
        value, count = value_and_count
        self._count_values(count)
        return value

    def _read_content(self, event: Any, depth: int) -> Any:
        self._count_values(1)
        if isinstance(event, yaml.ScalarEvent):
            if event.style in ("|", ">") and not _PLAIN_BLOCK_START.match(self._text, event.start_mark.index):
                raise UnusualYamlError
            return event.value if event.style else _read_unquoted(event.value)
        if isinstance(event, yaml.MappingStartEvent):
            return self._read_mapping(depth + 1)
        items = []
        while not isinstance(event := self._next_event(), yaml.SequenceEndEvent):
            items.append(self._read_value(event, depth + 1))
        return items

    def _read_mapping(self, depth: int) -> dict[Any, Any]:
        merged = None
        mapping: dict[Any, Any] = {}
        while not isinstance(event := self._next_event(), yaml.MappingEndEvent):
            if merged is None and self._text[event.start_mark.index : event.end_mark.index] == "<<":
                self._count_values(1)
                merged = self._read_value(self._next_event(), depth)
                if not isinstance(merged, dict):
                    raise UnusualYamlError
                continue
            key = self._read_value(event, depth)
            if key is None or isinstance(key, list | dict) or key in mapping:
                raise UnusualYamlError
            mapping[key] = self._read_value(self._next_event(), depth)
        return merged | mapping if merged else mapping

    def _count_values(self, count: int) -> None:
        self._value_count += count
        if self._value_count > self._max_values:
            raise UnusualYamlError


def _read_unquoted(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _UNUSUAL_VALUE.fullmatch(text):
        raise UnusualYamlError
    return text

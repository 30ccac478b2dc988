"""Reads the YAML of a model file or a site file, and reports each mistake with its line."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from wardcast.errors import WardcastError, suggest_choice
from wardcast.spec.schema import ModelSpec, StrictSection
from wardcast.spec.validation import KeyPath, SpecError, find_spec_errors

MAX_CHARACTERS = 1_000_000
MAX_YAML_VALUES = 200_000
"""Values in a file once its aliases are written out."""
_MOST_SHOWN = 10


_Shape = TypeVar("_Shape", bound=StrictSection)


def parse_spec(text: str, source: str) -> ModelSpec:
    spec = parse_yaml(text, source, ModelSpec, "model file")
    if mistakes := list(find_spec_errors(spec)):
        raise error_with_line_numbers(text, source, mistakes)
    return spec


def parse_yaml(text: str, source: str, shape: type[_Shape], what: str) -> _Shape:
    if len(text) > MAX_CHARACTERS:
        raise WardcastError(f"{source} is over the limit of {MAX_CHARACTERS:,} characters for a {what}.")
    yaml = YAML(typ="safe", pure=True)
    try:
        _limit_size(root := yaml.compose(text), source)
        content = None if root is None else yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        raise WardcastError(f"{source}:{line}: this is not valid YAML: {error.problem}.") from None
    except WardcastError:
        raise
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise WardcastError(f"{source} is not valid YAML, or nests too deeply: {error}") from None
    needed = [name for name, field in shape.model_fields.items() if field.is_required()]
    if not isinstance(content, dict) and (needed or content is not None):
        keys = ", ".join((needed or list(shape.model_fields))[:3])
        raise WardcastError(f"{source} is not a {what}. It needs keys such as {keys}.")
    try:
        return shape.model_validate(content or {})
    except ValidationError as error:
        raise error_with_line_numbers(text, source, _explained(error.errors(), shape)) from None


def error_with_line_numbers(text: str, source: str, mistakes: Iterable[SpecError]) -> WardcastError:
    """Return one error that gives each mistake its line and keys."""
    root = YAML(typ="safe", pure=True).compose(text)
    found = sorted({(*_find(root, mistake.key_path), str(mistake)) for mistake in mistakes})
    lines = [f"{source}:{line}: {path}{': ' if path else ''}{message}" for line, path, message in found]
    more = [f"... and {len(lines) - _MOST_SHOWN} more."] if len(lines) > _MOST_SHOWN else []
    return WardcastError("\n".join(lines[:_MOST_SHOWN] + more))


def _find(node: Any, place: KeyPath) -> tuple[int, str]:
    line, path = node.start_mark.line, ""
    for key in place:
        if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            node, path = node.value[key], f"{path}[{key}]"
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            for name, value in node.value:
                if name.value == str(key):
                    node, line, path = value, name.start_mark.line, f"{path}.{key}"
    return line + 1, path.removeprefix(".")


def _limit_size(root: Any, source: str) -> None:
    waiting, items = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, MappingNode | SequenceNode):
            children = node.value if isinstance(node, SequenceNode) else [n for pair in node.value for n in pair]
            waiting += children
            if (items := items + len(children)) > MAX_YAML_VALUES:
                raise WardcastError(f"{source} is over the limit of {MAX_YAML_VALUES:,} values, counting its aliases.")


def _explained(errors: list[ErrorDetails], shape: type[StrictSection]) -> Iterator[SpecError]:
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        place, kind = error["loc"], error["type"]
        if kind == "extra_forbidden":
            message = f'"{place[-1]}" is not a key here. {suggest_choice(str(place[-1]), _keys_at(shape, place[:-1]))}'
        elif kind == "missing":
            if place[:-1] in misspelt:
                continue
            message = f'"{place[-1]}" is required. Add it.' if isinstance(place[-1], str) else "A value is absent."
        elif kind == "literal_error":
            choices = error["ctx"]["expected"].split("'")[1::2]
            message = f'"{error["input"]}" is not allowed. {suggest_choice(str(error["input"]), choices)}'
        elif kind == "string_pattern_mismatch":
            message = "A name starts with a letter, then has up to 62 letters, digits, _ or -."
        elif kind == "model_type":
            message = "Input should be a mapping of keys to values."
        else:
            message = error["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if "cuts" in place[2:3] and kind in ("model_type", "list_type"):
            message = "Give a list of numbers, or {percentiles: [25, 50, 75]}."
        yield SpecError(place, message)


def _keys_at(section: type[StrictSection], place: KeyPath) -> list[str]:
    skip = False
    for key in place:
        if not skip and (field := section.model_fields.get(str(key))):
            section = next(_sections(field.annotation), section)
            skip = getattr(field.annotation, "__origin__", None) is dict  # the next key is the user's own
        else:
            skip = False
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections(annotation: object) -> Iterator[type[StrictSection]]:
    if isinstance(annotation, type) and issubclass(annotation, StrictSection):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)

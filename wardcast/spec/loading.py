"""Reads the YAML of a model file or a site file, and reports each mistake with its line and a cure.

A model file passes three checks: it is YAML of a safe size, it has the shape that `schema.py` gives, and its parts
agree with one another (`validation.py`).
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from wardcast.errors import WardcastError, suggest_choice
from wardcast.spec.checks import KeyPath, SpecError
from wardcast.spec.fields import StrictSection
from wardcast.spec.schema import ModelSpec
from wardcast.spec.validation.whole_file import find_spec_errors

MAX_CHARACTERS = 1_000_000
MAX_YAML_VALUES = 200_000
"""Values in a file once its aliases are written out."""
_MAX_ERRORS_SHOWN = 10

_Schema = TypeVar("_Schema", bound=StrictSection)


def parse_spec(text: str, source: str) -> ModelSpec:
    """Return the model that a file's text describes, or raise an error that lists its mistakes.

    `source` is the file's name, for the messages.
    """
    spec = parse_yaml(text, source, ModelSpec, "model file")
    if errors := list(find_spec_errors(spec)):
        raise error_with_line_numbers(text, source, errors)
    return spec


def parse_yaml(text: str, source: str, schema: type[_Schema], file_kind: str) -> _Schema:
    """Return YAML text as an instance of `schema`, or raise an error that lists where it does not fit.

    `source` is the file's name, and `file_kind` is such as "site file". Both are for the messages.
    """
    content = load_yaml(text, source, file_kind)
    required_keys = [name for name, field in schema.model_fields.items() if field.is_required()]
    may_be_empty = not required_keys
    if not isinstance(content, dict) and not (content is None and may_be_empty):
        examples = ", ".join((required_keys or list(schema.model_fields))[:3])
        raise WardcastError(f"{source} is not a {file_kind}. It needs keys such as {examples}.")
    try:
        return schema.model_validate(content or {})
    except ValidationError as error:
        raise error_with_line_numbers(text, source, _reword_pydantic_errors(error.errors(), schema)) from None


def error_with_line_numbers(text: str, source: str, errors: Iterable[SpecError]) -> WardcastError:
    """Return one error that lists the first few `errors` in a file, each as `source:line: keys: message`."""
    root = YAML(typ="safe", pure=True).compose(text)
    located = sorted({(*_locate(root, error.key_path), str(error)) for error in errors})
    lines = [
        f"{source}:{line}: {keys}: {message}" if keys else f"{source}:{line}: {message}"
        for line, keys, message in located[:_MAX_ERRORS_SHOWN]
    ]
    if len(located) > _MAX_ERRORS_SHOWN:
        lines.append(f"... and {len(located) - _MAX_ERRORS_SHOWN} more.")
    return WardcastError("\n".join(lines))


def load_yaml(text: str, source: str, file_kind: str) -> Any:
    """Return the content of YAML text, or None if it is empty. It is shared between callers, so none may change it."""
    if len(text) > MAX_CHARACTERS:
        raise WardcastError(f"{source} is over the limit of {MAX_CHARACTERS:,} characters for a {file_kind}.")
    try:
        return _construct_content(text)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        raise WardcastError(f"{source}:{line}: this is not valid YAML: {error.problem}.") from None
    except WardcastError as error:
        raise WardcastError(f"{source} {error}") from None
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise WardcastError(f"{source} is not valid YAML, or nests too deeply: {error}") from None


@lru_cache(maxsize=32)  # the parser is slow, and several models include the same files
def _construct_content(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    root = yaml.compose(text)
    _check_expanded_size(root)
    return None if root is None else yaml.constructor.construct_document(root)


def _check_expanded_size(root: Any) -> None:
    """Refuse a tree of YAML nodes that is too large with its aliases written out, as a small file can be."""
    unvisited = [root]
    value_count = 0
    while unvisited:
        node = unvisited.pop()
        if isinstance(node, SequenceNode):
            children = node.value
        elif isinstance(node, MappingNode):
            children = [child for key_and_value in node.value for child in key_and_value]
        else:
            continue
        unvisited += children
        value_count += len(children)
        if value_count > MAX_YAML_VALUES:
            raise WardcastError(f"is over the limit of {MAX_YAML_VALUES:,} values, counting its aliases.")


def _locate(node: Any, key_path: KeyPath) -> tuple[int, str]:
    """Return the line that a path leads to from a YAML node, and the path as text, such as `arcs[2].to`.

    A key that is not in the file is passed over, so a missing one gives the line of its section.
    """
    line = node.start_mark.line
    keys = ""
    for key in key_path:
        if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
            line = node.start_mark.line
            keys += f"[{key}]"
        elif isinstance(node, MappingNode):
            for key_node, value_node in node.value:
                if key_node.value == str(key):
                    node = value_node
                    line = key_node.start_mark.line
                    keys += f".{key}"
    return line + 1, keys.removeprefix(".")


def _reword_pydantic_errors(errors: list[ErrorDetails], schema: type[StrictSection]) -> Iterator[SpecError]:
    """Yield pydantic's errors in words for a file's author. A key that is missing beside a misspelt one is left out."""
    sections_with_unknown_keys = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        if not (error["type"] == "missing" and error["loc"][:-1] in sections_with_unknown_keys):
            yield SpecError(error["loc"], _describe_error(error, schema))


def _describe_error(error: ErrorDetails, schema: type[StrictSection]) -> str:
    path = error["loc"]
    is_about_cuts = path[2:3] == ("cuts",)  # nodes.NAME.cuts
    match error["type"]:
        case "model_type" | "list_type" if is_about_cuts:
            return "Give a list of numbers, or {percentiles: [25, 50, 75]}."
        case "extra_forbidden":
            suggestion = suggest_choice(str(path[-1]), _list_allowed_keys(schema, path[:-1]))
            return f'"{path[-1]}" is not a key here. {suggestion}'
        case "missing":
            return f'"{path[-1]}" is required. Add it.' if isinstance(path[-1], str) else "A value is absent."
        case "literal_error":
            choices = error["ctx"]["expected"].split("'")[1::2]  # from "'a', 'b' or 'c'"
            return f'"{error["input"]}" is not allowed. {suggest_choice(str(error["input"]), choices)}'
        case "string_pattern_mismatch":
            return "A name starts with a letter, then has up to 62 letters, digits, _ or -."
        case "model_type":
            return "Input should be a mapping of keys to values."
    return error["msg"].removeprefix("Value error, ").rstrip(".") + "."


def _list_allowed_keys(schema: type[StrictSection], key_path: KeyPath) -> list[str]:
    """Return the keys that may be written in the section that a path leads to."""
    section = schema
    is_authors_name = False  # as the key after `variables` is, even if it happens to match a field
    for key in key_path:
        field = None if is_authors_name else section.model_fields.get(str(key))
        if field:
            section = next(_find_section_types(field.annotation), section)
        is_authors_name = field is not None and get_origin(field.annotation) is dict
    return [field.alias or name for name, field in section.model_fields.items()]


def _find_section_types(annotation: object) -> Iterator[type[StrictSection]]:
    """Yield the sections that a field's type holds, such as `NodeSpec` for `dict[Name, NodeSpec]`."""
    if isinstance(annotation, type) and issubclass(annotation, StrictSection):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_section_types(argument)

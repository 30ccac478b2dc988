"""Writes the text of a model file, for the commands that draft or upgrade one."""

import re
from io import StringIO
from typing import Any

_MAX_NAME_LENGTH = 63


class OneLine(dict[str, Any]):
    """A mapping that is written in braces on one line, even if it holds lists or other mappings."""


def dump_model_yaml(model: dict[str, Any]) -> str:
    """Return a model file's content as YAML, with its keys in the order given and no aliases."""
    from ruamel.yaml import YAML  # slow to import, and most commands write no YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None  # the innermost lists and mappings go on one line
    yaml.width = 120
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(
        OneLine, lambda writer, keys: writer.represent_mapping("tag:yaml.org,2002:map", keys, flow_style=True)
    )
    text = StringIO()
    yaml.dump(model, text)
    return text.getvalue()


def to_valid_name(text: str) -> str:
    """Return any text as a name that a model file accepts.

    >>> to_valid_name("2nd dose (mg)")
    'n2nd_dose_mg_'
    """
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    if not re.match("[A-Za-z]", name):
        name = f"n{name}"
    return name[:_MAX_NAME_LENGTH]

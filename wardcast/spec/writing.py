"""Writes a model file's text, and names that it will take."""

import re
from io import StringIO
from typing import Any

from ruamel.yaml import YAML


def dump_model_yaml(model: dict[str, Any]) -> str:
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.default_flow_style, writer.width, writer.sort_base_mapping_type_on_output = None, 120, False  # type: ignore[assignment]
    writer.representer.ignore_aliases = lambda _: True
    writer.dump(model, text)
    return text.getvalue()


def to_valid_name(text: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    return (plain if re.match("[A-Za-z]", plain) else f"n{plain}")[:63]

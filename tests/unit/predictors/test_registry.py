"""A model file picks its read-out by name, and only `predictors/` knows the names."""

import ast
from pathlib import Path

import pytest

from tests.support.pipeline import edited
from wardcast.errors import WardcastError
from wardcast.predictors import registry

ROOT = Path(__file__).parents[3]
SOURCE_FOLDERS = ["wardcast", "app", "ingest", "monitoring", "serving", "updater"]


def test_a_misspelt_readout_is_named_with_its_line_and_its_cure():
    source = edited("triage", ("label_lag: 2h}", "label_lag: 2h, readout: wieghted}"))
    with pytest.raises(WardcastError, match=r'model.yaml:16: outcomes.sepsis.readout: .* Did you mean "weighted"'):
        source.first_version()


def test_no_code_outside_predictors_imports_a_readouts_class_or_compares_its_name():
    readout_packages = {".".join(cls.__module__.split(".")[:3]) for cls in registry.PREDICTOR_TYPES}
    offenders = []
    for path in (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py")):
        if "predictors" in path.relative_to(ROOT).parts:
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            imports_one = isinstance(node, ast.ImportFrom) and (node.module or "").startswith(tuple(readout_packages))
            compares_one = isinstance(node, ast.Compare) and getattr(node.left, "attr", "") == "readout"
            if imports_one or compares_one:
                offenders.append(f"{path}:{node.lineno}")
    assert not offenders

"""Lists what users can call, from the program itself and its manual, so that nothing new escapes the sweep."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from litestar.testing import TestClient
from typer.main import get_command

from wardcast import api, bayes, reasoning
from wardcast.app.wiring.embedded import start_embedded
from wardcast.cli.main import app
from wardcast.service.auth.authenticator import Authenticator
from wardcast.service.settings import Settings
from wardcast.shipped import load_model_source

_DOCS = Path(__file__).parents[2] / "docs"
_PYTHON_PAGES = ["reference/python.md", "reference/python-api.md", "modelling/reasoning.md", "modelling/continuous.md"]


def list_commands() -> list[str]:
    """Return each command's name, such as "model init"."""

    def walk(group: Any, prefix: str) -> Iterator[str]:
        for name, command in group.commands.items():
            yield from walk(command, f"{prefix}{name} ") if hasattr(command, "commands") else [prefix + name]

    return list(walk(get_command(app), ""))


def list_routes() -> list[str]:
    """Return each route of `wardcast serve`, such as "GET /ward". The other services have only some of the same."""
    settings = Settings()
    sources = [load_model_source("mammography")]
    with (
        TemporaryDirectory() as folder,
        start_embedded(
            sources, f"{folder}/store.db", Authenticator(settings), settings, use_wall_clock=False
        ) as served,
    ):
        paths = TestClient(served.app, base_url="http://127.0.0.1").get("/openapi.json").json()["paths"]
    return [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]


def list_functions() -> list[str]:
    """Return each function in an `__all__`, and each other function or method that the manual names."""
    pages = "\n".join((_DOCS / page).read_text() for page in _PYTHON_PAGES)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", pages))))
    submodules = [
        import_module(module.name)
        for package in (bayes, reasoning)
        for module in walk_packages(package.__path__, f"{package.__name__}.")
    ]
    name_by_member: dict[Any, str] = {}  # the shortest name, which a package gives before its modules do
    for module in (api, bayes, *submodules):
        for name in getattr(module, "__all__", None) or _list_documented_names(module, documented):
            if callable(member := getattr(module, name)):
                name_by_member.setdefault(member, f"{module.__name__.removeprefix('wardcast.')}.{name}")
    functions = [name for member, name in name_by_member.items() if inspect.isfunction(member)]
    methods = [
        f"{name}.{method}"
        for member, name in name_by_member.items()
        if inspect.isclass(member)
        for method in documented.intersection(vars(member))
        if inspect.isfunction(getattr(member, method)) or inspect.ismethod(getattr(member, method))
    ]
    return functions + methods


def _list_documented_names(module: ModuleType, documented: set[str]) -> list[str]:
    """Return the names that a module defines and the manual uses."""
    return [
        name
        for name, member in vars(module).items()
        if name in documented and callable(member) and member.__module__ == module.__name__
    ]

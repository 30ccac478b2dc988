"""numba's disk cache watches only a kernel's own file. `wardcast.arrays` must make it notice all the others."""

import ast
import dis
import importlib
import re
import subprocess
import sys
from pathlib import Path
from types import CodeType

import pytest
from numba.extending import is_jitted

from wardcast import arrays

ROOT = Path(__file__).parents[3]
SOURCES = [*ROOT.glob("wardcast/**/*.py"), *ROOT.glob("*/wardcast/**/*.py")]

PART = """
from wardcast.arrays import inlined
OFFSET = {offset}
@inlined
def scale(number):
    return number * {factor}
"""
CALLER = """
from wardcast.arrays import kernel
{imports}
@kernel
def convert(number):
    return {expression}
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that writes a kernel and a file that it uses, and imports them as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    caller_file = tmp_path / "cached_caller.py"

    def forget_modules():
        sys.modules.pop("cached_caller", None)
        sys.modules.pop("cached_part", None)

    def load(factor=2, offset=1, imports="from cached_part import OFFSET, scale", expression="scale(number) + OFFSET"):
        (tmp_path / "cached_part.py").write_text(PART.format(factor=factor, offset=offset))
        if not caller_file.exists():
            caller_file.write_text(CALLER.format(imports=imports, expression=expression))
        importlib.invalidate_caches()
        forget_modules()
        return importlib.import_module("cached_caller").convert

    yield load
    forget_modules()


def list_global_names(code):
    names = {instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL"}
    return names.union(*(list_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def list_project_imports(path):
    """Return the names that a file imports from anywhere but the libraries that numba itself implements."""
    return {
        alias.asname or alias.name.partition(".")[0]
        for statement in ast.walk(ast.parse(Path(path).read_text(encoding="utf-8")))
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias in statement.names
        if (getattr(statement, "module", None) or alias.name).partition(".")[0] not in ("math", "numpy")
    }


def find_unwatched_names(kernel):
    """Return the imported names that a kernel reaches, directly or through its parts, and that its cache ignores."""
    unwatched = set()
    functions = [kernel.py_func]
    for function in functions:
        names = list_global_names(function.__code__)
        imported = names & list_project_imports(function.__code__.co_filename)
        unwatched |= imported - arrays._list_cache_dependencies(function).keys()
        for name in names & function.__globals__.keys():
            value = function.__globals__[name]
            part = value.py_func if is_jitted(value) else value
            if callable(part) and part in arrays._COMPILABLE and part not in functions:
                functions.append(part)
    return unwatched


def test_an_edit_to_a_function_in_another_file_recompiles_its_caller(load_kernel):
    assert load_kernel(factor=2, offset=1)(10) == 21
    unchanged = load_kernel(factor=2, offset=1)
    assert unchanged(10) == 21
    assert unchanged.stats.cache_hits.total() == 1
    assert load_kernel(factor=3, offset=1)(10) == 31


def test_an_edit_to_an_imported_constant_recompiles_a_kernel_that_calls_nothing(load_kernel):
    assert load_kernel(offset=1, imports="from cached_part import OFFSET", expression="number + OFFSET")(10) == 11
    assert load_kernel(offset=5)(10) == 15


def test_code_that_is_reached_through_a_module_is_reported_as_unwatched(load_kernel):
    kernel = load_kernel(imports="import cached_part", expression="cached_part.scale(number)")
    assert find_unwatched_names(kernel) == {"cached_part"}


def test_every_kernels_cache_watches_all_that_it_takes_from_other_files():
    kernels = {}
    for path in SOURCES:
        if re.search(r"^@(\w+\.)?(compiled|kernel)\b", path.read_text(encoding="utf-8"), re.MULTILINE):
            parts = path.relative_to(ROOT).with_suffix("").parts
            module = importlib.import_module(".".join(parts[parts.index("wardcast") :]))
            kernels |= {f"{module.__name__}.{name}": value for name, value in vars(module).items() if is_jitted(value)}
    assert "wardcast.bayes.inference.circuit._plan" in kernels
    unwatched = {name: names for name, kernel in kernels.items() if (names := find_unwatched_names(kernel))}
    assert not unwatched, "Compiled code may import only numeric constants and compiled functions, each by name."


def test_only_the_arrays_module_imports_numba():
    importers = [
        path.relative_to(ROOT).as_posix()
        for path in SOURCES
        if re.search(r"^\s*(from|import) numba\b", path.read_text(encoding="utf-8"), re.MULTILINE)
    ]
    assert importers == ["wardcast/arrays.py"]


def test_machine_code_from_disk_runs_without_the_compiler_being_set_up():
    script = (
        "import sys; from wardcast.bayes import Network, Node, Structure;"
        "coin = Network(Structure([Node('coin', ('heads', 'tails'))]), [1, 3]);"
        "print(coin.query('coin')['coin']['tails'], 'numba.np.linalg' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1].split() == ["0.75", "False"]  # the first run may have had to compile

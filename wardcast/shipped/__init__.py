"""The shipped models, and what a MODEL argument names."""

from dataclasses import dataclass
from pathlib import Path

from wardcast.errors import WardcastError, suggest
from wardcast.model.model import Model
from wardcast.model.modelfile import parse_spec
from wardcast.model.parameters import MANIFEST, MODEL_FILE, Fitted, read_folder, read_text
from wardcast.model.spec import ModelSpec
from wardcast.model.version import ModelVersion

FOLDER = Path(__file__).parent


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str
    spec: ModelSpec
    fitted: Fitted | None
    shipped: bool

    def first_version(self) -> ModelVersion:
        return (
            self.fitted.version if self.fitted else ModelVersion.from_priors(Model(self.text, self.name, {}, self.spec))
        )


def names() -> list[str]:
    return sorted(path.parent.name for path in FOLDER.glob(f"*/{MODEL_FILE}"))


def find(model: str, *, with_parameters: bool = True) -> Source:
    """Read a shipped model by its name, a model file, or a folder written by `fit`."""
    shipped = model in names()
    path = FOLDER / model if shipped else Path(model)
    if not path.exists():
        raise WardcastError(
            f'"{model}" is not a shipped model, a model file or a fitted folder. {suggest(model, names())}'
        )
    if with_parameters and (path / MANIFEST).exists():
        fitted = read_folder(path)
        return Source(model, fitted.version.model.text, fitted.version.model.spec, fitted, shipped)
    file = path / MODEL_FILE if path.is_dir() else path
    text = read_text(file)
    return Source(str(file), text, parse_spec(text, str(file)), None, shipped)

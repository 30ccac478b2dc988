"""The site file: what is particular to one hospital's feeds. `docs/site-file.md` is its reference."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from wardcast import shipped
from wardcast.errors import WardcastError, suggest_choice
from wardcast.spec.loading import error_with_line_numbers, parse_yaml
from wardcast.spec.schema import Codes, ModelSpec, Name, StrictSection, Text, Texts
from wardcast.spec.validation import SpecError, SpecErrors
from wardcast.versions.fitted_folder import read_text

MODEL_LIST_PLACEHOLDER = "(model)"
"""In a site's list of locations or trips, it stands for the model's list."""


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone. Give an IANA name, such as Europe/London or UTC.') from None


def validate_text_encoding(name: str) -> str:
    try:
        "a".encode(name).decode(name)
    except (LookupError, ValueError):
        raise WardcastError(f'"{name}" is not a text encoding. Try cp1252 or utf-16.') from None
    return codecs.lookup(name).name


def _filled(entries: object) -> object:
    """A stub that is only partly filled in has keys with nothing after them."""
    return (
        {key: value for key, value in entries.items() if value is not None}
        if isinstance(entries, dict)
        else entries or {}
    )


_FILLED = BeforeValidator(_filled)


class PatientsSection(StrictSection):
    identifier: Texts = []
    prefix: Annotated[str, StringConstraints(pattern=r"^[\w:.-]{0,20}$")] = "mrn:"


class Site(StrictSection):
    time_zone: Annotated[str, AfterValidator(_zone)] | None = None
    dates: Literal["day_first", "month_first"] | None = None
    encoding: Annotated[str, AfterValidator(validate_text_encoding)] = "utf-8"
    processing_ids: Texts = ["P"]
    strict: Literal["R4", "R5"] | None = None
    harmless_modifiers: Texts = []
    patients: Annotated[PatientsSection, _FILLED] = PatientsSection()
    codes: Annotated[dict[Name, Codes], _FILLED] = {}
    units: Annotated[dict[Text, Text], _FILLED] = {}
    locations: Annotated[dict[Name, Texts], _FILLED] = {}
    trips: Annotated[dict[Name, Texts], _FILLED] = {}
    categories: Annotated[dict[Name, Annotated[dict[Text, Texts], _FILLED]], _FILLED] = {}

    def with_locations_of(self, spec: ModelSpec) -> "Site":
        """Return this site with the model's locations or trips in place of each `MODEL_LIST_PLACEHOLDER`."""
        lists = {"locations": dict(self.locations), "trips": dict(self.trips)}
        for key, places_by_stay in lists.items():
            for name, places in places_by_stay.items():
                if MODEL_LIST_PLACEHOLDER in places and name in spec.variables:
                    local_places = [place for place in places if place != MODEL_LIST_PLACEHOLDER]
                    places_by_stay[name] = local_places + getattr(spec.variables[name], key)
        return self.model_copy(update=lists)

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.time_zone) if self.time_zone else None


DEFAULT_SITE = Site()


def read_site(path: Path | None, *specs: ModelSpec) -> Site:
    if path is None:
        return DEFAULT_SITE
    site = parse_yaml(text := read_text(path), str(path), Site, "site file")
    if mistakes := [
        one for spec in specs for one in _mistakes(site, spec, {name for own in specs for name in own.variables})
    ]:
        raise error_with_line_numbers(text, str(path), mistakes)
    return site


def _mistakes(site: Site, spec: ModelSpec, running: set[str]) -> SpecErrors:
    bound: dict[object, str] = {}
    for key in ("codes", "locations", "trips", "categories"):
        for name, entries in getattr(site, key).items():
            if not (variable := spec.variables.get(name)):
                if name not in running and name not in _shipped_variables():  # one file may serve several models
                    yield SpecError(
                        (key, name), f'There is no variable "{name}". {suggest_choice(name, spec.variables)}'
                    )
            elif key == "locations" and not variable.is_stay:
                yield SpecError((key, name), "Locations go under a stay. List a category's under categories.")
            elif key == "trips" and not variable.is_stay:
                yield SpecError((key, name), "Trips go under the stay that lasts through them.")
            elif key == "categories":
                for category in entries.keys() - variable.categories.keys():
                    message = f'There is no category "{category}". {suggest_choice(category, variable.categories)}'
                    yield SpecError((key, name, category), message)
            elif key == "codes":
                for i, code in enumerate(entries):
                    own = variable.resource, variable.element, code.code.casefold(), code.category
                    if (other := bound.setdefault(own, name)) != name:
                        yield SpecError((key, name, i), f"{other} has this code too. Bind a code to one variable.")


def _shipped_variables() -> Iterator[str]:
    for model in shipped.list_model_names():
        yield from shipped.load_model_source(model, with_parameters=False).spec.variables

"""The types of value that the sections of a model file or a site file share. A duration is held in ms."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from wardcast.records.times import parse_duration


def as_list(value: object) -> list[Any]:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list) else [value]


def _bool_as_text(value: object) -> object:
    """Turn an unquoted `true` or `false` back into text."""
    return str(value).lower() if isinstance(value, bool) else value


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,62}$")]
Names = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(_bool_as_text), StringConstraints(min_length=1)]
Duration = Annotated[int, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
ProbabilityRow = list[Annotated[float, Field(ge=0)]]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Worse = Literal["high", "low", "both"]


class StrictSection(BaseModel):
    """The base of every section of a YAML file: it is immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # most sections are only ever read as part of a file, and need no validator of their own
    )

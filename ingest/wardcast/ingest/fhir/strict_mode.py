"""Strict mode: each resource must also pass `fhir.resources`' model of it."""

from importlib import import_module

from pydantic import ValidationError

from wardcast.errors import WardcastError

_PACKAGES = {"R4": "fhir.resources.R4B", "R5": "fhir.resources"}


def validate_resource(version: str, kind: str, content: bytes) -> None:
    """`content` is JSON, or XML that is known to declare no entities."""
    model = import_module(_PACKAGES[version]).get_fhir_model_class(kind)
    try:
        model.model_validate_xml(content) if content.lstrip().startswith(b"<") else model.model_validate_json(content)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, one['loc']))[:100]}: {one['msg'][:200]}" for one in error.errors()[:3])
        raise WardcastError(
            f"is not valid FHIR {version}, which the site file requires: {'; '.join(problems)}."
        ) from None
    except Exception as error:  # its validators raise many kinds on odd input
        raise WardcastError(f"is not valid FHIR {version}, which the site file requires: {error!r:.200}.") from None

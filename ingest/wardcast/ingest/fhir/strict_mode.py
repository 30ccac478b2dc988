"""Validates a whole resource with the `fhir.resources` library, for a site file that sets `strict`.

Otherwise Wardcast checks only the elements that it reads.
"""

from importlib import import_module

from pydantic import ValidationError

from wardcast.errors import WardcastError

_PACKAGE_BY_FHIR_VERSION = {"R4": "fhir.resources.R4B", "R5": "fhir.resources"}
_MAX_PROBLEMS_SHOWN = 3


def validate_resource(fhir_version: str, resource_type: str, content: bytes) -> None:
    """Raise `WardcastError` unless a resource is valid in `fhir_version`, which is "R4" or "R5".

    `content` is JSON, or XML that is already known to declare no entities. The caller puts the resource's name before
    the error's message.
    """
    model = import_module(_PACKAGE_BY_FHIR_VERSION[fhir_version]).get_fhir_model_class(resource_type)
    complaint = f"is not valid FHIR {fhir_version}, which the site file requires"
    try:
        if content.lstrip().startswith(b"<"):
            model.model_validate_xml(content)
        else:
            model.model_validate_json(content)
    except ValidationError as error:
        raise WardcastError(f"{complaint}: {_describe_problems(error)}.") from None
    except Exception as error:  # the library's validators raise many kinds of exception on odd input
        raise WardcastError(f"{complaint}: {error!r:.200}.") from None


def _describe_problems(error: ValidationError) -> str:
    descriptions = []
    for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]:
        path = ".".join(map(str, problem["loc"]))
        descriptions.append(f"{path[:100]}: {problem['msg'][:200]}")
    return "; ".join(descriptions)

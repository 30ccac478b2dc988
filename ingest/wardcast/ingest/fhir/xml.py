"""Converts FHIR XML to FHIR JSON, so that one reader serves both.

XML does not show which elements are lists, so the conversion is guided by the type annotations in `elements`. Anything
that is not declared there is dropped. Primitive values stay as text, which the JSON decoder then converts.
"""

import codecs
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from wardcast.errors import WardcastError
from wardcast.ingest.fhir import strict_mode
from wardcast.ingest.fhir.elements import (
    CLINICAL_RESOURCE_TYPES,
    Bundle,
    BundleEntry,
    CodedExtension,
    Extension,
    Narrative,
    Patient,
)

MAX_XML_TAGS = 4_000_000
MAX_XML_DEPTH = 100
_FHIR_NAMESPACE = "http://hl7.org/fhir"
_TAG_PREFIX = f"{{{_FHIR_NAMESPACE}}}"
"""How lxml writes the namespace before a tag's name."""
_XHTML_DIV = "{http://www.w3.org/1999/xhtml}div"


class _FieldShape(NamedTuple):
    """One way in which a field can appear in JSON."""

    is_list: bool
    value_type: Any  # a struct, a primitive type, or `Raw` for a whole resource


class _UnreadResource(Struct):
    """All that is kept of a resource whose type Wardcast does not read."""

    id: str | None = None


def convert_to_json(document: bytes, strict_version: str | None) -> tuple[bytes, dict[str, str]]:
    """Return the JSON for a FHIR XML document. Raise `WardcastError` if it is malformed, unsafe or too large.

    If `strict_version` is "R4" or "R5", also return what is wrong with the first resource of each type that is not
    valid in that release, by type, in the document's order.
    """
    root = _parse_safely(document)
    problems_by_type = _find_invalid_resources(root, strict_version) if strict_version else {}
    return msgspec.json.encode(_convert_resource(root, depth=0)), problems_by_type


def _parse_safely(document: bytes) -> Any:
    """Return the root element of a FHIR document, without resolving entities or fetching anything."""
    from lxml import etree  # slow to import, and most commands never need it

    if document.count(b"<") > MAX_XML_TAGS:
        raise WardcastError(f"This XML has over {MAX_XML_TAGS:,} tags, which is the limit. Split it.")
    parser = etree.XMLParser(
        encoding="utf-8" if document.startswith(codecs.BOM_UTF8) else None,
        resolve_entities=False,
        no_network=True,
        load_dtd=False,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(document.removeprefix(codecs.BOM_UTF8).lstrip(), parser)
    except (etree.LxmlError, ValueError) as error:
        if "depth" in str(error):
            raise WardcastError(f"This XML nests more than {MAX_XML_DEPTH} deep, which is the limit.") from None
        is_about_encoding = "ncoding" in str(error)  # the parser writes both "Encoding" and "encoding"
        advice = " For a file, name its encoding, such as --encoding cp1252." if is_about_encoding else ""
        raise WardcastError(f"This is not well-formed XML: {str(error)[:200]}.{advice}") from None
    if root.getroottree().docinfo.doctype:
        raise WardcastError("This XML has a DOCTYPE, which FHIR forbids. Its entities are never resolved. Remove it.")
    if not root.tag.startswith(_TAG_PREFIX):
        raise WardcastError(f'This XML is not FHIR. Its root needs xmlns="{_FHIR_NAMESPACE}".')
    return root


def _find_invalid_resources(root: Any, fhir_version: str) -> dict[str, str]:
    problems_by_type = {}
    tags = [_TAG_PREFIX + resource_type for resource_type in CLINICAL_RESOURCE_TYPES]
    for element in root.iter(*tags):
        resource_type = _tag_name(element)
        if resource_type in problems_by_type:
            continue
        try:
            strict_mode.validate_resource(fhir_version, resource_type, _serialise(element))
        except WardcastError as error:
            problems_by_type[resource_type] = f"The {resource_type} on line {element.sourceline} {error}"
    return problems_by_type


def _serialise(element: Any, encoding: str | None = None) -> Any:
    from lxml import etree

    return etree.tostring(element, encoding=encoding, with_tail=False)


def _tag_name(element: Any) -> str:
    return str(element.tag).removeprefix(_TAG_PREFIX)


def _convert_resource(element: Any, depth: int) -> dict[str, Any]:
    resource_type = _tag_name(element)
    struct = Bundle if resource_type == "Bundle" else CLINICAL_RESOURCE_TYPES.get(resource_type, _UnreadResource)
    return {"resourceType": resource_type} | _convert_element(element, struct, depth)


def _convert_element(element: Any, struct: type[Struct], depth: int) -> dict[str, Any]:
    """Return the JSON object for an element, with those of its children that `struct` declares."""
    if depth > MAX_XML_DEPTH:
        raise WardcastError(f"This XML nests more than {MAX_XML_DEPTH} deep, which is the limit.")
    converted: dict[str, Any] = {}
    if struct in (Extension, CodedExtension):
        converted["url"] = element.get("url", "")  # an attribute in XML, and not a child
    if struct is Narrative and (div := element.find(_XHTML_DIV)) is not None:
        converted["div"] = _serialise(div, encoding="unicode")
    for child in element:
        name = _tag_name(child)
        shapes = _field_shapes(struct).get(name)
        if not shapes:
            continue
        shape = shapes[0] if len(shapes) == 1 else _choose_shape(child, shapes)
        if shape.value_type is Raw:  # such as <contained>, whose one child is a resource
            value = _convert_resource(child[0], depth + 2) if len(child) else None
        elif issubclass(shape.value_type, Struct):
            value = _convert_element(child, shape.value_type, depth + 1)
        else:
            value = child.get("value")
        if value is None:
            continue
        if shape.is_list and isinstance(converted.setdefault(name, []), list):
            converted[name].append(value)
        else:
            converted[name] = value
    return converted


def _choose_shape(element: Any, shapes: list[_FieldShape]) -> _FieldShape:
    """Return a later shape if the element has a child that this shape declares, and otherwise the first."""
    child_names = set(map(_tag_name, element))
    for shape in shapes[1:]:
        if _field_shapes(shape.value_type).keys() & child_names:
            return shape
    return shapes[0]


@cache
def _field_shapes(struct: type[Struct]) -> dict[str, list[_FieldShape]]:
    """Return the shapes of each of a struct's fields, by its FHIR name. A field has two if FHIR's releases differ."""
    shapes = {field.encode_name: _shapes_of_annotation(field.type) for field in msgspec.structs.fields(struct)}
    if struct is Bundle:
        shapes["entry"] = [_FieldShape(is_list=True, value_type=BundleEntry)]  # declared `Raw`, but not a resource
    if struct is Patient:
        shapes["extension"] = [_FieldShape(is_list=True, value_type=CodedExtension)]
    return shapes


def _shapes_of_annotation(annotation: Any) -> list[_FieldShape]:
    """Return a shape for each alternative, except None, in an annotation such as `A | tuple[B, ...] | None`."""
    shapes = []
    for alternative in _alternatives(annotation):
        if get_origin(alternative) is tuple:
            member = get_args(alternative)[0]
            shapes.append(_FieldShape(is_list=True, value_type=_alternatives(member)[0]))
        elif alternative is not type(None):
            shapes.append(_FieldShape(is_list=False, value_type=alternative))
    return shapes


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union, or else the annotation alone."""
    if get_origin(annotation) is tuple:
        return (annotation,)
    return get_args(annotation) or (annotation,)

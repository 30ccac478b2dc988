"""FHIR XML to the JSON of the elements that are read."""

import codecs
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from lxml import etree
from msgspec import Raw, Struct

from wardcast.errors import WardcastError
from wardcast.ingest.fhir import strict_mode
from wardcast.ingest.fhir.elements import CLINICAL_RESOURCE_TYPES, Bundle, BundleEntry, Extension

MAX_XML_TAGS = 4_000_000
MAX_XML_DEPTH = 100
_FHIR = "{http://hl7.org/fhir}"


class _Form(NamedTuple):
    repeats: bool
    kind: Any


def convert_to_json(document: bytes, strict_version: str | None, checked: Collection[str]) -> bytes:
    """Under a `strict_version`, resources of the `checked` types must be valid."""
    if document.count(b"<") > MAX_XML_TAGS:
        raise WardcastError(f"This XML has over {MAX_XML_TAGS:,} tags, which is the limit. Split it.")
    encoding = "utf-8" if document.startswith(codecs.BOM_UTF8) else None
    parser = etree.XMLParser(
        encoding=encoding,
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
        cure = " For a file, name its encoding, such as --encoding cp1252." if "ncoding" in str(error) else ""
        raise WardcastError(f"This is not well-formed XML: {str(error)[:200]}.{cure}") from None
    if root.getroottree().docinfo.doctype:
        raise WardcastError("This XML has a DOCTYPE, which FHIR forbids. Its entities are never resolved. Remove it.")
    if not root.tag.startswith(_FHIR):
        raise WardcastError(f'This XML is not FHIR. Its root needs xmlns="{_FHIR[1:-1]}".')
    for element in root.iter(*(_FHIR + kind for kind in checked)) if strict_version else ():
        try:
            strict_mode.validate_resource(
                strict_version or "", _name(element), etree.tostring(element, with_tail=False)
            )
        except WardcastError as error:
            raise WardcastError(f"The {_name(element)} on line {element.sourceline} {error}") from None
    return msgspec.json.encode(_resource(root, 0))


def _name(element: Any) -> str:
    return str(element.tag).removeprefix(_FHIR)


def _resource(element: Any, depth: int) -> dict[str, Any]:
    name = _name(element)
    return {"resourceType": name} | _struct(
        element, Bundle if name == "Bundle" else CLINICAL_RESOURCE_TYPES.get(name, _Unread), depth
    )


class _Unread(Struct):
    id: str | None = None


@cache
def _forms(kind: type[Struct]) -> dict[str, list[_Form]]:
    """Return each element's forms. It has two where R4 and R5 differ."""
    forms = {}
    for field in msgspec.structs.fields(kind):
        options = (field.type,) if get_origin(field.type) is tuple else get_args(field.type) or (field.type,)
        forms[field.encode_name] = [
            _Form(True, (get_args(member := get_args(one)[0]) or (member,))[0])
            if get_origin(one) is tuple
            else _Form(False, one)
            for one in options
            if one is not type(None)
        ]
    return forms | ({"entry": [_Form(True, BundleEntry)]} if kind is Bundle else {})


def _struct(element: Any, kind: type[Struct], depth: int) -> dict[str, Any]:
    if depth > MAX_XML_DEPTH:
        raise WardcastError(f"This XML nests more than {MAX_XML_DEPTH} deep, which is the limit.")
    if kind is Extension:
        return {"url": element.get("url", "")}
    found: dict[str, Any] = {}
    for child in element:
        if not (forms := _forms(kind).get(name := _name(child))):
            continue
        form = next((one for one in forms[1:] if _forms(one.kind).keys() & map(_name, child)), forms[0])
        if form.kind is Raw:
            value = _resource(child[0], depth + 2) if len(child) else None
        else:
            value = _struct(child, form.kind, depth + 1) if issubclass(form.kind, Struct) else child.get("value")
        if value is not None and form.repeats and isinstance(found.setdefault(name, []), list):
            found[name].append(value)
        elif value is not None:
            found[name] = value
    return found

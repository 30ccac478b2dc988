"""Parses XML for the XMLBIF and XDSL readers. Entities are never resolved, since a file may come from anywhere."""

from typing import Any

from wardcast.errors import WardcastError


def parse_xml(content: bytes) -> Any:
    """Return a document's root as an lxml element, without comments or processing instructions."""
    from lxml import etree

    # A table is one text node, which may be larger than libxml2 allows by default. Its limits stay on for a
    # file that declares entities, which could expand without bound.
    lift_limits = b"<!ENTITY" not in content
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, huge_tree=lift_limits
    )
    try:
        return etree.fromstring(content, parser)
    except (etree.LxmlError, ValueError) as error:
        raise WardcastError(f"it is not well-formed XML: {str(error)[:200]}.") from None


def child_texts(element: Any, *tags: str) -> list[str]:
    """Return the text of each child that has one of these lower-case tags, in whatever case the file has it."""
    return [(child.text or "").strip() for child in element if str(child.tag).lower() in tags]


def child_words(element: Any, tag: str) -> list[str]:
    """Return the words in all the children that have this tag."""
    return " ".join(child_texts(element, tag)).split()

"""XML for the network formats. Entities are never resolved."""

from typing import Any

from wardcast.errors import WardcastError


def parse_xml(content: bytes) -> Any:
    from lxml import etree

    # A table is one text node, which may be larger than libxml2 allows by default.
    huge = b"<!ENTITY" not in content
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, huge_tree=huge
    )
    try:
        return etree.fromstring(content, parser)
    except (etree.LxmlError, ValueError) as error:
        raise WardcastError(f"it is not well-formed XML: {str(error)[:200]}.") from None


def child_texts(element: Any, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if str(child.tag).lower() in tags]


def child_words(element: Any, tag: str) -> list[str]:
    return " ".join(child_texts(element, tag)).split()

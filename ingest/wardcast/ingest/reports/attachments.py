"""Gets plain text out of attachments and HTML. Nothing is ever fetched.

Error messages start with a verb ("has an ..."), because the caller puts the report's name before them.
"""

import binascii
import codecs
import re
from collections.abc import Iterable, Sequence
from email.message import Message
from typing import NamedTuple

from wardcast.errors import WardcastError
from wardcast.ingest.fhir.elements import Attachment

MAX_MARKUP_LENGTH = 2_000_000
"""The most characters in one report's text attachments as they are sent, or in one piece of HTML."""

# Why a report's text is not read. Each is shown to the user, with a count.
BINARY_REASON = "a report whose attachment is not plain text or HTML, such as a PDF (the rest of it is read)"
LINKED_REASON = "a report whose attachment is only a link, which is never fetched (the rest of it is read)"
LANGUAGE_REASON = "a report whose attachment is not in English (the rest of it is read)"

_PLAIN_TYPES = ("text/plain", "text/markdown")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_OTHER_FORMAT_SIGNATURES = (b"%PDF", b"{\\rtf", b"PK\x03\x04")
_USUAL_CHARSET = re.compile(r"utf-?(8|16|32)(-?[lb]e)?|(us-)?ascii|iso-?8859-\d+|latin-?1|(windows-|cp)125\d")
_UNREAD_TAGS = frozenset(["head", "script", "style", "template", "del", "s", "strike"])
_LINE_BREAKS_BY_TAG = {
    **dict.fromkeys(["br", "div", "tr", "dt"], 1),
    **dict.fromkeys(["p", "pre", "li", "table", "section", "hr", "h1", "h2", "h3", "h4", "h5", "h6"], 2),
}
_SPACE = re.compile(r"\s+")


class ReportText(NamedTuple):
    """The parts of a report that could be read, such as its body and its conclusion, and why any other could not."""

    parts: Sequence[str] = ()
    unread_reason: str | None = None


def read_attachments(attachments: Iterable[Attachment]) -> ReportText:
    """Return the text of a report's attachments. They are one report in several formats, so one readable is enough."""
    parts = []
    unread_reason = None
    sent_length = 0
    for attachment in attachments:
        header = Message()
        header["content-type"] = (attachment.content_type or "text/plain")[:200]
        media_type = header.get_content_type()
        if not attachment.data:
            unread_reason = LINKED_REASON if attachment.url else unread_reason
        elif media_type not in (*_PLAIN_TYPES, *_HTML_TYPES):
            unread_reason = BINARY_REASON
        elif not (attachment.language or "en").casefold().startswith("en"):
            unread_reason = LANGUAGE_REASON
        else:
            sent_length += len(attachment.data)
            _check_length(sent_length)
            text = decode_text(_decode_base64(attachment.data), header.get_content_charset())
            if text is None:
                unread_reason = BINARY_REASON
            else:
                parts.append(html_to_text(text) if media_type in _HTML_TYPES else text)
    return ReportText(parts, None if any(map(str.strip, parts)) else unread_reason)


def _check_length(length: int) -> None:
    if length > MAX_MARKUP_LENGTH:
        raise WardcastError(f"has over {MAX_MARKUP_LENGTH:,} characters of attachments or HTML, which is the limit.")


def _decode_base64(data: str) -> bytes:
    try:
        return binascii.a2b_base64("".join(data.split()), strict_mode=True)
    except ValueError:
        raise WardcastError("has an attachment whose data is not base64. Encode it.") from None


def decode_text(content: bytes, charset: str | None = None) -> str | None:
    """Return the text in a file's bytes, or None if it is another kind of file. UTF-8 falls back on Windows-1252."""
    if content.lstrip().startswith(_OTHER_FORMAT_SIGNATURES):
        return None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    try:
        text = content.decode(charset if charset and _USUAL_CHARSET.fullmatch(charset) else "utf-8")
    except (UnicodeError, LookupError):
        text = content.decode("cp1252", "replace")
    return None if "\0" in text else text


class _TextCollector:
    """Receives the events of lxml's parser, and keeps the text that a browser would show and not strike out."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._pending_breaks = 0
        self._unread_depth = 0
        self._preformatted_depth = 0
        self._cells_in_row = 0

    def start(self, tag: str, attributes: object) -> None:
        self._cells_in_row = 0 if tag == "tr" else self._cells_in_row + (tag in ("td", "th"))
        if tag in ("td", "th") and self._cells_in_row == 2 and "".join(self._pieces[-4:]).rstrip()[-1:].isalpha():
            self._pieces.append(":")  # a row's first cell is the label of the rest
        self._cross_edge(tag, 1)
        if tag == "br":  # unlike the edges of blocks, these add up
            self._pieces.append("\n")
            self._pending_breaks = 0

    def end(self, tag: str) -> None:
        if tag != "br":
            self._cross_edge(tag, -1)

    def _cross_edge(self, tag: str, step: int) -> None:
        self._unread_depth += step * (tag in _UNREAD_TAGS)
        self._preformatted_depth += step * (tag == "pre")
        self._pending_breaks = max(self._pending_breaks, _LINE_BREAKS_BY_TAG.get(tag, 0))
        if tag in ("td", "th", "dd"):
            self._pieces.append(" ")

    def data(self, text: str) -> None:
        if self._unread_depth:
            return
        if text.strip():
            self._pieces.append("\n" * self._pending_breaks)
            self._pending_breaks = 0
        self._pieces.append(text if self._preformatted_depth else _SPACE.sub(" ", text))

    def close(self) -> str:
        return "".join(self._pieces).strip()


def html_to_text(html: str) -> str:
    r"""Return the text of some HTML, with a line break for each of its own.

    >>> html_to_text("<h2>Findings</h2><p>An <del>oval</del> ir<b>regular</b> mass &lt; 1 cm.<br/>No calcifications")
    'Findings\n\nAn  irregular mass < 1 cm.\nNo calcifications'
    """
    _check_length(len(html))
    if not html.strip():
        return ""
    from lxml import etree  # slow to import, and most commands never need it

    parser = etree.HTMLParser(target=_TextCollector(), encoding="utf-8", no_network=True)
    try:
        text: str = etree.fromstring(html.encode(errors="replace"), parser)
    except etree.LxmlError:
        raise WardcastError("has HTML that cannot be read. Send it as plain text.") from None
    return text

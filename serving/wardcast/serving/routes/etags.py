"""Conditional GET: spares a caller who polls for a list the body of one that has not changed."""

from hashlib import blake2b

import msgspec
from litestar import MediaType, Response

from wardcast.service.web.app_factory import AnyRequest


def respond_with_etag(request: AnyRequest, value: object) -> Response[bytes]:
    """Return `value` as JSON with an ETag, or an empty 304 if the request's If-None-Match has that tag."""
    content = msgspec.json.encode(value)
    etag = f'"{blake2b(content, digest_size=16).hexdigest()}"'
    if_none_match = request.headers.get("if-none-match", "")
    known_etags = {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}
    if etag in known_etags or "*" in known_etags:
        return Response(b"", status_code=304, headers={"ETag": etag})
    return Response(content, media_type=MediaType.JSON, headers={"ETag": etag})

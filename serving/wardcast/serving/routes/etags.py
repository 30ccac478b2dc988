"""Spares a caller who polls for a list the body of one that has not changed."""

from hashlib import blake2b

import msgspec
from litestar import MediaType, Response

from wardcast.service.web.app_factory import AnyRequest


def respond_with_etag(request: AnyRequest, value: object) -> Response[bytes]:
    """Answer 304, with no body, if the caller has this already."""
    content = msgspec.json.encode(value)
    tag = f'"{blake2b(content, digest_size=16).hexdigest()}"'
    theirs = {one.strip().removeprefix("W/") for one in request.headers.get("if-none-match", "").split(",")}
    if theirs & {tag, "*"}:
        return Response(b"", status_code=304, headers={"ETag": tag})
    return Response(content, media_type=MediaType.JSON, headers={"ETag": tag})

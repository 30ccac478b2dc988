"""The baselines for polling: Wardcast's HTTP server giving a fixed body, through a Litestar route or bare.

    python -m benchmarks.harness.constant_server route|bare BODY

It listens on a free port of the loopback, and prints its URL as `wardcast serve --json` does.
"""

import json
import sys

from litestar import Litestar, MediaType, get
from litestar.enums import ScopeType
from litestar.types import Receive, Scope, Send

from wardcast.service.settings import Settings
from wardcast.service.web import listening


def main(kind: str, body: bytes) -> None:
    """Answer every poll with `body`, until stopped."""
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]

    @get("/patients/{patient:str}/risk", media_type=MediaType.JSON)
    async def answer_in_route() -> bytes:
        return body

    async def answer_bare(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == ScopeType.HTTP:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body, "more_body": False})

    app = answer_bare if kind == "bare" else Litestar([answer_in_route], openapi_config=None, logging_config=None)
    settings = Settings()
    with listening.bind_socket("127.0.0.1", 0, "port") as listener:
        print(json.dumps({"url": listening.listener_url(listener, settings)}), flush=True)
        listening.run_server(app, listener, settings)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2].encode())

"""Who may talk to the server. A page of another site must not, though it runs in the user's own browser."""

import secrets
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

OWN_NAMES = ("127.0.0.1", "localhost", "::1")
PUBLIC = "/static/"  # the page's script and style, which tell nothing of the model


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        """Without a `token`, only this machine's own names are served. A name that was rebound to it is not one."""
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if fault := self._fault(HTTPConnection(scope)):
            await (PlainTextResponse(fault, 403) if scope["type"] == "http" else WebSocketClose())(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _fault(self, request: HTTPConnection) -> str | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            is_own = urlsplit(f"//{host}").hostname in OWN_NAMES and "@" not in host
        except ValueError:
            is_own = False
        if not (self.token or is_own):
            return "This server answers only to 127.0.0.1 and localhost."
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "This server answers only to its own page."
        given = request.query_params.get("token", "").encode(errors="replace")
        if (
            self.token
            and not request.scope["path"].startswith(PUBLIC)
            and not secrets.compare_digest(given, self.token.encode())
        ):
            return "Open the address that the server printed, with its token."
        return None

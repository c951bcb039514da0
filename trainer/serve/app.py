"""The page, and a socket for each visitor. One thread does the models' work, a step for each in turn."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError

from models.errors import ModelError
from trainer.errors import UserError
from trainer.serve.guard import PUBLIC, Guard
from trainer.serve.messages import MESSAGE
from trainer.serve.player import Player
from trainer.serve.shelf import Shelf

log = logging.getLogger(__name__)

PAGE = files("trainer.serve") / "page"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
FULL, IDLE, BROKEN = 4429, 4408, 4500  # closing codes, which the page knows


class Venue:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self.options, self.visitors = shelf, shelf.options, 0
        self.worker = ThreadPoolExecutor(1)
        self.warm = self.worker.submit(_answered, shelf.warm_up)

    async def visit(self, socket: WebSocket) -> None:
        await socket.accept()
        if self.visitors >= self.options.sessions:
            await socket.close(FULL)
            return
        self.visitors += 1
        try:
            with suppress(WebSocketDisconnect):
                code = await self._play(socket)
                with suppress(TimeoutError):  # a visitor who reads nothing is not waited for
                    await asyncio.wait_for(socket.close(code), 1)
        finally:
            self.visitors -= 1

    async def _play(self, socket: WebSocket) -> int:
        player, loop = Player(self.shelf), asyncio.get_running_loop()
        await socket.send_json({"type": "loading"})
        if failure := await asyncio.shield(asyncio.wrap_future(self.warm)):
            await socket.send_json(failure)
            return BROKEN
        answer = {"type": "about", **self.shelf.about()}
        while True:
            try:
                async with asyncio.timeout(60 * self.options.idle_minutes):
                    await socket.send_json(answer)
                    if (received := await socket.receive())["type"] == "websocket.disconnect":
                        raise WebSocketDisconnect
            except TimeoutError:
                return IDLE
            answer = await loop.run_in_executor(self.worker, _answered, _read_by, player, received.get("text") or "")


def _read_by(player: Player, text: str) -> dict[str, Any]:
    try:
        message = MESSAGE.validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, fault['loc'][1:])) or 'message'}: {fault['msg']}."[:300]) from error
    return player.answer(message)


def _answered(work: Callable[..., Any], *arguments: Any) -> Any:
    """A failure is an answer to one visitor, and no concern of the others."""
    try:
        return work(*arguments)
    except (UserError, ModelError) as error:
        return {"type": "error", "message": str(error)}
    except Exception as error:
        log.exception("A session failed.")
        return {"type": "error", "message": f"The model failed with {type(error).__name__}. The server's log has more."}


def application(shelf: Shelf, token: str | None) -> Guard:
    app = FastAPI(openapi_url=None)
    app.add_api_route("/", lambda: HTMLResponse((PAGE / "index.html").read_bytes(), headers=HEADERS))
    app.add_api_websocket_route("/play", Venue(shelf).visit)
    app.mount(PUBLIC.rstrip("/"), StaticFiles(directory=str(PAGE)))
    return Guard(app, token)

"""Serves the viewer on the loopback address, from a thread."""

import contextlib
import re
import secrets
import signal
import socket
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surgical_jax.errors import UserError

# Any port will do, since `ssh -L` may forward another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; media-src 'self' blob:; worker-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _is_from_elsewhere(scope: Scope, headers: Headers) -> bool:
    """Browsers say where a request comes from. A link from elsewhere may still open the page."""
    if scope["path"] == "/" and scope["method"] == "GET":
        return False
    own = f"http://{headers['host']}"
    site = headers.get("sec-fetch-site", "none")
    return headers.get("origin", own).lower() != own.lower() or site not in ("none", "same-origin")


class Guards:
    """Plain ASGI middleware, so that the routes behind it still notice a closed connection."""

    def __init__(self, app: ASGIApp, token: str, max_upload_mb: int) -> None:
        self._app, self._token, self._max_bytes = app, token.encode(), max_upload_mb * 2**20
        self._too_large = (
            f"The file is over the limit of {max_upload_mb:,} MB. Name it in the command "
            "instead, or raise --max_upload_mb."
        )

    def _refusal(self, scope: Scope, token: str) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        # This keeps out a web page that points its own name at this machine.
        if not _OWN_HOST.fullmatch(headers.get("host", "")):
            return 400, "The viewer answers only to 127.0.0.1 and localhost."
        # Any account on this machine can reach the port. A cookie would go to every port.
        if not secrets.compare_digest(token.encode(), self._token):
            return 403, "Open the address that the viewer printed when it last started."
        if _is_from_elsewhere(scope, headers):
            return 403, "Only the viewer's own page may do this."
        if int(headers.get("content-length", 0)) > self._max_bytes:
            return 413, self._too_large
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._max_bytes:  # A body in chunks states no length.
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        token, slash, path = scope["path"][1:].partition("/")
        scope = {**scope, "path": f"/{path}"}
        refusal = self._refusal(scope, token if slash else "")
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive_within_limit, send_with_headers)


LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(7860, 7960)


def _listener(port: int | None) -> socket.socket:
    for number in _USUAL_PORTS if port is None else [port]:
        try:
            return socket.create_server((LOOPBACK, number))
        except PermissionError as error:
            raise UserError(f"Port {number} is reserved. Name another with --port.") from error
        except OSError:
            continue
    raise UserError(f"Port {port or _USUAL_PORTS[0]} is in use. Name another with --port.")


@contextlib.contextmanager
def serving(app: ASGIApp, port: int | None, max_upload_mb: int) -> Iterator[str]:
    """Yields the address. With no `port` it takes the first free one from 7860, and with 0 any."""
    token = secrets.token_hex(16)
    config = uvicorn.Config(
        Guards(app, token, max_upload_mb),
        lifespan="on",
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,  # Addresses hold the names of patients' files.
        timeout_graceful_shutdown=1,  # A paused video keeps its request open.
    )
    server = uvicorn.Server(config)
    with _listener(port) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        thread = threading.Thread(target=server.run, args=([listener],), name="viewer-server")
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise RuntimeError("The viewer's server did not start.")
                time.sleep(0.01)
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def shown_in_browser(address: str) -> Iterator[None]:
    """Through a private file, since every account can read a browser's command line."""
    with tempfile.NamedTemporaryFile("w", prefix="surgical-viewer-", suffix=".html") as page:
        print(f'<meta http-equiv="refresh" content="0; url={address}">', file=page, flush=True)
        webbrowser.open(Path(page.name).as_uri())
        yield


def wait_for_stop() -> None:
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopped.set())
    stopped.wait()

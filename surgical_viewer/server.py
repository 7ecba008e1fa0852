"""Serves the viewer on the loopback address, from a thread."""

import contextlib
import signal
import socket
import threading
import time
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from surgical_jax.errors import UserError
from surgical_viewer.guards import Guards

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
    config = uvicorn.Config(
        Guards(app, max_upload_mb),
        lifespan="on",
        ws="none",
        proxy_headers=False,
        log_config=None,
        access_log=False,  # Addresses hold the names of patients' files.
        timeout_graceful_shutdown=1,  # A paused video keeps its request open.
    )
    server = uvicorn.Server(config)
    with _listener(port) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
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


def wait_for_stop() -> None:
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopped.set())
    stopped.wait()

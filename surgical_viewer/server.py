"""Runs Gradio so that nothing leaves this machine, and nothing stays behind."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError, import_extra

LOOPBACK = "127.0.0.1"
# The browser may fetch nothing from anywhere else, whatever Gradio's own page asks for.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


class _SameOriginOnly:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"content-security-policy", _POLICY)]
            await send(message)

        await self._app(scope, receive, send_with_policy)


@contextlib.contextmanager
def private_gradio() -> Iterator[None]:
    """Imports Gradio with none of the environment's settings, which could open it up.

    Uploads go to a folder that only this user can read, and that is deleted at the end.
    """
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="surgical-viewer-") as uploads:
        os.environ.update(GRADIO_ANALYTICS_ENABLED="False", GRADIO_TEMP_DIR=uploads)
        import_extra("gradio", "viewer")
        yield


@contextlib.contextmanager
def serving(app: Any, port: int | None, max_upload_mb: int) -> Iterator[str]:
    """Yields the address."""
    import gradio as gr
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    # Checking the host's name keeps out web pages that point their own name at this machine.
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"]),
        Middleware(_SameOriginOnly),
    ]
    try:
        _, address, _ = app.launch(
            server_name=LOOPBACK,
            server_port=port,
            share=False,
            quiet=True,
            prevent_thread_lock=True,
            max_file_size=f"{max_upload_mb}mb",
            app_kwargs={"middleware": guards},
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            pwa=False,
            mcp_server=False,
            theme=theme.set(block_info_text_color="*neutral_500"),
            css=Path(__file__).with_name("viewer.css").read_text(encoding="utf-8"),
        )
    except OSError as error:
        raise UserError(f"Port {port or 7860} is in use. Name another with --port.") from error
    try:
        yield address.rstrip("/")
    finally:
        app.close(verbose=False)


def wait_for_stop() -> None:
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stopped.set())
    stopped.wait()

"""The player alone on a bare page, served on a free loopback port and shown in Chromium."""

import contextlib
import shutil
import socket
import threading
from pathlib import Path

import uvicorn
from playwright.sync_api import sync_playwright
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

import surgical_viewer
from surgical_viewer.playback.routes import media_routes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_PAGE = """<!doctype html><link rel="icon" href="data:,"><video width="640"></video>
<script type="module">
import { Player } from "/static/player.js";
window.video = document.querySelector("video");
window.player = new Player(video);
window.errors = [];
player.addEventListener("error", (event) => errors.push(event.detail));
window.until = async (condition) => {
  while (!condition()) {
    await new Promise((resolve) => player.addEventListener("time", resolve, { once: true }));
  }
};
window.screenshot = () => {
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.toDataURL().split(",")[1];
};
</script>"""


def player_app(cases):
    """`cases` maps an id to its Case."""
    static = StaticFiles(directory=Path(surgical_viewer.__file__).parent / "static")
    media = Mount("/media", routes=media_routes(cases.__getitem__))
    page = Route("/", lambda request: HTMLResponse(_PAGE))
    return Starlette(routes=[page, media, Mount("/static", static)])


@contextlib.contextmanager
def served(app):
    """Yields the port."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def player_page(port):
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.goto(f"http://127.0.0.1:{port}")
        yield page

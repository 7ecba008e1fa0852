import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.colour_model import COLOURS, write_colour_video
from tests.support.viewer import PATIENCE_SECONDS, running_viewer
from tests.support.viewer_tab import Tab

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        # Without a GPU, Chromium would otherwise spend most of its time emulating one.
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    """a.mp4 is red until 20 s, green until 50 s and blue until 80 s. b.mp4 is blue, then red."""
    folder = tmp_path_factory.mktemp("videos")
    write_colour_video(folder / "a.mp4", ("red", 20), ("green", 30), ("blue", 30))
    write_colour_video(folder / "b.mp4", ("blue", 25), ("red", 15))
    return folder


@pytest.fixture
def serve(tmp_path, videos):
    """`serve(**options)` is a viewer of both videos that saves its labels, as a context manager."""

    def serve(sources=(videos,), **options):
        defaults = {"prompts": list(COLOURS), "labels": tmp_path / "labels"}
        return running_viewer(tmp_path, list(sources), **defaults | options)

    return serve


@pytest.fixture
def visit(browser):
    """`visit(viewer)` is a Tab, as a context manager.

    Closing it checks that it asked nothing of another origin, and that its console has no error
    but for the HTTP statuses in `refusals`. There, "net::" stands for a server that has stopped.
    """
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(1000 * PATIENCE_SECONDS)

    @contextlib.contextmanager
    def visit(viewer, refusals=()):
        with context.new_page() as page:
            asked, errors = [], []
            page.on("request", lambda request: asked.append(request.url))
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("console", lambda line: line.type == "error" and errors.append(line.text))
            page.goto(viewer.address)
            try:
                yield Tab(page)
            except Exception as failure:
                failure.add_note(f"The console's errors: {errors}")
                raise
            assert page.title() == "Surgical viewer"
            own = f"{viewer.address}/", f"blob:{viewer.address}/"
            assert [url for url in asked if not url.startswith(own)] == []
            assert [line for line in errors if not any(str(x) in line for x in refusals)] == []

    with context:
        yield visit

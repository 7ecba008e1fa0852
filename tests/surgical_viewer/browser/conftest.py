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
def context():
    if not CHROMIUM:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        # Without a GPU, Chromium would otherwise spend most of its time emulating one.
        flags = [*OFFLINE, "--disable-gpu"]
        context = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_context()
        context.set_default_timeout(1000 * PATIENCE_SECONDS)
        yield context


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


@pytest.fixture(scope="package")
def idle_pages():
    """Pages are used again, since opening one costs Chromium more than most tests do."""
    return []


@pytest.fixture
def visit(context, idle_pages):
    """`visit(viewer)` is a Tab, as a context manager.

    Leaving it checks that it asked nothing of another origin, and that its console has no error
    but for the HTTP statuses in `refusals`. There, "net::" stands for a server that has stopped.
    """

    @contextlib.contextmanager
    def visit(viewer, refusals=()):
        page, asked, errors = idle_pages.pop() if idle_pages else context.new_page(), [], []
        listeners = {
            "request": lambda request: asked.append(request.url),
            "pageerror": lambda error: errors.append(error.stack),
            "console": lambda line: line.type == "error" and errors.append(line.text),
        }
        for event, listener in listeners.items():
            page.on(event, listener)
        page.set_viewport_size({"width": 1366, "height": 768})
        page.emulate_media(color_scheme="light")
        page.mouse.move(0, 0)
        try:
            page.goto(viewer.address)
            expect(page.locator("#key-list")).not_to_be_empty()  # Its modules have run.
            yield Tab(page)
            assert page.title() == "Surgical viewer"
            own = f"{viewer.origin}/", f"blob:{viewer.origin}/"
            assert [url for url in asked if not url.startswith(own)] == []
            assert [line for line in errors if not any(str(x) in line for x in refusals)] == []
        except BaseException as failure:
            failure.add_note(f"The console's errors: {errors}")
            page.close()
            raise
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        page.goto("about:blank")
        page.unroute_all()
        idle_pages.append(page)

    return visit

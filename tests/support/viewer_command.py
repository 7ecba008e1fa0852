"""The real `surgical-viewer`, in a process of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from tests.support.runs import ROOT
from tests.support.viewer import Client


@contextlib.contextmanager
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@contextlib.contextmanager
def started(folder, *arguments):
    with taken_port() as port:
        (folder / "scratch").mkdir()
    settings = {"XDG_CACHE_HOME": folder, "TMPDIR": folder / "scratch", "PYTHONPATH": ROOT}
    settings["XDG_DATA_HOME"] = folder / "data"
    with subprocess.Popen(
        [sys.executable, "-m", "surgical_viewer", f"--port={port}", "--no_browser", *arguments],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Client(next(x for x in process.stderr if f"127.0.0.1:{port}" in x).split()[-1])
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate()[1]
    assert (process.returncode, "Traceback" in log) == (0, False), log
    assert not list((folder / "scratch").glob("surgical-viewer-*"))

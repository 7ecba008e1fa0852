"""Label Studio on loopback, with everything that would reach elsewhere switched off."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from tests.support.runs import ROOT

_TOKEN = "0123456789abcdef"
_SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true",
    "LOCAL_FILES_SERVING_ENABLED": "true",
}


def installed(environment, program):
    """A program of one of the environments that `make test-full` sets up."""
    path = Path(ROOT, ".venv", environment, "bin", program)
    if not path.exists():
        pytest.skip(f"`make .venv/{environment}` installs it.")
    return path


@contextlib.contextmanager
def label_studio(folder):
    """Yields a function that sends a request, with JSON if there is any, and returns the bytes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [installed("label-studio", "label-studio"), "start", "--no-browser"]
    command += ["--internal-host=127.0.0.1", f"--port={port}", f"--data-dir={folder}"]
    command += ["--username=test@example.org", "--password=only-a-test", f"--user-token={_TOKEN}"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **_SETTINGS}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, content=None):
        headers = {"Authorization": f"Token {_TOKEN}", "Content-Type": "application/json"}
        data = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
        with opener.open(request, timeout=300) as reply:
            return reply.read()

    folder.mkdir()
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.5)
            yield ask
        finally:
            server.terminate()

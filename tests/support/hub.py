"""The Hugging Face hub on loopback, over a folder, for the real client."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

COMMIT = "a" * 40


class _Request(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def find(self, target):
        found = re.fullmatch(r"(/api/models)?/(lab/[^/]+)(?:/(\w+)/\w+/?(.*))?", target)
        if not found or not (folder := self.server.root / found[2]).is_dir():
            return 404, b"{}", {"X-Error-Code": "RepoNotFound"}
        if found[3] == "tree":
            files = [
                {"type": "file", "path": p.name, "size": p.stat().st_size, "oid": COMMIT}
                for p in folder.iterdir()
            ]
            return 200, json.dumps(files).encode(), {}
        if found[1]:
            return 200, json.dumps({"id": found[2], "sha": COMMIT}).encode(), {}
        if not (folder / found[4]).is_file():
            return 404, b"{}", {"X-Error-Code": "EntryNotFound"}
        content = (folder / found[4]).read_bytes()
        return 200, content, {"ETag": hashlib.sha1(content).hexdigest()}

    def answer(self):
        target = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, target))
        status, content, headers = self.find(target)
        self.send_response(status)
        headers |= {"X-Repo-Commit": COMMIT, "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD = answer


@contextlib.contextmanager
def served(folder, monkeypatch):
    """Serves `folder/hub/lab/NAME` as lab/NAME, with an empty cache, to this process and others."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Request) as server:
        server.root, server.requests, server.cache = folder / "hub", [], folder / "hf" / "hub"
        server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HOME", str(server.cache.parent))
        monkeypatch.setenv("HF_HUB_CACHE", str(server.cache))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

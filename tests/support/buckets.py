"""Cloud Storage's JSON API on loopback, over a folder, for the real gcsfs and TensorStore.

The lease and TensorStore both depend on generation preconditions, which gcp-storage-emulator
ignores. This one honours them, and can make any request fail.
"""

import email
import functools
import json
import os
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec


class Emulator(ThreadingHTTPServer):
    """gs://BUCKET/NAME is the file `root/BUCKET/NAME`.

    `fault(method, target)` may return a status to answer with, in place of doing the request.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.address = f"127.0.0.1:{self.server_port}"
        self.root, self.fault = None, None
        self.one_at_a_time, self.resumable = threading.Lock(), {}


def _generation(path):
    return path.stat().st_mtime_ns // 1000 if path.is_file() else 0


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.one_at_a_time:
            status = self.server.fault and self.server.fault(self.command, unquote(self.path))
            status, content, headers = (status, None, {}) if status else self.do(url.path, body)
        if status >= 400:
            content = {"error": {"code": status, "message": self.responses[status][0]}}
        if isinstance(content, dict):
            content = json.dumps(content).encode()
            headers |= {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content or b"")}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content or b"")

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def do(self, target, body):
        found = re.fullmatch(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)", target)
        if not found or not (self.server.root / found[1]).is_dir():
            return 404, None, {}
        self.bucket, name = self.server.root / found[1], unquote(found[3])
        if not found[2]:
            return 200, {"kind": "storage#bucket", "name": found[1]}, {}
        if self.command in ("POST", "PUT"):
            return self.upload(body)
        if not name:
            return 200, self.listing(), {}
        path = self.bucket / name
        if not path.is_file():
            return 404, None, {}
        if status := self.failed_precondition(path):
            return status, None, {}
        if self.command == "DELETE":
            path.unlink()
            while (path := path.parent) != self.bucket and not any(path.iterdir()):
                path.rmdir()
            return 204, None, {}
        return self.media(path) if self.query.get("alt") == "media" else (200, self.about(path), {})

    def failed_precondition(self, path):
        now = str(_generation(path))
        if self.query.get("ifGenerationMatch", now) != now:
            return 412
        return 304 if self.query.get("ifGenerationNotMatch") == now else None

    def about(self, path):
        return {
            "kind": "storage#object",
            "bucket": self.bucket.name,
            "name": str(path.relative_to(self.bucket)),
            "size": str(path.stat().st_size),
            "generation": str(_generation(path)),
            "metageneration": "1",
        }

    def listing(self):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        for path in sorted(filter(os.path.isfile, self.bucket.rglob("*")), key=str):
            name = str(path.relative_to(self.bucket))
            if name.startswith(prefix):
                first, deeper, _ = name.removeprefix(prefix).partition("/")
                if deeper and self.query.get("delimiter"):
                    folders.add(f"{prefix}{first}/")
                else:
                    items.append(self.about(path))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def media(self, path):
        content, headers = path.read_bytes(), {"x-goog-generation": _generation(path)}
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        first, last = wanted.groups()
        part = (
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        )
        start, stop, _ = part.indices(len(content))
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return 206, content[part], headers

    def upload(self, body):
        name = self.query.get("name")
        if session := self.query.get("upload_id"):
            name, received = self.server.resumable[session]
            received += body
            if self.headers["Content-Range"].rpartition("/")[2] != str(len(received)):
                return 308, None, {"Range": f"bytes=0-{len(received) - 1}"}
            body = self.server.resumable.pop(session)[1]
        elif self.query["uploadType"] == "resumable":
            session = uuid.uuid4().hex
            self.server.resumable[session] = name or json.loads(body)["name"], bytearray()
            where = f"http://{self.server.address}{self.path}&upload_id={session}"
            return 200, None, {"Location": where}
        elif self.query["uploadType"] == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            about, media = email.message_from_bytes(head + body).get_payload()
            name, body = json.loads(about.get_payload())["name"], media.get_payload(decode=True)
        path = self.bucket / name
        if status := self.failed_precondition(path):
            return status, None, {}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.server.root / "upload"
        draft.write_bytes(body)
        os.utime(draft, ns=(time.time_ns(),) * 2)  # The file system's own clock is too coarse.
        draft.replace(path)
        return 200, self.about(path), {}


@functools.cache
def _running():
    """One for each process, because TensorStore reads the address only once."""
    emulator = Emulator()
    threading.Thread(target=emulator.serve_forever, daemon=True).start()
    fsspec.config.conf.setdefault("gcs", {})["token"] = "anon"
    os.environ.update(
        STORAGE_EMULATOR_HOST=f"http://{emulator.address}",
        TENSORSTORE_GCS_HTTP_URL=f"http://{emulator.address}",
        FSSPEC_GCS_TOKEN="anon",
        GCSFS_NO_TELEMETRY="1",
        # With these, no client looks for credentials or asks a cloud metadata server.
        GOOGLE_AUTH_TOKEN_FOR_TESTING="anonymous",
        GOOGLE_APPLICATION_CREDENTIALS="/no/credentials/in/tests",
        GCE_METADATA_HOST=emulator.address,
        GCE_METADATA_ROOT=emulator.address,
    )
    return emulator


def install(root):
    """Points this process and its children at the emulator, with an empty gs://bucket."""
    emulator = _running()
    (root / "bucket").mkdir()
    emulator.root, emulator.fault = root, None
    return emulator

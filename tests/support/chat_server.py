"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import contextlib
import dataclasses
import http.server
import json
import threading
import time


@dataclasses.dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)


def completion(content, finish="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    return Reply({"choices": [{"index": 0, "finish_reason": finish, "message": message}]})


def failure(status, code="", message="Something went wrong.", headers=(), **fields):
    return Reply({"error": {"code": code, "message": message, **fields}}, status, dict(headers))


def caption_of(narration):
    return f"In this clip: {narration}"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        narration = json.loads(request["messages"][-1]["content"])["narration"]
        with server.lock:
            server.requests.append(
                {**request, "key": self.headers["Authorization"], "headers": dict(self.headers)}
            )
            server.narrations.append(narration)
            server.times.append(time.monotonic())
            number = len(server.requests)
        reply = server.script(number, narration) or completion(caption_of(narration))
        page = isinstance(reply.body, str)
        data = (reply.body if page else json.dumps(reply.body)).encode()
        headers = {"Content-Type": "text/html" if page else "application/json", **reply.headers}
        with contextlib.suppress(OSError):  # The client may have given up.
            self.send_response(reply.status)
            for name, value in {**headers, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def chat_server(script=lambda number, narration: None):
    """`script` gets each request's number, from 1, and returns a Reply, or None for a caption.

    It may wait on `server.closing` to leave a request hanging.
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.lock, server.closing = script, threading.Lock(), threading.Event()
        server.requests, server.narrations, server.times = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()

"""As much of a Weights & Biases server as the real client needs for a run, on loopback."""

import contextlib
import dataclasses
import gzip
import http.server
import json
import threading


@dataclasses.dataclass
class StoredRun:
    settings: dict = dataclasses.field(default_factory=dict)  # Its name, config and so on.
    files: dict = dataclasses.field(default_factory=dict)  # Lines by their number, in each file.
    exit_codes: list = dataclasses.field(default_factory=list)

    def lines(self, name):
        return [text for _, text in sorted(self.files.get(f"wandb-{name}", {}).items())]

    @property
    def history(self):
        return [json.loads(text) for text in self.lines("history.jsonl")]

    @property
    def summary(self):
        return json.loads(["{}", *self.lines("summary.json")][-1])

    @property
    def config(self):
        return {key: x["value"] for key, x in json.loads(self.settings["config"]).items()}


class _Request(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def describe(self, name):
        run, entity = self.server.runs[name], {"id": "e", "name": "lab"}
        history = run.lines("history.jsonl")
        return {
            "id": name,
            "name": name,
            "displayName": run.settings.get("displayName"),
            "project": {"id": "p", "name": run.settings.get("project"), "entity": entity},
            "config": run.settings.get("config"),
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": len(run.lines("events.jsonl")),
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
        }

    def graphql(self, query, variables):
        name = variables.get("name") or variables.get("id")
        if "upsertBucket" in query:
            given = {key: value for key, value in variables.items() if value is not None}
            self.server.runs.setdefault(name, StoredRun()).settings.update(given)
            return {"upsertBucket": {"bucket": self.describe(name)}}
        if "RunResumeStatus" in query:
            return {"model": {"bucket": self.describe(name) if name in self.server.runs else None}}
        if "createRunFiles" in query:
            files = [{"name": x, "uploadUrl": f"{self.server.url}/{x}"} for x in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        return {}

    def stream(self, run, sent):
        for name, chunk in sent.get("files", {}).items():
            run.files.setdefault(name, {}).update(enumerate(chunk["content"], chunk["offset"]))
        if sent.get("complete"):
            run.exit_codes.append(sent["exitcode"])
        return {}

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.received.append(f"{self.path} {body.decode(errors='replace')}")
        sent, reply = json.loads(body) if self.command == "POST" else None, {}
        if self.path == "/graphql":
            reply = {"data": self.graphql(sent["query"], sent.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            reply = self.stream(self.server.runs[self.path.split("/")[-2]], sent)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_PUT = do_POST


@contextlib.contextmanager
def wandb_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Request) as server:
        server.runs, server.received = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

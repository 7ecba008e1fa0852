"""The viewer on loopback, in a thread, with models that a test can hold and release."""

import contextlib
import http.client
import json
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from pitvqa_jax.inference.processing import Answer
from surgical_jax.errors import UserError
from surgical_viewer.app import build_app
from surgical_viewer.server import LOOPBACK, serving
from surgical_viewer.session import Session, named_cases
from tests.support.colour_model import COLOURS, ColourModel
from vidlpro_jax.phases.model import PhaseModel
from vidlpro_jax.prompts import load_prompts

# Only a test that has already failed waits this long.
PATIENCE_SECONDS = 300


class Gate:
    """Open until it is held. `passed` counts the calls that have gone through."""

    def __init__(self):
        self._changed, self._allowed = threading.Condition(), float("inf")
        self.passed = self.blocked = 0

    def hold(self, after=0):
        """Lets `after` more calls through, and blocks the rest."""
        with self._changed:
            self._allowed = self.passed + after
            self._changed.notify_all()

    def release(self):
        self.hold(float("inf"))

    def wait_until_blocked(self, count=1):
        with self._changed:
            assert self._changed.wait_for(
                lambda: self.blocked >= count and self.passed >= self._allowed, PATIENCE_SECONDS
            )

    def __call__(self):
        with self._changed:
            self.blocked += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.passed < self._allowed)
            self.blocked -= 1
            self.passed += 1


class SlowColourModel(ColourModel):
    """Each clip passes the gate `videos`, and each call with texts the gate `texts`."""

    def __init__(self, *arguments, **preprocessing):
        super().__init__(*arguments, **preprocessing)
        self.videos, self.texts = Gate(), Gate()

    def embed_videos(self, clips):
        return super().embed_videos(self.videos() or clip for clip in clips)

    def embed_texts(self, texts):
        self.texts()
        if any(len(text) > 500 for text in texts):
            raise UserError("The text is over the model's limit. Shorten it.")
        return super().embed_texts(texts)


class FakePitVqa:
    """Answers with the frame's main colour, and keeps the `frames` that it was asked about."""

    synthetic, calibrated, clip_seconds = False, True, None
    referral = "It refers an answer whose entropy is over 0.5."
    known_questions = ("Which colour is this?", "Is it safe?")

    def __init__(self):
        self.gate, self.frames = Gate(), []

    def ask(self, frame, question):
        if not 0 < len(question.strip()) < 500:
            raise UserError("The question is empty or too long.")
        self.frames.append(frame)
        self.gate()
        reasons = {"Which colour is this?": None, "Is it safe?": "uncertain"}
        read_as = question.replace("What", "Which")
        reason = reasons.get(read_as, "unfamiliar_question")
        entropy = 0.9 if reason == "uncertain" else 0.1
        colour = COLOURS[np.reshape(getattr(frame, "frames", frame), (-1, 3)).mean(0).argmax()]
        doubts = entropy, entropy, bool(reason), True, reason, 1 - entropy
        return [Answer(question, colour, *doubts, read_as if read_as in reasons else None)]


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def eventually(look):
    """The first true value of `look()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Client:
    """`get`, `put`, `post` and `delete` give the JSON of a request that must succeed."""

    def __init__(self, address):
        self.address, (self.origin, _, self.token) = address, address[:-1].rpartition("/")
        self.port = int(self.origin.rpartition(":")[2])

    def request(self, method, path, body=None, **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, f"/{self.token}{path}", body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def _json(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status == 200, reply.body
        return reply.json()

    def get(self, path):
        return self._json("GET", path)

    def put(self, path, body):
        return self._json("PUT", path, body)

    def post(self, path, body=None):
        return self._json("POST", path, body)

    def delete(self, path):
        return self._json("DELETE", path)

    def row(self, name):
        [row] = (row for row in self.get("/api/state")["cases"] if row["name"] == name)
        return row

    def url(self, name):
        return f"/api/cases/{self.row(name)['id']}"

    def case(self, name):
        return self.get(self.url(name))

    def settled(self, name, state="read"):
        eventually(lambda: self.row(name)["state"] == state)
        return self.case(name)

    def read(self, name):
        self.post(f"{self.url(name)}/read")
        return self.settled(name)

    def correct(self, name, spans, reviewed=False, revision=None):
        """Sends (start, end, label) triples, and gives the Reply."""
        segments = spans and [dict(zip(("start", "end", "label"), s, strict=True)) for s in spans]
        revision = revision or self.row(name)["revision"]
        body = {"revision": revision, "segments": segments, "reviewed": reviewed}
        return self.request("PUT", f"{self.url(name)}/corrections", body)

    def upload(self, path, name=None):
        return self.request(
            "POST", f"/api/uploads?name={quote(name or path.name)}", path.read_bytes()
        )


@contextlib.contextmanager
def running_viewer(
    folder,
    videos=(),
    *,
    vidlpro=None,
    pitvqa=None,
    prompts=COLOURS,
    cases="files",
    max_upload_mb=2,
    port=0,
    backbone=None,
    **session,
):
    """Its cache is `folder`/cache. `session` are further fields of a Session, such as `labels`."""
    fitted = vidlpro if isinstance(vidlpro, PhaseModel) else None
    session = Session(
        named_cases(videos, cases),
        None if fitted else vidlpro,
        pitvqa,
        load_prompts(prompts),
        fitted,
        backbone=backbone and str(backbone),
        cache=Path(folder) / "cache",
        **{"labels": Path(folder) / "labels"} | session,
    )
    with serving(build_app(session, max_upload_mb), port, max_upload_mb) as address:
        try:
            yield Client(address)
        finally:
            for model in filter(None, (vidlpro, pitvqa)):
                for gate in vars(model).values():
                    if isinstance(gate, Gate):
                        gate.release()

"""Captions from an OpenAI-compatible server, each paid for once."""

import contextlib
import dataclasses
import email.utils
import json
import logging
import math
import os
import random
import threading
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from input_pipeline.curation.captions.replies import NoCaptionError, caption_in, spent_on_reasoning
from input_pipeline.curation.settings import Captioning
from surgical_jax.errors import UserError, import_extra
from surgical_jax.jobs.workers import in_order
from surgical_jax.storage.cache import Cache, digest

_OPENAI_URL = "https://api.openai.com/v1"


def server_url(settings: Captioning) -> str:
    return settings.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL


def server_name(settings: Captioning) -> str:
    """Scheme, host and port: the rest of an address can hold a password."""
    try:
        parts = urllib.parse.urlsplit(server_url(settings))
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UserError("--base_url must be a web address, such as http://127.0.0.1:8000/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _is_openai(settings: Captioning) -> bool:
    parts = urllib.parse.urlsplit(server_name(settings))
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def _key_variable(settings: Captioning) -> str:
    """OPENAI_API_KEY is often set for other programs, and no other server may see it."""
    return "OPENAI_API_KEY" if _is_openai(settings) else "CAPTION_API_KEY"


def api_key(settings: Captioning) -> str:
    """This server's key from the environment, or a placeholder for a server of one's own."""
    import_extra("openai", "curation")
    key = os.environ.get(_key_variable(settings), "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(
            f"{_key_variable(settings)} holds characters that no key has. Copy the key again."
        )
    if not key and _is_openai(settings):
        raise UserError("Set OPENAI_API_KEY, or name your own server with --base_url.")
    return key or "no-key-was-set"


def asked_wait(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks a client to wait; 0 if its headers are absent or junk.

    OpenAI and Azure send retry-after-ms. The standard Retry-After is seconds or a date.
    """
    with contextlib.suppress(ValueError):
        if (milliseconds := float(headers.get("retry-after-ms", ""))) > 0:
            return milliseconds / 1000
    text = headers.get("retry-after", "")
    try:
        seconds = float(text)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(text).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0
    return seconds if seconds > 0 else 0


_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 30, 600
_FAILURES_OF_A_DEAD_SERVER = 10
_USELESS_REPLIES_IN_A_ROW = 10
_CHARACTERS_PER_TOKEN = 4
_KEPT = "All finished work is kept: run the same command again to go on."

log = logging.getLogger(__name__)


def messages(narration: str, settings: Captioning) -> list[dict[str, str]]:
    """The narration is a JSON string in its own message, so it cannot pose as the instruction."""
    return [
        {"role": "system", "content": settings.instruction},
        {"role": "user", "content": json.dumps({"narration": narration}, ensure_ascii=False)},
    ]


def request_key(narration: str, settings: Captioning) -> str:
    # The address is left out, because a cluster gives the same model a new one in every job.
    return digest(settings.caption_model, messages(narration, settings))


def caption_and_model(narration: str, settings: Captioning, cache: Cache) -> tuple[str, str] | None:
    """The cached caption, and which of the accepted models wrote it."""
    for model in settings.accepted_models:
        key = request_key(narration, dataclasses.replace(settings, caption_model=model))
        if (caption := cache.get("captions", key)) is not None:
            return caption, model
    return None


def stored_caption(narration: str, settings: Captioning, cache: Cache) -> str | None:
    found = caption_and_model(narration, settings, cache)
    return found[0] if found else None


def unanswered(narrations: Iterable[str], settings: Captioning, cache: Cache) -> Iterator[str]:
    """Each narration that has no caption yet, once."""
    seen = set()
    for narration in narrations:
        key = request_key(narration, settings)
        if key not in seen and stored_caption(narration, settings, cache) is None:
            seen.add(key)
            yield narration


@dataclasses.dataclass(frozen=True)
class Estimate:
    server: str
    model: str
    requests: int
    input_tokens: int
    max_output_tokens: int


def estimate(narrations: Iterable[str], settings: Captioning) -> Estimate:
    """What captioning these would send. Tokens are estimated, as each model counts its own way."""
    requests = tokens = 0
    for narration in narrations:
        size = sum(len(message["content"].encode()) for message in messages(narration, settings))
        requests, tokens = requests + 1, tokens + math.ceil(size / _CHARACTERS_PER_TOKEN)
    most = requests * (settings.max_tokens + settings.reasoning_tokens)
    return Estimate(server_name(settings), settings.caption_model, requests, tokens, most)


class _TransientError(NoCaptionError):
    """A failure that may pass by itself, so the request is sent again after a wait."""


class _Session:
    """What the threads of one run share: the client, a pause and a reason to stop."""

    def __init__(self, settings: Captioning, cache: Cache) -> None:
        self._openai = import_extra("openai", "curation")
        self._settings, self._cache = settings, cache
        self._server, self._variable = server_name(settings), _key_variable(settings)
        # The client's own retries would repeat a quota error and could not be interrupted.
        self.client = self._openai.OpenAI(
            api_key=api_key(settings),
            base_url=server_url(settings),
            timeout=settings.timeout,
            max_retries=0,
        )
        if not _is_openai(settings):  # The client reads these from the environment by itself.
            self.client.organization = self.client.project = None
        self.stopped = threading.Event()
        # Both are learnt from the server's replies, since a model's name does not tell.
        self._takes_classic_options, self._reasons = True, bool(settings.reasoning_effort)
        self._useless_in_a_row = 0
        self._lock = threading.Lock()
        self._paused_until = 0.0
        self._failures_in_a_row = 0

    def caption(self, narration: str) -> tuple[str, NoCaptionError | None]:
        """Stores the caption the moment that it arrives. Returns the key and any failure."""
        key = request_key(narration, self._settings)
        try:
            self._cache.put("captions", key, self._ask_patiently(narration))
        except NoCaptionError as failure:
            if not isinstance(failure, _TransientError):
                self._count_useless(key, failure)
            return key, NoCaptionError(*failure.args)  # A copy holds no traceback in memory.
        except BaseException:
            self.stopped.set()
            raise
        self._useless_in_a_row = 0
        return key, None

    def _count_useless(self, key: str, failure: NoCaptionError) -> None:
        """Stops the spending once the fault seems to lie with the model and not with a clip."""
        earlier = _useless_replies(key, self._cache)
        self._cache.put("useless", key, earlier + 1)
        with self._lock:
            self._useless_in_a_row += 1
            if self._useless_in_a_row < _USELESS_REPLIES_IN_A_ROW or self.stopped.is_set():
                return
            self.stopped.set()
        cause = ": ".join(filter(None, failure.args))
        message = (
            f"{self._settings.caption_model!r} at {self._server} gave {_USELESS_REPLIES_IN_A_ROW} "
            f"useless replies in a row (the last: {cause}), so no more are asked for."
        )
        if not earlier:
            raise UserError(f"{message} Put that right, or name another --caption_model. {_KEPT}")
        # These clips come last, and may always be refused. They must not block the records.
        log.warning("%s Those clips had failed before, and are left out.", message)

    def _ask_patiently(self, narration: str) -> str:
        wait = 0.0
        for attempt in range(self._settings.retries + 1):
            self.stopped.wait(wait)
            while (pause := self._paused_until - time.monotonic()) > 0:
                if self.stopped.wait(pause):
                    break
            if self.stopped.is_set():
                raise _TransientError("not sent")
            try:
                reply = self._ask(narration)
            except _TransientError as error:
                failure = error
                wait = min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * random.uniform(0.75, 1)
            else:
                self._failures_in_a_row = 0
                return caption_in(reply)
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= _FAILURES_OF_A_DEAD_SERVER:
            raise UserError(
                f"{self._server} failed {self._failures_in_a_row} clips in a row "
                f"({failure.args[0]}: {failure.detail}). {_KEPT}"
            )
        raise failure

    def _options(self) -> dict[str, Any]:
        settings = self._settings
        limit = settings.max_tokens + self._reasons * settings.reasoning_tokens
        effort = (
            {"reasoning_effort": settings.reasoning_effort} if settings.reasoning_effort else {}
        )
        if self._takes_classic_options:
            return {"temperature": 0, "max_tokens": limit, **effort}
        return {"max_completion_tokens": limit, **effort}

    def _ask(self, narration: str) -> Any:
        had_room, options = self._reasons, self._options()
        try:
            response = self.client.chat.completions.with_raw_response.create(
                model=self._settings.caption_model,
                messages=messages(narration, self._settings),
                **options,
            ).http_response
        except self._openai.APITimeoutError:
            raise _TransientError("timed out", "raise --timeout") from None
        except self._openai.APIConnectionError:
            raise _TransientError("no connection", f"check that {self._server} is up") from None
        except self._openai.APIStatusError as error:
            if error.param in ("temperature", "max_tokens") and "max_tokens" in options:
                # OpenAI's reasoning models take no temperature, and name the limit differently.
                self._takes_classic_options = False
                return self._ask(narration)
            raise self._failure(error.status_code, error.body, error.response.headers) from None
        try:
            reply = response.json()
        except ValueError:
            raise NoCaptionError("malformed reply", "not JSON: check --base_url") from None
        if isinstance(reply, dict) and reply.get("error"):
            raise self._failure(response.status_code, reply["error"], response.headers)
        if spent_on_reasoning(reply) and self._settings.reasoning_tokens and not had_room:
            # Room is not given from the start: a server refuses a limit beyond its model's context.
            self._reasons = True
            return self._ask(narration)
        return reply

    def _failure(self, status: int, body: Any, headers: Mapping[str, str]) -> Exception:
        fields = body if isinstance(body, dict) else {"message": body}
        codes = {str(fields.get("code")), str(fields.get("type")), str(status)}
        said = str(fields.get("message") or fields.get("detail") or "")
        detail = f"HTTP {status} {' '.join(said.replace(self.client.api_key, '***').split())[:200]}"
        if codes & {"401", "invalid_api_key"}:
            # These replies quote parts of the key, so they are not shown.
            return UserError(f"{self._server} refused the key. Check {self._variable}. {_KEPT}")
        if codes & {"402", "insufficient_quota", "billing_hard_limit_reached"}:
            return UserError(f"The quota at {self._server} is used up. Add credit. {_KEPT}")
        if codes & {"404", "405", "410", "model_not_found", "model_decommissioned"}:
            model = self._settings.caption_model
            return UserError(
                f"{self._server} does not serve {model!r} to you ({detail}). "
                "Check --caption_model, and --base_url, which usually ends in /v1. With another "
                f"model, --reuse_captions {model} keeps this one's captions. {_KEPT}"
            )
        if status == 403 and "content_filter" not in codes:
            code = str(fields.get("code") or "HTTP 403").replace(self.client.api_key, "***")[:60]
            return UserError(
                f"{self._server} refused access ({code}). Check what {self._variable} is allowed "
                f"to use, and from where. {_KEPT}"
            )
        if fields.get("param") == "reasoning_effort":
            return UserError(f"{self._server} refused --reasoning_effort ({detail}). {_KEPT}")
        if "content_filter" in codes:
            return NoCaptionError("filtered", detail)
        if status not in (408, 409, 429) and status < 500:
            return NoCaptionError("server error", detail)
        if (wait := asked_wait(headers)) > _LONGEST_ASKED_WAIT:
            return UserError(f"{self._server} asks for a pause of {wait / 60:.0f} min. {_KEPT}")
        if wait >= 10:
            log.info("%s asks for a pause of %.0f s.", self._server, wait)
        self._paused_until = max(self._paused_until, time.monotonic() + wait)
        return _TransientError("rate limit" if status == 429 else "server error", detail)


def _useless_replies(key: str, cache: Cache) -> int:
    return cache.get("useless", key) or 0


def _untried_first(narrations: Iterable[str], settings: Captioning, cache: Cache) -> Iterator[str]:
    tried = []
    for narration in narrations:
        if count := _useless_replies(request_key(narration, settings), cache):
            tried.append((count, narration))
        else:
            yield narration
    yield from (narration for _, narration in sorted(tried, key=lambda entry: entry[0]))


def request_captions(
    narrations: Iterable[str], settings: Captioning, cache: Cache
) -> Iterator[tuple[str, NoCaptionError | None]]:
    """Asks for each caption and stores it. Yields each request's key and its failure, if any."""
    session = _Session(settings, cache)
    with session.client, ThreadPoolExecutor(settings.concurrency) as pool:
        try:
            yield from in_order(
                lambda narration: pool.submit(session.caption, narration),
                _untried_first(narrations, settings, cache),
                lambda: 32 * settings.concurrency,
            )
        finally:
            session.stopped.set()

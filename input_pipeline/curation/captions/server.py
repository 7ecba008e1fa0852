"""The captioning server: its address, its key, and how long it asks a client to wait."""

import contextlib
import email.utils
import os
import time
import urllib.parse
from collections.abc import Mapping

from input_pipeline.curation.settings import Captioning
from surgical_jax.errors import UserError, import_extra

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


def api_key(settings: Captioning) -> str:
    """The key from the environment, or a placeholder for a server of one's own."""
    import_extra("openai", "curation")
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError("OPENAI_API_KEY holds characters that no key has. Copy the key again.")
    if not key and _OPENAI_URL.startswith(server_name(settings) + "/"):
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

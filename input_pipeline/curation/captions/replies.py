"""Decides whether a language model's reply is a caption, and whether it fits its narration."""

import re
from typing import Any

from input_pipeline.curation.speech.narration import words

_LONGEST_CAPTION = 4000
_LEAST_SHARED = 0.2
_STEM = 5
_REFUSAL = re.compile(
    r"(i['’]?m|i am) (very |so )?(sorry|afraid|unable|not able)|sorry\b|i apologi[sz]e|as an ai\b"
    r"|(unfortunately,? )?i (can['’]?t|can ?not|won['’]t|will not|must decline)",
    re.IGNORECASE,
)
_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_COMMON = frozenset(
    words(
        "the and are was were been being this that these those with from into onto for while then "
        "now here there which its their our has have had can will not but also after before during "
        "using used use surgeon surgery surgical procedure patient video clip narration"
    )
)


class NoCaptionError(Exception):
    """One request gave no caption. The clip is left out, and the next run asks again."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind, detail)
        self.reason, self.detail = f"no caption, {kind}", detail


def spent_on_reasoning(reply: Any) -> bool:
    """Whether a reply ran out of tokens because the model reasoned first.

    OpenAI only counts the reasoning, vLLM and others give it a field, and some leave it inline.
    """
    try:
        choice = reply["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or ""
        counts = (reply.get("usage") or {}).get("completion_tokens_details") or {}
        return choice.get("finish_reason") == "length" and bool(
            counts.get("reasoning_tokens")
            or message.get("reasoning_content")
            or message.get("reasoning")
            or not content.strip()
            or _REASONING.match(content)
        )
    except (LookupError, TypeError, AttributeError):
        return False


def caption_in(reply: Any) -> str:
    """The caption in a chat completion's JSON. The OpenAI client checks none of this."""
    try:
        choice = reply["choices"][0]
        finish, message = choice.get("finish_reason"), choice.get("message") or {}
        content, refusal = message.get("content"), message.get("refusal")
    except (LookupError, TypeError, AttributeError):
        raise NoCaptionError("malformed reply", "not a chat completion") from None
    if finish == "content_filter":
        raise NoCaptionError("filtered", "the server's content filter stopped the reply")
    if finish == "length":
        flag = "--reasoning_tokens" if spent_on_reasoning(reply) else "--max_tokens"
        raise NoCaptionError("cut off", f"raise {flag}")
    if refusal:
        raise NoCaptionError("refused")
    if finish in ("error", "abort", "tool_calls", "function_call") or not isinstance(content, str):
        raise NoCaptionError("malformed reply", "no finished text")
    caption = " ".join(_REASONING.sub("", content).encode(errors="ignore").decode().split())
    caption = re.sub(r"\A\**caption\**:\**\s*", "", caption, flags=re.IGNORECASE)
    caption = re.sub(r'\A["“]([^"“”]*)["”]\Z', r"\1", caption)
    if _REFUSAL.match(caption):
        raise NoCaptionError("refused")
    if not words(caption) or len(caption) > _LONGEST_CAPTION or caption[0] in "{<`":
        raise NoCaptionError("malformed reply", "not a few sentences of text")
    return caption


def _terms(text: str) -> set[str]:
    """Word beginnings, so that "dissection" meets "dissected"."""
    telling = (word for word in words(text) if len(word) > 2 or not word.isascii())
    return {word.removesuffix("s")[:_STEM] for word in telling if word not in _COMMON}


def strays_from(narration: str, caption: str) -> bool:
    """Whether almost none of the caption's terms were spoken."""
    terms = _terms(caption)
    shared = len(terms & _terms(narration))
    return caption != narration and shared < max(_LEAST_SHARED * len(terms), 1)

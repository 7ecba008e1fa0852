"""Matching the names of classes and operations across datasets that spell them differently."""

import re
import unicodedata
from collections.abc import Iterable

# CholecT50's spellings of two of Cholec80's phases, and the full name of an instrument of both.
_SAME_LABEL = {
    "bipolarforceps": "bipolar",
    "carlottriangledissection": "calottriangledissection",
    "gallbladderextraction": "gallbladderretraction",
}


def _words(name: str) -> list[str]:
    name = unicodedata.normalize("NFKC", name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def label_key(label: str) -> str:
    """The same for ClippingCutting, "clipping and cutting" and clipping-and-cutting."""
    key = "".join(word for word in _words(label) if word != "and") or label
    return _SAME_LABEL.get(key, key)


def find_label(label: str, choices: Iterable[str]) -> str | None:
    """The one choice that is this label, however it is spelt."""
    choices = list(choices)
    if label in choices:
        return label
    alike = [choice for choice in choices if label_key(choice) == label_key(label)]
    return alike[0] if len(alike) == 1 else None


def label_as_text(label: str) -> str:
    """Words for a tokenizer: "Clipping Cutting" from ClippingCutting or Clipping_Cutting."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_+", " ", label).strip() or label


def operation_key(operation: str) -> str:
    """The same for Cholec80's video68 and CholecT50's VID68, which are one operation."""
    numbered = re.fullmatch(r"vid(?:eo)?[ _-]?0*(\d+)", operation, re.IGNORECASE)
    return f"video{numbered[1]}" if numbered else operation.casefold()


class FirstSpelling:
    """Within one table, "Clipping", "clipping" and "Clipping." are one name: the first."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        return self._first.setdefault(key.rstrip(".") or key, name)

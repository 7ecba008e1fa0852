"""Finds WordNet 3.0, which METEOR needs for synonyms. Nothing is downloaded."""

import functools
import io
import os
import warnings
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

REMEDY = (
    "METEOR is unavailable because WordNet was not found. Install it with "
    "`sudo apt-get install wordnet-base` or `python -m nltk.downloader wordnet`, "
    "or set WNSEARCHDIR to the folder that holds its data.noun."
)
_SYSTEM_FOLDERS = ("/usr/share/wordnet", "/usr/share/wordnet-3.0/dict")
_LEXICOGRAPHER_FILES = 45


class _EnglishWordNet(WordNetCorpusReader):
    """Also reads system packages, which lack two files that play no part in synonyms."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{n} file{n} 0\n" for n in range(_LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        return None


def find_wordnet() -> WordNetCorpusReader | None:
    """WordNet from WNSEARCHDIR if that is set, or else NLTK's copy, or else the system's."""
    return _find(os.environ.get("WNSEARCHDIR"))


@functools.cache
def _find(named: str | None) -> WordNetCorpusReader | None:
    root = None if named else _nltk_copy()
    for folder in [named] if named else _SYSTEM_FOLDERS:
        if root is None and Path(folder, "data.noun").is_file():
            root = str(Path(folder).resolve())
            nltk.data.path.append(root)  # NLTK reads only under the folders listed here.
    if root is None:
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        return _EnglishWordNet(root, None)


def _nltk_copy() -> Any:
    for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return nltk.data.find(name)
        except LookupError:
            continue
    return None

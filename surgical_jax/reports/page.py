"""One self-contained HTML page, built block by block. Texts are escaped, and lose their folders."""

import base64
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from surgical_jax.storage.files import PathLike, write_text

_START = re.compile(r"""(?<![^\s'"`(\[=,])/(?=[^\s/])""")
_FOLDERS_WITHOUT_SPACES = re.compile(r"""(?:[^\s/'"`]+/(?=[^\s/'"`,)]))*""")
_LONGEST_PATH = 4096


def without_folders(text: str) -> str:
    """Shortens each absolute path in a text to its last name."""
    kept, position = [], 0
    while found := _START.search(text, position):
        end = _end_of_folders(text, found.start())
        kept.append(text[position : found.start() if end else found.end()])
        position = end or found.end()
    return "".join(kept) + text[position:]


def _end_of_folders(text: str, start: int) -> int | None:
    """Only the disk can tell where a folder's name ends, since it may hold spaces."""
    end = start + 1
    while (slash := text.find("/", end, start + _LONGEST_PATH)) > 0:
        is_last = not text[slash + 1 : slash + 2].strip("'\"`,) \n")
        if is_last or not os.path.isdir(text[start:slash]):  # noqa: PTH112  It never raises.
            break
        end = slash + 1
    on_this_disk = end > start + 1
    rest = found[0] if (found := _FOLDERS_WITHOUT_SPACES.match(text, end)) else ""
    # A unit such as "12 /ml/min" is no path.
    return end + len(rest) if on_this_disk or rest.count("/") >= 2 else None


@dataclasses.dataclass(frozen=True)
class Card:
    """PNG or JPEG pictures side by side, above named texts. `tone` is "", "good" or "bad"."""

    pictures: Sequence[bytes]
    fields: Mapping[str, str]
    tone: str = ""


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}%"


def data_uri(picture: bytes) -> str:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _shareable(value: object) -> object:
    if type(value) is str and value.startswith("data:image/"):
        return value
    return without_folders(str(value)) if type(value) is str or isinstance(value, Path) else value


class Page:
    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        self._blocks.append({"kind": "paragraph", "text": text})

    def notice(self, text: str) -> None:
        """A highlighted caveat that the reader must not miss."""
        self._blocks.append({"kind": "notice", "text": text})

    def code(self, text: str) -> None:
        self._blocks.append({"kind": "code", "text": text})

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._blocks.append({"kind": "table", "columns": columns, "rows": list(rows)})

    def figure(self, picture: bytes, caption: str = "") -> None:
        self._blocks.append({"kind": "figure", "picture": picture, "text": caption})

    def gallery(self, cards: Iterable[Card]) -> None:
        self._blocks.append({"kind": "gallery", "cards": list(cards)})

    def markup(self, html: Markup) -> None:
        """A block from another template, which has escaped its own texts."""
        self._blocks.append({"kind": "markup", "html": html})

    def render(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("surgical_jax.reports", "."),
            autoescape=True,
            finalize=_shareable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["data_uri"] = data_uri
        template = environment.get_template("page.html")
        return template.render(title=self._title, subtitle=self._subtitle, blocks=self._blocks)

    def write(self, path: PathLike) -> None:
        write_text(path, self.render())

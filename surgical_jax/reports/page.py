"""One self-contained HTML page, built block by block. Texts are escaped, and lose their folders."""

import base64
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from surgical_jax.files import PathLike, write_text
from surgical_jax.reports.paths import without_folders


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

"""The page's HTML. Every text is escaped, and pictures are inline, so that no file is served."""

import base64
import functools
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import to_hex

from surgical_jax.media.images import encode_jpeg, resize
from surgical_jax.reports.page import data_uri
from surgical_jax.tables.quantities import clock_time
from vidlpro_jax.inference.ribbons import NO_SIGNAL, label_colours

_STRIP_PIXELS = 1000


def _picture(frame: np.ndarray) -> str:
    return data_uri(encode_jpeg(frame))


def _download(text: str) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(text.encode()).decode()}"


def _colours(labels: Any) -> dict[str | None, str]:
    return {label: to_hex(colour) for label, colour in label_colours(list(labels)).items()}


def _shades(chances: np.ndarray) -> str:
    """A strip one pixel high, darker where an instrument is likelier."""
    greys = (240 * (1 - np.nan_to_num(chances))).astype(np.uint8)[None]
    return _picture(resize(greys, min(len(chances), _STRIP_PIXELS), 1))


@functools.cache
def _macros() -> Any:
    loader = jinja2.PackageLoader("surgical_viewer", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals["NO_SIGNAL"] = NO_SIGNAL
    environment.filters.update(
        clock=lambda seconds: clock_time(1000 * int(seconds)),
        picture=_picture,
        download=_download,
        colours=_colours,
        shades=_shades,
    )
    return environment.get_template("fragments.html").module


def render(name: str, *arguments: Any) -> str:
    """The macro of that name in fragments.html."""
    return str(getattr(_macros(), name)(*arguments))

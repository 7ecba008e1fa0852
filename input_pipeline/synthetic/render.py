"""The invented kinds of operation, and what the endoscope sees in one."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from input_pipeline.questions.procedure import Procedure, Step, load_procedure
from surgical_jax.errors import unknown

Colour = tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class Domain:
    """`tissues` gives each phase a colour and pattern, `instruments` each a colour and tip."""

    procedure: Procedure
    round_picture: bool
    tissues: Mapping[str, tuple[Colour, str]]
    instruments: Mapping[str, tuple[Colour, str]]


def load_domain(name: str) -> Domain:
    if name == "endoscopic":
        tissues = {
            "approach": ((245, 140, 150), "vessels"),
            "exposure": ((240, 200, 60), "lobules"),
            "drilling": ((225, 210, 175), "fibres"),
            "resection": ((150, 80, 150), "lobules"),
            "haemostasis": ((195, 30, 35), "vessels"),
            "closure": ((205, 115, 45), "fibres"),
        }
        instruments = {
            "grasper": ((30, 70, 255), "jaws"),
            "curette": ((20, 215, 50), "ring"),
            "suction": ((20, 230, 240), "ball"),
            "knife": ((15, 95, 100), "blade"),
        }
    elif name == "robotic":
        tissues = {
            "docking": ((150, 165, 190), "fibres"),
            "dissection": ((150, 155, 85), "vessels"),
            "excision": ((135, 65, 55), "fibres"),
            "reconstruction": ((215, 160, 125), "lobules"),
        }
        instruments = {
            "clamp": ((255, 30, 230), "jaws"),
            "hook": ((255, 255, 20), "ring"),
            "probe": ((250, 250, 255), "ball"),
            "shears": ((20, 30, 190), "blade"),
        }
    else:
        raise unknown("synthetic domain", name, ("endoscopic", "robotic"))
    procedure = load_procedure(Path(__file__).with_name(f"{name}.toml"))
    return Domain(procedure, name == "endoscopic", tissues, instruments)


WIDTH, HEIGHT = 192, 160
# Points are complex numbers: x + yj, with y downwards.
CORNERS = {"top left": -1 - 1j, "top right": 1 - 1j, "bottom left": -1 + 1j, "bottom right": 1 + 1j}
_MARGIN = 32  # How far the tissue reaches beyond the picture, for the camera to drift over.
_TIPS = {
    "jaws": [-20 - 12j, 20 - 24j, 24 - 11j, 4, 24 + 11j, 20 + 24j, -20 + 12j],
    "blade": [-20 - 19j, 2 - 20j, 30, 2 + 20j, -20 + 19j],
}


@dataclasses.dataclass(frozen=True)
class Instrument:
    """`shift` moves the tip from the middle of its quarter of the picture, in pixels."""

    name: str
    position: str
    shift: complex = 0


@dataclasses.dataclass(frozen=True)
class Scope:
    """What stays the same throughout one operation."""

    domain: Domain
    centre: complex
    light: Image.Image
    border: Image.Image
    tissues: dict[str, Image.Image]
    opening: Image.Image


def random_point(rng: np.random.Generator, reach: float) -> complex:
    return complex(*rng.uniform(-reach, reach, 2))


def random_instruments(domain: Domain, count: int, rng: np.random.Generator) -> list[Instrument]:
    """Different instruments, each in its own quarter."""
    names = rng.permutation(list(domain.instruments))[:count]
    return [
        Instrument(str(name), str(position), random_point(rng, 6))
        for name, position in zip(names, rng.permutation(list(CORNERS)), strict=False)
    ]


def random_scope(domain: Domain, rng: np.random.Generator) -> Scope:
    centre = complex(WIDTH / 2, HEIGHT / 2) + random_point(rng, 4)
    points = np.arange(WIDTH) + 1j * np.arange(HEIGHT)[:, None]
    radius = rng.uniform(84, 96) if domain.round_picture else np.inf
    inside = np.clip((radius - abs(points - centre)) / 2, 0, 1)[..., None]
    falloff = 1 - rng.uniform(0.1, 0.25) * (abs(points - centre - random_point(rng, 20)) / 100) ** 2
    tint = rng.uniform(0.9, 1.0, 3) * rng.uniform(0.9, 1.0)
    border = rng.uniform(6, 20) + rng.normal(0, 1.5, (HEIGHT, WIDTH, 3))
    outline = 1 + 0.12 * np.sin(5 * np.angle(points - centre) + rng.uniform(0, 7))
    return Scope(
        domain=domain,
        centre=centre,
        light=_picture(255 * inside * falloff[..., None] * tint),
        border=_picture((1 - inside) * border),
        tissues={phase: _tissue(*look, rng) for phase, look in domain.tissues.items()},
        opening=_picture(50 * (rng.uniform(32, 38) * outline - abs(points - centre))),
    )


def draw_frame(
    scope: Scope, step: Step, instruments: Sequence[Instrument], drift: complex
) -> Image.Image:
    """`drift` is where the camera points, with both parts between -1 and 1."""
    left, top = round(_MARGIN * (1 + drift.real)), round(_MARGIN * (1 + drift.imag))
    frame = scope.tissues[step.phase].crop((left, top, left + WIDTH, top + HEIGHT))
    if scope.domain.procedure.steps.index(step) % 2:
        frame.paste((40, 8, 12), (round(4 * drift.real), round(4 * drift.imag)), scope.opening)
    canvas = ImageDraw.Draw(frame)
    for instrument in instruments:
        corner = CORNERS[instrument.position]
        tip = scope.centre + complex(42 * corner.real, 37 * corner.imag) + instrument.shift
        entry = scope.centre + complex(130 * corner.real, 100 * corner.imag)
        _draw_instrument(canvas, entry, tip, *scope.domain.instruments[instrument.name])
    return ImageChops.add(ImageChops.multiply(frame, scope.light), scope.border)


def _picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def _xy(*points: complex) -> list[tuple[float, float]]:
    return [(point.real, point.imag) for point in points]


def _shade(colour: Colour, gain: float) -> tuple[int, ...]:
    return tuple(min(255, round(gain * channel)) for channel in colour)


def _tissue(colour: Colour, pattern: str, rng: np.random.Generator) -> Image.Image:
    size = (WIDTH + 2 * _MARGIN, HEIGHT + 2 * _MARGIN)
    tissue = Image.new("RGB", size, colour)
    canvas = ImageDraw.Draw(tissue)
    grain = np.exp(1j * rng.uniform(0, np.pi))
    for _ in range(24 if pattern == "vessels" else 70):
        start, ink = complex(*rng.uniform(0, size)), _shade(colour, rng.uniform(0.72, 0.9))
        if pattern == "vessels":
            turns = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.5, 10))
            canvas.line(_xy(*start + np.cumsum(8 * np.exp(1j * turns))), ink, width=2)
        elif pattern == "lobules":
            reach = (1 + 1j) * rng.uniform(7, 16)
            canvas.ellipse(_xy(start - reach, start + reach), _shade(colour, 1.04), ink, width=2)
        else:
            canvas.line(_xy(start - 25 * grain, start + 25 * grain), ink, width=2)
    for _ in range(14):
        glint = complex(*rng.uniform(0, size))
        canvas.ellipse(_xy(glint, glint + 3 + 2j), (255, 250, 245))
    folds = _picture(rng.uniform(220, 255, (9, 10))).resize(size, Image.Resampling.BICUBIC)
    return ImageChops.multiply(tissue.filter(ImageFilter.BoxBlur(0.6)), folds.convert("RGB"))


def _draw_instrument(
    canvas: ImageDraw.ImageDraw, entry: complex, tip: complex, colour: Colour, shape: str
) -> None:
    ahead = (tip - entry) / abs(tip - entry)
    canvas.line(_xy(entry, tip), _shade(colour, 0.8), width=24)
    canvas.line(_xy(entry, tip), colour, width=12)
    if shape in _TIPS:
        canvas.polygon(_xy(*(tip + ahead * point for point in _TIPS[shape])), colour)
    else:
        box = _xy(tip - 21 - 21j, tip + 21 + 21j)
        canvas.ellipse(box, colour if shape == "ball" else None, colour, width=14)

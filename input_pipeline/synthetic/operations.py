"""The invented kinds of operation, and the names, splits and random streams of each."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from input_pipeline.questions.procedure import Procedure, load_procedure
from surgical_jax.errors import UserError, unknown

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


_MOST_HELD_OUT = 5


def name_operations(
    count: int, seed: int, *, validation: int | None, test: int | None, prefix: str = "synthetic"
) -> Iterator[tuple[str, str, np.random.Generator]]:
    """Yields each operation's name, split and generator. The last ones are held out.

    A split of size None takes a quarter of the operations, and at most five.
    """
    quarter = min(count // 4, _MOST_HELD_OUT)
    validation = max(quarter, 1) if validation is None else validation
    test = quarter if test is None else test
    training = count - validation - test
    if training < 1:
        raise UserError(
            f"Holding out {validation + test} of {count} synthetic operations leaves none for "
            "training. Ask for more operations."
        )
    splits = ["train"] * training + ["validation"] * validation + ["test"] * test
    for number, split in enumerate(splits, 1):
        yield f"{prefix}_{number:02d}", split, np.random.default_rng([seed, number])

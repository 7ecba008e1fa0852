"""Flags that several commands share."""

import argparse
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgical_jax.errors import UserError
from surgical_jax.host import DTYPE_HELP, DTYPES
from surgical_jax.training import command

if TYPE_CHECKING:
    from input_pipeline.annotations.footage import Footage
    from surgical_jax.encoders.encoder import Encoder
    from vidlpro_jax.phases.fitting.given import FeatureFolder
    from vidlpro_jax.screening.finding import Screener

PROMPTS_HELP = "cholec80, autolaparo, or a table with the columns label and prompt"
_MOST_FRAMES = 256
_SCREENER_FLAGS = {
    "model": (str, "MODEL", "a model of pictures and texts (default: siglip)"),
    "step": (float, "S", "seconds between the frames that are judged, up to 2 (default: 1)"),
    "threshold": (float, "SCORE", "from 0 to 1; a lower one flags more (default: 0.5)"),
    "dtype": (str, "|".join(DTYPES), DTYPE_HELP),
    "prompts": (str, "FILE", "a table with the columns label (inside or outside) and prompt"),
}


def frame_count(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= _MOST_FRAMES):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to {_MOST_FRAMES}")
    return int(text)


def _relaxed_seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) <= 600):
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 600 seconds")
    return float(text)


def add_relaxed_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--relaxed",
        nargs="?",
        type=_relaxed_seconds,
        const=10.0,
        default=0.0,
        metavar="SECONDS",
        help="also give scores that accept a change of phase this early or late (10 if left out)",
    )


def add_footage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--videos",
        type=Path,
        metavar="DIR",
        help="where to look for the labelled videos (default: beside the labels)",
    )
    parser.add_argument(
        "--label_fps",
        type=float,
        metavar="N",
        help="the rate at which labels count frames (default: each video's own)",
    )


def footage(args: argparse.Namespace, labels: Path) -> "Footage":
    """From the flags of `add_footage` and `add_cases`."""
    from input_pipeline.annotations.footage import Footage

    found = Footage(args.videos and args.videos.absolute(), args.label_fps)
    found.group(args.cases, labels.absolute())
    return found


def load_encoder(name: str, dtype: str) -> "Encoder":
    """Any model that gives vectors. Of a phase model, that is its backbone."""
    import vidlpro_jax
    from surgical_jax.encoders.encoder import Encoder
    from vidlpro_jax.weights.kinds import load_model

    try:
        model = vidlpro_jax.load(name, dtype=dtype)
    except UserError:  # It refuses an image tower. Any other fault is raised again.
        model = load_model(name, dtype, towers=True)
    return model if isinstance(model, Encoder) else model.bundle.backbone


def add_cases(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        default="files",
        metavar="files|folders|TABLE",
        help="what makes one operation: each file (the default), the consecutive files of each "
        "folder, or the rows of a table with the columns operation and video",
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the output folder")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output in DIR")


def add_cache(parser: argparse.ArgumentParser) -> None:
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument(
        "--cache",
        default=True,
        metavar="DIR",
        help="keeps the videos' vectors (default: ~/.cache/surgical-jax)",
    )
    cache.add_argument("--no_cache", dest="cache", action="store_false", help="keep none")


def add_screener(group: Any, prefix: str = "") -> None:
    for name, (kind, metavar, meaning) in _SCREENER_FLAGS.items():
        flag, dest = f"--{prefix}{name}", f"screen_{name}"
        group.add_argument(flag, dest=dest, type=kind, metavar=metavar, help=meaning)


def add_screen(parser: argparse.ArgumentParser, effect: str) -> None:
    """--screen and its settings, for a command in which screening is optional."""
    group = parser.add_argument_group("screening, as by `vidlpro screen`")
    group.add_argument("--screen", action="store_true", help=effect)
    add_screener(group, "screen_")


def _screener_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, f"screen_{name}") for name in _SCREENER_FLAGS}
    return {name: value for name, value in given.items() if value is not None}


def screener(args: argparse.Namespace) -> "Screener":
    from vidlpro_jax.screening.finding import Screener

    return Screener(**_screener_options(args))


def optional_screener(args: argparse.Namespace) -> "Screener | None":
    """From the flags of `add_screen`. Any of its settings also turns screening on."""
    return screener(args) if args.screen or _screener_options(args) else None


def refuse_for_phase_model(model: str, given: Mapping[str, object]) -> None:
    """`given` has the values of flags that only embedding models take."""
    if flags := [f"--{name}" for name, value in given.items() if value]:
        raise UserError(
            f"{model} is a phase model, which knows its phases and how they follow each other. "
            f"Leave out {' and '.join(flags)}."
        )


def add_windows(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how the model moves along a video")
    for name, meaning in {
        "--window": "seconds seen at once (default: the length of the training clips)",
        "--step": "seconds from one window to the next (default: a ninth of the window, or 1)",
    }.items():
        group.add_argument(name, type=float, metavar="S", help=meaning)
    group.add_argument(
        "--frames", type=frame_count, metavar="N", help="of each window (default: as in training)"
    )


def choose_preset_for_stills(args: argparse.Namespace) -> None:
    """Points `args.config` at its data.stills_preset, if every training clip is one picture."""
    config = command.config_from(args, "vidlpro")
    if not (config.data.stills_preset and config.data.path):
        return
    from input_pipeline.clips.records import ClipRecords
    from vidlpro_jax.training.data import all_stills

    with contextlib.suppress(UserError):  # The command itself says what is wrong with the records.
        if all_stills(ClipRecords(config.data.path, "train")):
            file = args.config if Path(args.config).is_file() else args.config.partition(":")[0]
            args.config = f"{file}:{config.data.stills_preset}"


def add_spreading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where a folder's operations are computed")
    group.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="operations in hand at once, shared among this host's devices "
        "(default: 1 on a CPU, and up to 4 for each GPU)",
    )
    group.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="work on the Dask cluster at this address, whose workers see the same files",
    )


def add_features(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--features",
        type=Path,
        metavar="DIR",
        help="your own NAME.npy or NAME.npz of [frames, features] for each video; "
        "--data may then be any labels, without their videos",
    )
    parser.add_argument(
        "--features_fps",
        type=float,
        metavar="N",
        help="rows a second, in files that have no times (default: 1)",
    )


def features(args: argparse.Namespace) -> "FeatureFolder | None":
    from vidlpro_jax.phases.fitting.given import FeatureFolder
    from vidlpro_jax.study.reading import read_timelines

    if args.features_fps is not None and not args.features:
        raise UserError("--features_fps goes with --features.")
    return args.features and FeatureFolder(args.features, args.features_fps, read_timelines)

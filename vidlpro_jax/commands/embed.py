"""Write a vector for each second of each video, for your own code.

Writes an .npz file for each operation, with `times` and `vectors`. Run it again to resume, or after
adding videos: only new and changed ones are read.

MODEL is a VidLPRO model, siglip or surgclip, whose vectors can be compared with those of texts. It
can also be an image tower such as dinov2-small, or a model from `vidlpro fit`.

Example:
  vidlpro embed recordings --model runs/vidlpro-laptop --out vectors
  vidlpro embed archive --cases folders --model dinov2-small --out vectors --step 4
"""

import argparse

from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("videos", metavar="VIDEOS", help="a video, or a folder at any depth")
    add_model_flag(parser)
    add_dtype_flag(parser)
    _flags.add_output(parser)
    _flags.add_cases(parser)
    parser.add_argument(
        "--step", type=float, default=1.0, metavar="S", help="seconds between vectors (default: 1)"
    )
    group = parser.add_argument_group("what a model of clips sees (default: as in training)")
    group.add_argument("--window", type=float, metavar="S", help="seconds seen at once")
    group.add_argument("--frames", type=_flags.frame_count, metavar="N", help="of each window")
    _flags.add_cache(parser)
    _flags.add_spreading(parser)


def run(args: argparse.Namespace) -> Outcome:
    from vidlpro_jax.archive.vectors import embed_archive

    names = ("cases", "step", "window", "frames", "cache", "overwrite", "workers", "scheduler")
    options = {name: getattr(args, name) for name in names}
    batch = embed_archive(args.videos, args.model, args.out, dtype=args.dtype, **options)
    return Outcome(batch.to_dict(), batch.describe())

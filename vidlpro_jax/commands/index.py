"""Index a folder of videos, for `vidlpro search`.

Run it again after adding videos: only new and changed ones are read. --cases is remembered
for each folder.

MODEL can also be siglip, surgclip or clip, which need no training: see `vidlpro models`.
For search by picture alone, it can be a phase model or an image tower, such as dinov2-small.

Example:
  vidlpro index recordings --model runs/vidlpro-laptop --out library
  vidlpro index archive --cases folders --model runs/vidlpro-laptop --out library
"""

import argparse

from surgical_jax.cli import Outcome, add_dtype_flag, add_model_flag
from surgical_jax.tables.quantities import counted
from vidlpro_jax.commands import _flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("videos", metavar="VIDEOS", help="a video, or a folder at any depth")
    add_model_flag(parser)
    add_dtype_flag(parser)
    _flags.add_output(parser)
    _flags.add_cases(parser)
    parser.set_defaults(cases=None)
    _flags.add_windows(parser)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.records.writer import describe_skipped
    from surgical_jax.media.cases import find_cases
    from surgical_jax.media.sources import find_videos
    from vidlpro_jax.inference.embedder import Embedder
    from vidlpro_jax.inference.search.index import INDEX_FILE, only_indexer, open_index
    from vidlpro_jax.inference.search.indexing import update_index
    from vidlpro_jax.inference.search.moments import search_windows

    # A mistake should not wait for the model to load.
    if args.cases not in (None, "files"):
        find_cases(args.videos, args.cases, skipped=[])
    elif not (args.out / INDEX_FILE).exists():
        find_videos(args.videos)
    model = _flags.load_encoder(args.model, args.dtype)
    windows = {name: getattr(args, name) for name in ("window", "step", "frames")}
    search_windows(model, **windows)  # A mistake should leave no folder behind.
    with only_indexer(args.out, args.overwrite):
        index = open_index(args.out, model, args.model, args.overwrite, **windows)
        result = update_index(index, model, args.videos, args.cases)
    counts = ", ".join(f"{len(result[key])} {key}" for key in ("added", "kept", "removed"))
    query = '"TEXT"' if isinstance(model, Embedder) else "--like PICTURE"
    lines = [
        f"{args.out} lists {counted(result['videos'], 'video')}: {counts}.",
        describe_skipped(result["skipped"]),
        f"Search it with: vidlpro search {args.out} {query}",
    ]
    return Outcome(result, "\n".join(filter(None, lines)))

"""Watch operations in the browser, correct their phases, search them and ask about a frame.

Corrections go to a table in the --labels folder, and one button fits a model to them. It runs on
this machine alone. Stop it with Ctrl-C.

Examples:
  surgical-viewer --vidlpro runs/vidlpro-laptop --pitvqa runs/pitvqa-laptop
  surgical-viewer --vidlpro runs/vidlpro-laptop --prompts autolaparo recordings/
  surgical-viewer --labels my-labels recordings/
  surgical-viewer --labels my-labels --vidlpro phase-model --timelines results
"""

import argparse
import contextlib
import dataclasses
import logging
import sys
from pathlib import Path

from input_pipeline.clips.settings import ClipSettings
from surgical_jax import cli
from surgical_jax.errors import UserError, import_extra
from vidlpro_jax.commands import _flags

log = logging.getLogger(__name__)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "surgical-viewer",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "videos", nargs="*", metavar="VIDEO", help="videos, or folders of them, to choose from"
    )
    parser.add_argument(
        "--vidlpro", metavar="MODEL", help="for phases and search, or a model from `vidlpro fit`"
    )
    parser.add_argument("--pitvqa", metavar="MODEL", help="for questions")
    cli.add_dtype_flag(parser)
    parser.add_argument(
        "--prompts",
        default="cholec80",
        metavar="NAME_OR_FILE",
        help="the phase descriptions to start with (default: %(default)s)",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="DIR",
        help="the folder for your corrections and the model fitted to them "
        "(default: that of --timelines, or one for these videos under ~/.local/share/surgical-jax)",
    )
    parser.add_argument(
        "--timelines",
        type=Path,
        metavar="DIR",
        help="the output of `vidlpro phases FOLDER`, to show without reading the videos again",
    )
    _flags.add_cases(parser)
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        help="as given to `vidlpro phases` (default: in ~/.cache/surgical-jax)",
    )
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="for a fit, as in `vidlpro fit` (default: the phase model's, or dinov2-small)",
    )
    parser.add_argument(
        "--fps",
        type=float,
        metavar="N",
        help="frames a second for a fit (default: the phase model's, or 1)",
    )
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    parser.add_argument(
        "--max_upload_mb", type=int, default=20_000, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--no_browser", action="store_true", help="only print the address")
    _flags.add_screen(parser, "mark the stretches outside the body, and give them no phase")
    parser.set_defaults(json=False)
    return parser


def run(args: argparse.Namespace) -> cli.Outcome:
    if not (args.vidlpro or args.pitvqa or args.labels or args.timelines or args.videos):
        raise UserError(
            "Name some videos, or a model with --vidlpro or --pitvqa. `make demo` trains two."
        )
    if args.fps is not None:
        ClipSettings(fps=args.fps)  # Refuses a rate now, and not at the first fit.
    if args.port is not None and not 0 < args.port < 2**16:
        raise UserError(f"--port is {args.port}. Give one from 1 to 65535.")
    if args.max_upload_mb < 1:
        raise UserError(f"--max_upload_mb is {args.max_upload_mb}. Give 1 or more.")

    for module in ("starlette", "uvicorn"):
        import_extra(module, "viewer")

    from surgical_viewer import server
    from surgical_viewer.app import build_app
    from surgical_viewer.session import default_labels, open_session, read_timelines

    timelines = args.timelines and read_timelines(args.timelines)
    session = open_session(
        args.videos, args.vidlpro, args.pitvqa, args.prompts, args.cases, args.dtype
    )
    videos = session.videos or (timelines.cases if timelines else {})
    session = dataclasses.replace(
        session,
        videos=videos,
        labels=args.labels or default_labels(args.videos, timelines, videos.values()),
        timelines=timelines,
        screener=_flags.optional_screener(args),
        backbone=args.backbone,
        fps=args.fps,
        cache=args.cache or True,
    )
    app = build_app(session, args.max_upload_mb)
    with server.serving(app, args.port, args.max_upload_mb) as address:
        log.info("Corrections are saved in %s.", session.labels)
        log.info("Stop the viewer with Ctrl-C. Its address is for you alone: %s", address)
        with contextlib.nullcontext() if args.no_browser else server.shown_in_browser(address):
            server.wait_for_stop()
    return cli.Outcome(None, "Stopped. Uploaded files have been deleted.")


def main(argv: list[str] | None = None) -> int:
    return cli.execute(run, cli.parse(make_parser(), sys.argv[1:] if argv is None else argv))

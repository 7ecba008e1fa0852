"""Look through an operation in the browser: its phases, a search, and questions about a frame.

It runs on this machine alone. Stop it with Ctrl-C.

Examples:
  surgical-viewer --vidlpro runs/vidlpro-laptop --pitvqa runs/pitvqa-laptop
  surgical-viewer --vidlpro runs/vidlpro-laptop --prompts autolaparo recordings/
"""

import argparse
import logging
import sys
import webbrowser

from surgical_jax import cli
from surgical_jax.errors import UserError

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
    parser.add_argument(
        "--prompts",
        default="cholec80",
        metavar="NAME_OR_FILE",
        help="the phase descriptions to start with (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    parser.add_argument(
        "--max_upload_mb", type=int, default=20_000, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--no_browser", action="store_true", help="only print the address")
    parser.set_defaults(json=False)
    return parser


def run(args: argparse.Namespace) -> cli.Outcome:
    if not args.vidlpro and not args.pitvqa:
        raise UserError("Name a model with --vidlpro or --pitvqa, or both. `make demo` trains two.")
    if args.port is not None and not 0 < args.port < 2**16:
        raise UserError(f"--port is {args.port}. Give one from 1 to 65535.")
    if args.max_upload_mb < 1:
        raise UserError(f"--max_upload_mb is {args.max_upload_mb}. Give 1 or more.")

    from surgical_viewer import server
    from surgical_viewer.session import open_session

    with server.private_gradio():
        from surgical_viewer.app import build_app

        session = open_session(args.videos, args.vidlpro, args.pitvqa, args.prompts)
        app = build_app(session, args.max_upload_mb)
        with server.serving(app, args.port, args.max_upload_mb) as address:
            log.info("The viewer is at %s. Stop it with Ctrl-C.", address)
            if not args.no_browser:
                webbrowser.open(address)
            server.wait_for_stop()
    return cli.Outcome(None, "Stopped. Uploaded files have been deleted.")


def main(argv: list[str] | None = None) -> int:
    return cli.execute(run, cli.parse(make_parser(), sys.argv[1:] if argv is None else argv))

"""Show what the cache holds, or empty it.

Everything in it can be computed again. It is ~/.cache/surgical-jax, or under XDG_CACHE_HOME.
Copies of gs:// folders are never cleared, since a run may be working in one.

Example:
  vidlpro cache
  vidlpro cache --clear
"""

import argparse
import contextlib
import shutil
from pathlib import Path

from surgical_jax.cli import Outcome
from surgical_jax.tables.formatting import as_text

_NEVER_CLEARED = "buckets"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete what it holds")


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):  # Another command's draft.
            total += path.lstat().st_size
    return total


def run(args: argparse.Namespace) -> Outcome:
    from surgical_jax.storage.cache import cache_folder

    folder = cache_folder()
    sizes = {kind.name: _bytes_in(kind) for kind in sorted(folder.glob("*/"))}
    cleared = {kind: sizes.pop(kind) for kind in sizes.keys() - {_NEVER_CLEARED} if args.clear}
    for kind in cleared:
        shutil.rmtree(folder / kind)
    rows = [[kind, f"{size / 1e6:,.1f}"] for kind, size in sizes.items() if size]
    lines = [f"Cleared {sum(cleared.values()) / 1e6:,.1f} MB."] * args.clear
    lines.append(f"{folder} holds {sum(sizes.values()) / 1e6:,.1f} MB.")
    lines += [as_text([["Kind", "MB"], *rows])] * bool(rows)
    return Outcome({"folder": folder, "bytes": sizes, "cleared": cleared}, "\n".join(lines))

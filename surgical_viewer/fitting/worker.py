"""`vidlpro prepare` and then `vidlpro fit`, in a process that the viewer can end at any moment.

It reads one line of JSON, and answers with a line for each step of its progress.
"""

import contextlib
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

from surgical_jax import cli
from surgical_jax.errors import UserError


def _tell(**message: Any) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def _end_with_the_viewer() -> None:
    """Standard input closes however the viewer ends."""
    os.read(0, 1)
    os._exit(1)


def _fit(
    tables: dict[str, Any], out: str, backbone: str, cache: bool | str, frames: dict[str, Any]
) -> None:
    from input_pipeline.prepare.clips import prepare_clips
    from vidlpro_jax.phases.fitting.fit import fit

    records, options = Path(out).with_name("records"), tables | frames
    info = prepare_clips(out=records, **options)
    _tell(warnings=[skipped["reason"] for skipped in info.skipped])

    def progress(share: float) -> None:
        if share < 1:
            _tell(stage="Computing features", progress=share)
        else:
            _tell(stage="Cross-validating")

    _tell(stage="Fitting")
    fit(records, out, backbone, cache=cache, progress=progress)


def main() -> int:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_viewer, daemon=True).start()
    cli.log_to_stderr()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            _fit(**order)
    except (UserError, OSError) as error:
        _tell(problem=str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

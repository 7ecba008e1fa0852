"""Runs one check, in the process that the command started for it."""

import json
import sys

from benchmarks.rows import do_without_jaxtyping
from benchmarks.workers import wait_for_turn

if __name__ == "__main__":
    do_without_jaxtyping()
    from benchmarks.accelerator import checks

    name, size = json.loads(sys.argv[1])
    kind, *options = name.split("/")
    run = getattr(checks, kind)(size, *options)
    wait_for_turn()
    print(json.dumps(run()))

"""What one command costs, in a process of its own."""

import os
import subprocess
import sys
from typing import NamedTuple

# The system's count for a child starts from its parent's peak, so the child reports its own.
_MEASURED = """
import importlib, re, sys, time
code = importlib.import_module(f"{sys.argv[1]}_jax.commands").main(sys.argv[2:])
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(code)
"""


class Usage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


def usage(*words: object) -> Usage:
    """Runs a command such as `vidlpro phases ...`, with no compilation cache."""
    fresh = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.check_output([sys.executable, "-c", _MEASURED, *map(str, words)], env=fresh)
    seconds, kibibytes = output.split()[-2:]
    return Usage(float(seconds), 1024 * int(kibibytes))

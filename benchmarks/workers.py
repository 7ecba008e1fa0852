"""Processes that compile side by side, and then take turns on the device."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from surgical_jax.host import huge_page_variables

_READY = "ready"
_SETTINGS = {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def has_gpu() -> bool:
    """Asked without JAX, which would take the card's memory for this process."""
    return bool(shutil.which("nvidia-smi")) and os.environ.get("JAX_PLATFORMS") != "cpu"


def wait_for_turn() -> None:
    """A worker calls it once it has compiled. Its last line of output is its result, as JSON."""
    print(_READY, flush=True)
    if not sys.stdin.readline():
        sys.exit("The benchmarks were stopped.")


class Worker:
    """`python -m module REQUEST`, with the request as JSON."""

    def __init__(self, module: str, request: Any) -> None:
        self._compiled = False
        self._messages = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, json.dumps(request)],
            cwd=Path(__file__).parents[1],
            env=os.environ | _SETTINGS | huge_page_variables(os.environ),  # The baselines too.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            text=True,
        )

    def wait_until_compiled(self) -> None:
        """Also returns if the worker ends first."""
        if not self._compiled:
            self._compiled = any(line.strip() == _READY for line in self._process.stdout or ())

    def result(self) -> dict[str, Any]:
        """Gives the worker its turn. If it fails, the result has an "error" with its last words."""
        self.wait_until_compiled()
        output, _ = self._process.communicate("\n")
        with self._messages:
            self._messages.seek(0)
            messages = self._messages.read()
        sys.stderr.write(messages)
        if code := self._process.returncode:
            last_line = messages.strip().rpartition("\n")[2]
            return {"error": f"exit code {code}. {last_line[:300]}".strip()}
        return json.loads(output.splitlines()[-1])

    def kill(self) -> None:
        self._process.kill()

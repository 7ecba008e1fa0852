"""metrics.jsonl and the TensorBoard curves."""

import json
import math
from pathlib import Path
from typing import Any

from surgical_jax.storage.files import to_json, write_json_lines
from surgical_jax.training import distributed

Line = dict[str, Any]


def logged_lines(workdir: Path, up_to_step: float = math.inf) -> list[Line]:
    """The lines of metrics.jsonl, without one that a kill cut short."""
    path, lines = workdir / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if line["step"] <= up_to_step:
            lines.append(line)
    return lines


class History:
    """Every host keeps the lines, and the first one writes them."""

    def __init__(self, workdir: Path, resumed_step: int) -> None:
        self._path = workdir / "metrics.jsonl"
        # What a killed run logged after its last checkpoint is dropped.
        self.lines: list[Line] = distributed.on_first_host(
            lambda: logged_lines(workdir, resumed_step)
        )
        self._board = None
        if distributed.is_first_host():
            from tensorboardX import SummaryWriter

            write_json_lines(self._path, self.lines)
            self._board = SummaryWriter(
                str(workdir / "tensorboard"), purge_step=resumed_step + 1, flush_secs=20
            )

    def add(self, line: Line) -> None:
        self.lines.append(line)
        if self._board is None:
            return
        with self._path.open("a", encoding="utf-8") as file:
            file.write(to_json(line) + "\n")
        for name, value in line.items():
            if name != "step" and value is not None:
                self._board.add_scalar(name, value, line["step"])

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

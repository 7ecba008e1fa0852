"""metrics.jsonl and the TensorBoard curves."""

import json
from pathlib import Path
from typing import Any

from surgical_jax.files import to_json, write_text
from surgical_jax.training import distributed

Line = dict[str, Any]


def _lines_up_to(path: Path, step: int) -> list[Line]:
    """Drops what a killed run logged after its last checkpoint, and a line that it cut short."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if line["step"] <= step:
            lines.append(line)
    return lines


class History:
    """Every host keeps the lines, and the first one writes them."""

    def __init__(self, workdir: Path, resumed_step: int) -> None:
        self._path = workdir / "metrics.jsonl"
        self.lines: list[Line] = distributed.on_first_host(
            lambda: _lines_up_to(self._path, resumed_step)
        )
        self._board = None
        if distributed.is_first_host():
            from tensorboardX import SummaryWriter

            write_text(self._path, "".join(to_json(line) + "\n" for line in self.lines))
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

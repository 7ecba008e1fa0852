"""PitVQA++ in ONNX Runtime: it answers questions about a surgical frame.

model = PitVQA.load()
for reply in model.ask("frame.png", ["Which phase is this?"]):
    print(reply.answer, reply.entropy, reply.referred, reply.reason)

For research only. This is not a medical device.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pitvqa_jax.export.shipped.asking import Asking, read_processor
from pitvqa_jax.inference.processing import Processor
from surgical_jax.export.shipped.sessions import open_session

STEPS = ("encode_images", "prefill", "decode")


class PitVQA(Asking):
    def __init__(self, sessions: dict[str, Any], processor: Processor) -> None:
        self.sessions, self._processor = sessions, processor

    @classmethod
    def load(
        cls, folder: str | Path = Path(__file__).parent, providers: Sequence[str] | None = None
    ) -> Self:
        """By default from this file's folder, on the CPU."""
        folder = Path(folder).expanduser()
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        processor = read_processor(config, (folder / "tokenizer.json").read_text(encoding="utf-8"))
        return cls({x: open_session(folder / f"{x}.onnx", providers) for x in STEPS}, processor)

    @property
    def processor(self) -> Processor:
        return self._processor

    def run_step(self, step: str, *inputs: Any) -> Sequence[Any]:
        names = [given.name for given in self.sessions[step].get_inputs()]
        return self.sessions[step].run(None, dict(zip(names, inputs, strict=True)))

"""PitVQA++: open-ended questions about a surgical frame.

model = pitvqa_jax.load("runs/pitvqa-demo")
for reply in model.ask("frame.png", ["Which phase is this?"]):
    print(reply.answer, reply.entropy, reply.referred, reply.reason)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pitvqa_jax.inference.model import Model, load
    from pitvqa_jax.inference.processing import Answer

__all__ = ["Answer", "Model", "load"]


def __getattr__(name: str) -> Any:
    # JAX is imported on first use, so that --help is instant.
    if name in __all__:
        return getattr(importlib.import_module("pitvqa_jax.inference.model"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

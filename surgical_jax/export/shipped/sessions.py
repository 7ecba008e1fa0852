"""Opening an exported graph in ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def open_session(path: Path, providers: Sequence[str] | None = None) -> Any:
    """An `InferenceSession` on the CPU, or on `providers` such as CUDAExecutionProvider."""
    # ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(path, providers=providers or ["CPUExecutionProvider"])

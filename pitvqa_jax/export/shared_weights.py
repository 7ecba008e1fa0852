"""One file of weights for several ONNX graphs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

# Smaller tensors stay in the graph, where shape inference can read them.
_LEAST_BYTES = 1024
# Runtimes map a tensor into memory only if it starts on a page.
_ALIGNMENT = 4096


def share_weights(graphs: Sequence[Path], name: str) -> None:
    """Moves the graphs' weights into the file `name` beside them, where equal ones stand once."""
    import onnx

    offsets: dict[bytes, int] = {}
    with graphs[0].with_name(name).open("wb") as shared:
        for path in graphs:
            graph = onnx.load(path, load_external_data=False)
            for tensor in graph.graph.initializer:
                if onnx.external_data_helper.uses_external_data(tensor):
                    onnx.external_data_helper.load_external_data_for_tensor(
                        tensor, str(path.parent)
                    )
                    tensor.ClearField("data_location")
                    tensor.ClearField("external_data")
                if len(content := tensor.raw_data) < _LEAST_BYTES:
                    continue
                key = hashlib.sha256(content).digest()
                if key not in offsets:
                    shared.write(bytes(-shared.tell() % _ALIGNMENT))
                    offsets[key] = shared.tell()
                    shared.write(content)
                onnx.external_data_helper.set_external_data(
                    tensor, name, offsets[key], len(content)
                )
                tensor.ClearField("raw_data")
            path.write_bytes(graph.SerializeToString())
            path.with_name(f"{path.name}.data").unlink(missing_ok=True)

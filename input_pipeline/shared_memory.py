"""Hands a worker's batch to the trainer in shared memory that does not count against /dev/shm.

Grain would use /dev/shm, to which Docker gives 64 MB, and a batch of the paper's clips is 154 MB.
The file here has no name, so it is also freed however the processes end.
"""

import dataclasses
import mmap
import os
import pickle
import tempfile
from multiprocessing import reduction
from typing import IO, Any

_ALIGNMENT = 64  # On a CPU, JAX takes an array that starts at such an address without a copy.


@dataclasses.dataclass(frozen=True)
class SharedBatch:
    """What goes through the worker's queue: all of a batch but the contents of its arrays."""

    structure: bytes
    spans: list[slice]
    descriptor: Any


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # macOS and some builds of Python lack it.
        return os.fdopen(os.memfd_create("batch"), "w+b")
    return tempfile.TemporaryFile()


def share(batch: dict[str, Any]) -> SharedBatch:
    """Runs in the worker, which must stay alive until the batch has been received."""
    contents: list[pickle.PickleBuffer] = []
    structure = pickle.dumps(batch, protocol=5, buffer_callback=contents.append)
    spans = []
    with _nameless_file() as file:
        for content in contents:
            start = file.tell()
            spans.append(slice(start, start + file.write(content.raw())))
            file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        return SharedBatch(structure, spans, reduction.DupFd(file.fileno()))


def receive(shared: SharedBatch) -> dict[str, Any]:
    """The arrays are views of the worker's file, which is freed with the last of them."""
    with os.fdopen(shared.descriptor.detach(), "r+b") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0))
    return pickle.loads(shared.structure, buffers=[memory[span] for span in shared.spans])

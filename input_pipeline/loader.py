"""The Grain loader. A batch is a function of its step, so there is no position to save."""

import dataclasses
import mmap
import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing import reduction
from typing import IO, Any

import grain
import numpy as np
from absl import flags

from surgical_jax.host import usable_cores

_ALIGNMENT = 64  # On a CPU, JAX takes an array that starts at such an address without a copy.


@dataclasses.dataclass(frozen=True)
class SharedBatch:
    """What goes through the worker's queue: all of a batch but the contents of its arrays."""

    structure: bytes
    spans: list[slice]
    descriptor: Any


def _nameless_file() -> IO[bytes]:
    """Grain would use /dev/shm, to which Docker gives 64 MB, and the paper's batch is 154 MB.

    A file with no name is also freed however the processes end.
    """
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


Batch = dict[str, Any]
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_MOST_STEPS = 2**31
_MOST_DEFAULT_WORKERS = 16


def epoch_order(count: int, seed: int) -> grain.MapDataset:
    """An endless sequence of `range(count)`, shuffled anew for each epoch, with random access."""
    return grain.MapDataset.range(count).shuffle(seed).repeat()


def example_rng(seed: int, position: int) -> np.random.Generator:
    """The randomness of the example at `position` in a run: `step * batch_size + row`."""
    return np.random.default_rng([seed, position])


def stack(examples: Sequence[Batch]) -> Batch:
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def _default_workers() -> int:
    import jax

    # Without an accelerator the model needs the cores.
    return 0 if jax.default_backend() == "cpu" else min(usable_cores() - 1, _MOST_DEFAULT_WORKERS)


def _start_worker(index: int, count: int) -> None:
    """A worker outlives a stop request, since the trainer needs it until it has saved."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def prefetched(
    make_batch: Callable[[int], Batch], first_step: int, workers: int | None
) -> Generator[Batch, None, None]:
    """Yields `make_batch(step)` from `first_step` on, made ahead of time.

    With `workers` above 0 that many processes share the steps, and `make_batch` must be picklable.
    With 0, one background thread makes them. None picks by the hardware.
    """
    workers = _default_workers() if workers is None else workers
    if not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()  # Grain reads its own absl flags.
    steps = grain.MapDataset.range(first_step, _MOST_STEPS).map(make_batch)
    ahead = grain.ReadOptions(
        num_threads=0 if workers else 1, prefetch_buffer_size=0 if workers else 3
    )
    dataset = steps.to_iter_dataset(ahead)
    if workers:
        options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=1)
        dataset = dataset.map(share)
        dataset = dataset.mp_prefetch(options, worker_init_fn=_start_worker)
        dataset = dataset.map(receive)
    batches = iter(dataset)
    try:
        # Workers inherit the mask, which shields them until they have set their own handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS if workers else ())
        try:
            first = next(batches)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield first
        del first  # Or its memory would be held for the whole run.
        yield from batches
    finally:
        batches.close()

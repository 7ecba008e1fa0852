"""Where cases are computed: on this host's devices, in local processes or on a Dask cluster."""

import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import os
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.host import usable_cores
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.cases import Case

Progress = Callable[[float], object]
Work = Callable[[Case, Path, Progress], object]
"""Writes a case's results to a draft, and tells `Progress` the share that it has done."""
Attempt = Callable[[Work, Case, Progress], str]
"""Gives the reason why a case failed, or ""."""

# One case's decoder cannot keep an accelerator busy.
_CASES_PER_ACCELERATOR = 4


class _Stations:
    """A `Work` for each device of this process, started when its first case comes."""

    def __init__(self, start: Callable[[], Work], on_devices: bool) -> None:
        self._start, self._works = start, dict[int, Work]()
        self._placements: list[Callable[[], Any]] = [contextlib.nullcontext]
        if on_devices:
            import jax

            # The default device is each thread's own, and a model's weights are put on it.
            self._placements = [
                functools.partial(jax.default_device, device) for device in jax.local_devices()
            ]
        self._cases_in_hand = [0] * len(self._placements)
        self._counting, self._starting = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def least_busy(self) -> Iterator[Work]:
        with self._counting:
            station = self._cases_in_hand.index(min(self._cases_in_hand))
            self._cases_in_hand[station] += 1
        try:
            with self._placements[station]():
                with self._starting:
                    if station not in self._works:
                        self._works[station] = self._start()
                yield self._works[station]
        finally:
            with self._counting:
                self._cases_in_hand[station] -= 1


# A worker keeps the latest run's model from one case to the next.
_stations_by_run: dict[str, _Stations] = {}
_choosing = threading.Lock()


@dataclasses.dataclass(frozen=True)
class _OnWorker:
    attempt: Attempt
    start: Callable[[], Work]
    on_devices: bool
    run: str

    def __call__(self, case: Case) -> tuple[Case, str]:
        # JAX would take most of each card that it sees, and other workers may share this host.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        with _choosing:
            if self.run not in _stations_by_run:
                _stations_by_run.clear()
                _stations_by_run[self.run] = _Stations(self.start, self.on_devices)
            stations = _stations_by_run[self.run]
        with stations.least_busy() as work:
            return case, self.attempt(work, case, lambda share: None)


def _default_workers(on_devices: bool) -> int:
    if not on_devices:
        return min(usable_cores(), 8)
    import jax

    devices = jax.local_device_count()
    if jax.default_backend() == "cpu":
        return devices
    return max(devices, min(_CASES_PER_ACCELERATOR * devices, usable_cores() // 2))


def _in_threads(
    attempt: Attempt,
    stations: _Stations,
    cases: Sequence[Case],
    threads: int,
    progress: Callable[[Case, float], object],
) -> Iterator[tuple[Case, str]]:
    stopping = threading.Event()

    def one(case: Case) -> tuple[Case, str]:
        def report(share: float) -> None:
            if stopping.is_set():  # Ctrl-C reaches only the main thread.
                raise KeyboardInterrupt
            progress(case, share)

        with stations.least_busy() as work:
            return case, attempt(work, case, report)

    if threads == 1:
        yield from map(one, cases)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(contextvars.copy_context().run, one, case) for case in cases]
        for future in concurrent.futures.as_completed(futures):
            yield future.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give a number of cases at a time, 1 or more.")


def spread(
    attempt: Attempt,
    start: Callable[[], Work],
    cases: Sequence[Case],
    progress: Callable[[Case, float], object],
    *,
    workers: int | None,
    scheduler: str | None,
    on_devices: bool,
) -> Generator[tuple[Case, str], None, None]:
    """Yields each case with the result of its `attempt`, in any order.

    Work on devices runs in threads, since a process takes all of a GPU's memory. Decoders and
    compiled programs release Python's lock.
    """
    if not cases:
        return
    workers = 1 if scheduler else min(workers or _default_workers(on_devices), len(cases))
    if scheduler or (workers > 1 and not on_devices):
        on_worker = _OnWorker(attempt, start, on_devices, uuid.uuid4().hex)
        yield from map_jobs(on_worker, cases, workers=workers, scheduler=scheduler)
    else:
        yield from _in_threads(attempt, _Stations(start, on_devices), cases, workers, progress)

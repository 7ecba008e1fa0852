"""One piece of work for each of many cases, where a failure costs only its own case.

It runs on this host's devices, in local processes or on a Dask cluster.
"""

import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import os
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.host import usable_cores
from surgical_jax.jobs.progress import CaseProgress, Progress
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.media.cases import Case
from surgical_jax.media.sources import check_name, readable
from surgical_jax.storage.files import WriteError

Work = Callable[[Case, Progress], object]
"""It raises UserError to skip the case."""

# One case's decoder cannot keep an accelerator busy.
_CASES_PER_ACCELERATOR = 4


def _attempt(work: Work, case: Case, progress: Progress) -> str:
    """The reason why the case failed, or ""."""
    try:
        check_name(case)
        work(case, progress)
    except WriteError:  # A full disk would fail every case.
        raise
    except (UserError, OSError) as error:
        return readable(str(error))
    except Exception as error:  # Nor may a fault of ours, met in one odd file, end a night's run.
        return readable(f"Unexpected {type(error).__name__}: {error}")
    return ""


class DevicePool:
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
            device = self._cases_in_hand.index(min(self._cases_in_hand))
            self._cases_in_hand[device] += 1
        try:
            with self._placements[device]():
                with self._starting:
                    if device not in self._works:
                        self._works[device] = self._start()
                yield self._works[device]
        finally:
            with self._counting:
                self._cases_in_hand[device] -= 1


# A worker keeps the latest run's model from one case to the next.
_pools_by_run: dict[str, DevicePool] = {}
_choosing = threading.Lock()


@dataclasses.dataclass(frozen=True)
class _OnWorker:
    start: Callable[[], Work]
    on_devices: bool
    run: str

    def __call__(self, case: Case) -> tuple[Case, str]:
        # JAX would take most of each card that it sees, and other workers may share this host.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        with _choosing:
            if self.run not in _pools_by_run:
                _pools_by_run.clear()
                _pools_by_run[self.run] = DevicePool(self.start, self.on_devices)
            pool = _pools_by_run[self.run]
        with pool.least_busy() as work:
            return case, _attempt(work, case, lambda share: None)


def _default_workers(on_devices: bool) -> int:
    if not on_devices:
        return min(usable_cores(), 8)
    import jax

    devices = jax.local_device_count()
    if jax.default_backend() == "cpu":
        return devices
    return max(devices, min(_CASES_PER_ACCELERATOR * devices, usable_cores() // 2))


def _in_threads(
    pool: DevicePool,
    cases: Sequence[Case],
    threads: int,
    progress: Callable[[Case, float], object],
) -> Generator[tuple[Case, str], None, None]:
    stopping = threading.Event()

    def one(case: Case) -> tuple[Case, str]:
        def report(share: float) -> None:
            if stopping.is_set():  # Ctrl-C reaches only the main thread.
                raise KeyboardInterrupt
            progress(case, share)

        with pool.least_busy() as work:
            return case, _attempt(work, case, report)

    if threads == 1:
        yield from map(one, cases)
        return
    executor = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        futures = [executor.submit(contextvars.copy_context().run, one, case) for case in cases]
        for future in concurrent.futures.as_completed(futures):
            yield future.result()
    finally:
        stopping.set()
        executor.shutdown(cancel_futures=True)


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give a number of cases at a time, 1 or more.")


def run_cases(
    start: Callable[[], Work],
    cases: Sequence[Case],
    workers: int | None = None,
    scheduler: str | None = None,
    on_devices: bool = False,
) -> dict[Case, str]:
    """Works through `cases`, and gives the reason for each that failed, in their order.

    Args:
        start: Called once in each process, for each device. It must be picklable, unless the work
            stays in this process.
        workers: Cases in hand at once, without a `scheduler`.
        on_devices: Whether the work uses JAX. It then runs in threads, since a process takes all
            of a GPU's memory. Decoders and compiled programs release Python's lock.
    """
    if not cases:
        return {}
    workers = 1 if scheduler else min(workers or _default_workers(on_devices), len(cases))
    progress, failures = CaseProgress(cases), dict[Case, str]()
    if scheduler or (workers > 1 and not on_devices):
        on_worker = _OnWorker(start, on_devices, uuid.uuid4().hex)
        attempts = map_jobs(on_worker, cases, workers=workers, scheduler=scheduler)
    else:
        attempts = _in_threads(DevicePool(start, on_devices), cases, workers, progress.advance)
    with contextlib.closing(progress), contextlib.closing(attempts):
        for case, failure in attempts:
            progress.finish(case, failure)
            failures[case] = failure
    return {case: failures[case] for case in cases if failures[case]}

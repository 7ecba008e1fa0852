"""One function over many jobs: in this process, in local processes or on a Dask cluster."""

import argparse
import collections
import contextlib
import functools
import itertools
import logging
import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from surgical_jax.errors import UserError, import_extra
from surgical_jax.host import usable_cores
from surgical_jax.storage.permissions import SharingSources
from surgical_jax.tables.text_files import named_encoding, use_encoding

Job = TypeVar("Job")
Result = TypeVar("Result")

_JOBS_PER_WORKER = 3
_MOST_DEFAULT_WORKERS = 8
_CONNECT_SECONDS = 15
_ENCRYPTED_OR_LOCAL = re.compile(r"(tls|wss)://.+|(tcp://)?(localhost|127(\.\d+){3}|\[::1\]):\d+/?")

log = logging.getLogger(__name__)


def add_worker_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=int,
        default=min(usable_cores(), _MOST_DEFAULT_WORKERS),
        help="local processes; 1 works in this process (default here: %(default)s)",
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="work on the Dask cluster at this address, whose workers see the same files",
    )


def map_jobs(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    workers: int,
    scheduler: str | None = None,
) -> Generator[Result, None, None]:
    """Yields `function(job)` for each job, in order, with only a few jobs a worker in flight.

    The function, jobs and results must be picklable, and paths absolute. Dask runs a job again if
    its worker dies, so a job must be safe to repeat. An exception in a job is raised here.
    Closing the generator stops the work.
    """
    if workers < 0:
        raise UserError(f"--workers is {workers}. Give a number of processes, 1 or more.")
    function = functools.partial(_with_encoding, named_encoding(), function)
    jobs = iter(jobs)
    first = list(itertools.islice(jobs, 0 if scheduler else workers))
    jobs, sharing = itertools.chain(first, jobs), SharingSources(function)
    if scheduler:
        results = _on_cluster(sharing, jobs, scheduler)
    elif len(first) > 1:
        results = _in_processes(sharing, jobs, len(first))
    else:
        yield from map(function, jobs)
        return
    with contextlib.closing(results):
        yield from map(sharing.result, results)


def _with_encoding(encoding: str | None, function: Callable[[Job], Result], job: Job) -> Result:
    with use_encoding(encoding):
        return function(job)


def in_order(
    submit: Callable[[Job], Any], jobs: Iterable[Job], window: Callable[[], int]
) -> Iterator[Any]:
    """The results of the futures that `submit` returns, at most `window()` of them pending."""
    pending: collections.deque[Any] = collections.deque()
    for job in jobs:
        pending.append(submit(job))
        while len(pending) >= window():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _exit_when_cut(lifeline: Connection) -> None:
    # Ctrl-C reaches the whole process group, and only the parent should report it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_processes(
    function: Callable[[Job], Result], jobs: Iterator[Job], workers: int
) -> Generator[Result, None, None]:
    context = multiprocessing.get_context("spawn")
    # The pipe closes however this process ends, SIGKILL included.
    lifeline, parent_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _exit_when_cut, (lifeline,))
    try:
        yield from in_order(
            lambda job: pool.submit(function, job), jobs, lambda: _JOBS_PER_WORKER * workers
        )
        pool.shutdown()
    except BrokenProcessPool as error:
        raise UserError(
            "A worker process died, most often for lack of memory. Run the command again with "
            'fewer --workers. A script must keep its work under `if __name__ == "__main__":`.'
        ) from error
    finally:
        parent_end.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def _on_cluster(
    function: Callable[[Job], Result], jobs: Iterator[Job], scheduler: str
) -> Generator[Result, None, None]:
    if not _ENCRYPTED_OR_LOCAL.fullmatch(scheduler):
        raise UserError(
            f"{scheduler} is no tls:// address. Without TLS, anyone who can reach a Dask scheduler "
            "can run code as you and read your videos. Start the cluster with a certificate, as "
            'under "Spreading the work" in docs/how-to/curation.md.'
        )
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    # The last two are Dask's for a certificate that is missing, or that the address does not use.
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(
            f"No Dask scheduler answers at {scheduler}. Give the address that `dask scheduler` "
            "printed, such as tls://HOST:8786, and set the DASK_DISTRIBUTED__COMM__TLS variables "
            "as they were set for it."
        ) from error

    def window() -> int:
        # Asked anew for each job, because a queue may grant workers long after the start.
        return _JOBS_PER_WORKER * max(sum(client.nthreads().values()), 1)

    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", scheduler)
        try:
            yield from in_order(lambda job: client.submit(function, job, pure=False), jobs, window)
        except distributed.KilledWorker as error:
            raise UserError(
                "One job ended several Dask workers in a row, most often for lack of memory. "
                "Raise their --memory-limit and run the command again."
            ) from error
        except distributed.client.FutureCancelledError as error:
            raise UserError(
                f"Lost the Dask scheduler at {scheduler}. Start it and run the command again."
            ) from error

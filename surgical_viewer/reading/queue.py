"""Reads one case at a time, with the one on the screen first."""

import dataclasses
import threading
from collections.abc import Callable, Iterable

# A paused reading keeps its decoder and its place. Any beyond these start again in their turn.
_MOST_PAUSED = 3

Checkpoint = Callable[[], None]
"""Blocks while another case has the turn, and raises `Cancelled` if this one is not wanted."""


class Cancelled(BaseException):
    """Not an Exception, so that no handler on the way out takes it for a fault of the video."""


@dataclasses.dataclass(eq=False)
class _Job:
    thread: threading.Thread | None = None
    repeat: bool = False


class ReadingQueue:
    """Calls `read(case_id, checkpoint)` for each case that is added, and `changed` as states do.

    Each reading has its own thread, so that it can wait at a checkpoint and lose no work, and so
    that the next one need not wait for a slow model to reach that checkpoint.
    """

    def __init__(
        self, read: Callable[[str, Checkpoint], None], changed: Callable[[str], None]
    ) -> None:
        self._read, self._changed = read, changed
        self._turn = threading.Condition()
        self._jobs: dict[str, _Job] = {}  # The first has the turn.
        self._threads: list[threading.Thread] = []
        self._front: str | None = None
        self._closed = False

    def __len__(self) -> int:
        return len(self._jobs)

    def state(self, case_id: str) -> str | None:
        if case_id not in self._jobs:
            return None
        return "reading" if case_id == self._front else "queued"

    def add(self, case_ids: Iterable[str], first: bool = False) -> None:
        """A case that is under way is read once more afterwards, as more may be wanted of it."""
        with self._turn:
            added = {} if self._closed else {i: self._jobs.get(i) or _Job() for i in case_ids}
            self._jobs = added | self._jobs if first else self._jobs | added
            for case_id, job in added.items():
                job.repeat = job.thread is not None
                self._changed(case_id)
            paused = [case_id for case_id, job in list(self._jobs.items())[1:] if job.thread]
            self._jobs |= {case_id: _Job() for case_id in paused[_MOST_PAUSED:]}
            self._pass_turn()

    def cancel(self, case_ids: Iterable[str] | None = None) -> None:
        """All, by default."""
        with self._turn:
            for case_id in list(self._jobs if case_ids is None else case_ids):
                if self._jobs.pop(case_id, None):
                    self._changed(case_id)
            self._pass_turn()

    def close(self) -> None:
        """Waits for the threads, since one that is inside JAX would abort the process's exit."""
        self._closed = True
        self.cancel()
        for thread in self._threads:
            thread.join()

    def _pass_turn(self) -> None:
        before, self._front = self._front, next(iter(self._jobs), None)
        for case_id in {before, self._front} if before != self._front else ():
            if case_id:
                self._changed(case_id)
        if self._front and not (job := self._jobs[self._front]).thread:
            job.thread = threading.Thread(target=self._run, args=(self._front, job), name="reading")
            self._threads = [*filter(threading.Thread.is_alive, self._threads), job.thread]
            job.thread.start()
        self._turn.notify_all()

    def _run(self, case_id: str, job: _Job) -> None:
        def checkpoint() -> None:
            with self._turn:
                while self._jobs.get(case_id) is job and self._front != case_id:
                    self._turn.wait()
                if self._jobs.get(case_id) is not job:
                    raise Cancelled

        try:
            self._read(case_id, checkpoint)
        except Cancelled:
            pass
        finally:
            with self._turn:
                if self._jobs.get(case_id) is job:
                    if job.repeat:
                        self._jobs[case_id] = _Job()
                    else:
                        del self._jobs[case_id]
                    self._changed(case_id)
                    self._pass_turn()

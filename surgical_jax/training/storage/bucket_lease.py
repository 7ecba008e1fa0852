"""One run at a time in a bucket, which has no locks: the holder keeps rewriting a file.

No clocks are compared. A holder that is cut off looks dead, so it checks before it writes.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator

from surgical_jax.errors import UserError
from surgical_jax.storage import buckets

log = logging.getLogger(__name__)
RENEW_SECONDS = 10.0
WATCH_SECONDS = 3 * RENEW_SECONDS
NAME = ".lock"


class Lease:
    def __init__(self, url: str, in_use: UserError) -> None:
        self._url, self._in_use, self._holder = url, in_use, uuid.uuid4().hex.encode()
        self._one_request = threading.Lock()

    def _read(self) -> bytes | None:
        with (
            self._one_request,
            buckets.reaching(self._url) as bucket,
            contextlib.suppress(FileNotFoundError),
        ):
            return bucket.cat_file(f"{self._url}/{NAME}")
        return None

    def _write(self, mode: str) -> bool:
        text = b"%s %s" % (self._holder, uuid.uuid4().hex.encode())
        with (
            self._one_request,
            buckets.reaching(self._url) as bucket,
            contextlib.suppress(FileExistsError),
        ):
            bucket.pipe_file(f"{self._url}/{NAME}", text, mode=mode)
            return True
        return False

    def _is_ours(self) -> bool:
        return (self._read() or b"").startswith(self._holder)

    def _watch(self) -> None:
        log.info("Waiting %g s to see whether %s is still in use.", WATCH_SECONDS, self._url)
        time.sleep(WATCH_SECONDS)

    def _take(self) -> None:
        if (seen := self._read()) is not None:
            self._watch()
            if self._read() not in (seen, None):
                raise self._in_use
            buckets.remove(self._url, NAME)
        # A create whose reply was lost is sent again, and then meets its own file.
        if not self._write("create") and not self._is_ours():
            raise self._in_use

    def _renew(self) -> None:
        with contextlib.suppress(UserError):  # The next try may get through.
            if self._is_ours():
                self._write("overwrite")

    def confirm(self) -> None:
        if not self._is_ours():
            raise UserError(
                f"This run lost its lock on {self._url}, so it stops without writing more. "
                f"Another run took over while this one was out of reach, or {NAME} was deleted. "
                "If no other run is going, run the same command again to resume."
            )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._take()
        done = threading.Event()

        def keep_renewing() -> None:
            while not done.wait(RENEW_SECONDS):
                self._renew()

        renewer = threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            # A lock left behind only delays the next run, so this must not hide how this one ended.
            with contextlib.suppress(UserError):
                if self._is_ours():
                    buckets.remove(self._url, NAME)

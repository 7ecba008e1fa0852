"""The lock that keeps two commands out of one folder."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.errors import UserError

log = logging.getLogger(__name__)

# What cluster file systems answer when they are mounted without locks.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


@contextlib.contextmanager
def exclusive(
    lock_file: Path, busy: str, *, wait: bool = False, quiet: bool = False
) -> Iterator[bool]:
    """Holds `lock_file` for the block, and yields whether the file system has locks at all.

    If another holds it, `busy` is raised as a UserError, or with `wait` logged until it is free.
    The kernel lifts the lock however its holder ends, so it is never stale. A file system
    without locks gets a warning, unless `quiet`.
    """
    import filelock

    # A lock that is merely a file's presence would outlive a killed job, and block its resumption.
    lock = filelock.FileLock(lock_file, thread_local=False, fallback_to_soft=False)
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise UserError(busy) from None
        log.info("%s", busy)
        lock.acquire()
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        if not quiet:
            log.warning("%s has no locks: do not start a second command in it.", lock_file.parent)
    try:
        yield lock.is_locked
    finally:
        lock.release()

"""The hidden drafts in which output is written, and the clearing of those that a kill left.

A file's draft names its process. A folder's draft holds a lock, since it can be large enough to
matter when a container is started again, where process numbers mean nothing.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.locks import exclusive

_NAME = re.compile(r"\.(.*)\.draft-[0-9a-f]{8}(?:-([0-9a-f]{8})-(\d{1,9}))?", re.DOTALL)
_LONGEST_STEM = 50  # Letters of up to four bytes, in a name of up to 255.
_ABANDONED_AFTER_SECONDS = 24 * 3600
_LOCK, _NEW, _OLD = "lock", "new", "old"


@functools.cache
def _machine() -> str:
    """The same wherever a process number means the same process."""
    namespace = Path("/proc/self/ns/pid")
    identity = socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]


def new_draft(target: Path, folder: Path) -> Path:
    """A name in `folder` that nothing else has."""
    stem = target.name[:_LONGEST_STEM]
    return folder / f".{stem}.draft-{uuid.uuid4().hex[:8]}-{_machine()}-{os.getpid()}"


def is_draft(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


@contextlib.contextmanager
def folder_draft(target: Path) -> Iterator[Path]:
    """Yields an empty folder, whose entries replace their namesakes in `target` afterwards.

    If `target` exists the draft lies inside it: it may be a mount point, from which nothing can be
    renamed to the parent, and the parent may be read-only.
    """
    draft = new_draft(target, target if target.is_dir() else target.parent)
    try:
        with exclusive(draft / _LOCK, f"Another command is writing to {target}.", quiet=True):
            (draft / _NEW).mkdir()
            yield draft / _NEW
            if not target.exists():
                (draft / _NEW).rename(target)
                return
            if draft.parent != target:
                draft = draft.rename(target / draft.name)
            _put_in_place(draft)
    finally:
        # If the old entries could not be moved back, the draft is the only place that has them.
        if not _is_half_in_place(draft):
            shutil.rmtree(draft, ignore_errors=True)


def _is_half_in_place(draft: Path) -> bool:
    return (draft / _OLD).is_dir() and (draft / _NEW).is_dir() and any((draft / _NEW).iterdir())


def _put_in_place(draft: Path) -> None:
    """Only renames, which need no space. After a kill, calling it again finishes the work."""
    (draft / _OLD).mkdir(exist_ok=True)
    names = sorted(entry.name for entry in (draft / _NEW).iterdir())
    # All old entries go before a new one comes, so that a reader never mixes the two.
    moves = [(draft.parent / name, draft / _OLD / name) for name in names]
    moves += [(draft / _NEW / name, draft.parent / name) for name in names]
    done = []
    try:
        for source, destination in moves:
            if os.path.lexists(source):
                source.rename(destination)
                done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        with contextlib.suppress(OSError):
            (draft / _OLD).rmdir()
        raise


def _has_ended(machine: str | None, process: str | None) -> bool:
    if machine != _machine() or process is None:
        return False
    try:
        os.kill(int(process), 0)  # Signal 0 is not sent. It only asks whether the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _clear_if_abandoned(draft: Path, name: re.Match[str], target: Path | None) -> None:
    old = time.time() - draft.lstat().st_mtime > _ABANDONED_AFTER_SECONDS
    abandoned = old or _has_ended(name[2], name[3])
    if not draft.is_dir() or draft.is_symlink():
        if abandoned:
            draft.unlink()
        return
    # Some cluster file systems keep locks for each node alone. So a free lock is trusted at once
    # only on a draft of the very folder that is about to be written.
    same_target = target is not None and name[1] == target.name[:_LONGEST_STEM]
    if abandoned or (same_target and (draft / _LOCK).exists()):
        with exclusive(draft / _LOCK, "in use", quiet=True) as locked:
            if not (locked or abandoned):
                return
            if _is_half_in_place(draft):
                _put_in_place(draft)
        shutil.rmtree(draft)  # NFS would not remove the lock while it is open.


def clear_abandoned(folder: Path, target: Path | None = None) -> None:
    """Removes the drafts in `folder` whose commands have ended. It never fails."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for name in filter(None, [_NAME.fullmatch(e.name) for e in entries if e.name[0] == "."]):
            with contextlib.suppress(OSError, UserError):
                _clear_if_abandoned(folder / name[0], name, target)

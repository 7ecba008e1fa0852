"""Output that appears whole or not at all, the locks that guard it, and versioned JSON.

Output is written to a hidden draft, and renamed into place. A kill leaves the draft behind, so a
file's draft names its process. A folder's draft holds a lock, since it can be large enough to
matter when a container is started again, where process numbers mean nothing.
"""

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.storage.permissions import make_folder, pass_on_mode, protect, set_mode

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
    made = make_folder(lock_file.parent)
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
        for folder in made:  # Again, for the sources that were read meanwhile.
            protect(folder)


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
    make_folder(draft.parent)
    try:
        draft.mkdir(0o700)  # Who may read its content is known only at the end.
        with exclusive(draft / _LOCK, f"Another command is writing to {target}.", quiet=True):
            (draft / _NEW).mkdir()
            yield draft / _NEW
            protect(draft / _NEW, target)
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


PathLike = str | os.PathLike[str]

LOCK_FILE = ".lock"

_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EFBIG: "Use a disk that takes larger files",
    errno.EROFS: "Use a disk that can be written to",
}


class WriteError(OSError):
    """The disk takes no more. It is no UserError, for which a job would only skip a file."""

    def __str__(self) -> str:
        remedy = _REMEDIES.get(self.errno or 0, "Put that right")
        return (
            f"Cannot write {self.filename}: {self.strerror}. {remedy}, and run the command again."
        )


def holds_anything(folder: Path) -> bool:
    """Drafts and a lock do not count, nor does the `lost+found` of a newly formatted volume."""
    ignored = LOCK_FILE, "lost+found"
    return any(not is_draft(e) and e.name not in ignored for e in folder.iterdir())


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Call before long work, so that a taken or unwritable output costs the user no time."""
    if re.match(r"\w{2,}:/", str(path)):
        raise UserError(f"Output goes to a local folder, not to {path}. Copy it there afterwards.")
    path = Path(path)
    taken = holds_anything(path) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise UserError(f"{path} already exists. Name another output, or pass --overwrite.")
    place = path if path.is_dir() else next(p for p in path.absolute().parents if p.exists())
    if not (place.is_dir() and os.access(place, os.W_OK | os.X_OK)):
        cause = "is read-only" if place.is_dir() else "is a file"
        raise UserError(f"Cannot write {path}: {place} {cause}. Name another output.")


def claim_folder(folder: Path, owner: str, remedy: str) -> None:
    """Marks a new or empty folder as `owner`'s to write in, and refuses one of the user's."""
    mark = folder / f".{owner}"
    taken = folder.is_file() or (folder.exists() and holds_anything(folder))
    # The mark is looked for last, since another task of a job array may be making it just now.
    if not mark.exists():
        if taken:
            raise UserError(f"{folder} holds files, and no {owner} made it. {remedy}")
        make_folder(folder)
        mark.touch()


def _disk_trouble(error: BaseException) -> int | None:
    """Libraries written in C++ or Rust raise types of their own, but quote the system's words."""
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno if error.errno in _REMEDIES else None
    code = next((code for code in _REMEDIES if os.strerror(code) in str(error)), None)
    return code or (_disk_trouble(error.__cause__) if error.__cause__ else None)


@contextlib.contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Turns a full or read-only disk into a WriteError. Errors name `path`, never its draft."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        named = getattr(error, "filename", None)
        if not isinstance(named, str) or any(map(is_draft, (Path(named), *Path(named).parents))):
            named = os.fspath(path)
        if code := _disk_trouble(error):
            raise WriteError(code, os.strerror(code), named) from error
        if isinstance(error, OSError) and error.filename:
            error.filename = named
        raise


def require_room(folder: Path, size: int) -> None:
    """Fails now if `size` more bytes do not fit. Free space alone would not show a quota."""
    if hasattr(os, "posix_fallocate"):
        with tempfile.TemporaryFile(dir=folder) as probe:
            try:
                os.posix_fallocate(probe.fileno(), 0, size)
            except OSError as error:
                if error.errno in _REMEDIES:
                    raise


# Once for each folder, as a cache may get a million files.
_clear_abandoned_once = functools.lru_cache(maxsize=4096)(clear_abandoned)


@contextlib.contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block ends without an error."""
    path = Path(path)
    draft = new_draft(path, path.parent)
    with writing_to(path):
        make_folder(path.parent)
        _clear_abandoned_once(path.parent.absolute())
        try:
            draft.touch()
            usual = draft.stat().st_mode
            set_mode(draft, 0o600)  # Who may read it is known only at the end.
            yield draft
            set_mode(draft, usual)
            protect(draft, path)
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def whole_directory(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary folder whose content appears at `path` if the block ends well.

    Overwriting replaces only the entries that the block wrote: other files in the folder may be
    the user's own. They are replaced once all is written, so the disk needs room for both.
    """
    path = Path(path).resolve()
    if path.is_file():
        raise UserError(f"{path} is a file. Name a folder for the output.")
    for folder in (path.parent, path):
        clear_abandoned(folder, path)
    refuse_existing(path, overwrite)
    with writing_to(path), folder_draft(path) as draft:
        yield draft


def write_text(path: PathLike, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN. NumPy values and paths become plain ones."""

    def plain(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else os.fspath(item)

    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False, default=plain)


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def write_json_lines(path: PathLike, rows: Iterable[Any]) -> None:
    with whole_file(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(to_json(row) + "\n" for row in rows)


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def check_format_version(stored: Mapping[str, Any], supported: int, path: PathLike) -> None:
    version = stored.get("format_version") if isinstance(stored, Mapping) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so surgical-jax did not write it.")
    if version > supported:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {supported}. "
            "Upgrade surgical-jax."
        )


def keep_copy(path: Path) -> Path:
    """Before a person's work is replaced. No command reads a .bak file, and none removes one."""
    copies = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    pass_on_mode(path, copy := next(copy for copy in copies if not copy.exists()))
    with whole_file(copy) as draft:
        shutil.copy2(path, draft)
    log.warning("%s is replaced. Your version is kept as %s.", path, copy.name)
    return copy

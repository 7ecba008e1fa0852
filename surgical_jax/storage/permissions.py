"""Output is no more readable than the data that it is made from, or than what it replaces.

The readers of videos, pictures, tables and records call `note_source`, and `storage.files` calls
`protect`. Which output stems from which source is not traced: each is held to all that was read.
"""

import contextlib
import logging
import os
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

log = logging.getLogger(__name__)

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_ACCESS_LIST = "system.posix_acl_access"
_INSTALLED = Path(__file__).resolve().parents[2]
_SCRATCH_PREFIX = "surgical-"


class _Gate(NamedTuple):
    """What keeps other accounts from a source: a `folder` above it, or if None its own mode.

    Besides the owner it admits `group`, or nobody. If `listed`, an access list says who that is.
    """

    folder: Path | None
    group: int | None
    listed: bool


class _Access(NamedTuple):
    mode: int
    group: int
    access_list: bytes


_gates: dict[_Gate, Path] = {}
_passed_on: dict[Path, _Access] = {}
_announced: set[str] = set()
_jobs_in_hand: list[None] = []
_starting_job = threading.Lock()


def forget_sources() -> None:
    """For the start of a command, which owes nothing to what its process read before."""
    for kept in (_gates, _passed_on, _announced):
        kept.clear()


def _access(path: Path) -> _Access | None:
    try:
        found = path.stat()
    except OSError:
        return None
    access_list = b""
    with contextlib.suppress(OSError, AttributeError):  # Only Linux has the call.
        access_list = os.getxattr(path, _ACCESS_LIST)
    return _Access(found.st_mode, found.st_gid, access_list)


def _scratch_of(path: Path) -> Path | None:
    """The temporary folder of ours that holds `path`. It is private whatever its content is."""
    temporary = Path(tempfile.gettempdir()).resolve()
    ours = (x for x in path.parents if x.name.startswith(_SCRATCH_PREFIX) and x.parent == temporary)
    return next(ours, None)


def note_source(source: str | os.PathLike[str]) -> None:
    """From now on, output is kept from the accounts that cannot read this file or folder."""
    if not os.path.exists(source):  # noqa: PTH110  It never raises.
        return
    path = Path(source).resolve()
    is_built_in = path.is_relative_to(_INSTALLED) and path.with_name("__init__.py").exists()
    if is_built_in or _scratch_of(path):
        return
    for place in (path, *path.parents):
        if found := _access(place):
            is_folder = stat.S_ISDIR(found.mode)
            needed = stat.S_IXOTH if is_folder else stat.S_IROTH
            if not found.mode & needed:
                group = found.group if found.mode & needed << 3 else None
                gate = _Gate(place if is_folder else None, group, bool(found.access_list))
                _gates.setdefault(gate, place)


class SharingSources(Generic[_Job, _Result]):
    """A function for another process. Each side learns of the sources that the other has read."""

    def __init__(self, function: Callable[[_Job], _Result]) -> None:
        self._function, self._gates, self._process = function, _gates.copy(), os.getpid()

    def __call__(self, job: _Job) -> tuple[_Result, dict[_Gate, Path]]:
        with _starting_job:
            # A cluster's worker outlives a command, and its next may be about other data.
            if not _jobs_in_hand and os.getpid() != self._process:
                _gates.clear()
            _jobs_in_hand.append(None)
        try:
            _gates.update(self._gates)
            return self._function(job), _gates.copy()
        finally:
            _jobs_in_hand.pop()

    @staticmethod
    def result(returned: tuple[_Result, dict[_Gate, Path]]) -> _Result:
        _gates.update(returned[1])
        return returned[0]


def pass_on_mode(path: Path, heir: Path | None = None) -> None:
    """To the `heir` that is about to be written, or else to what replaces it once it is removed."""
    if found := _access(path):
        _passed_on[(heir or path).resolve()] = found


def set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(OSError):  # FAT and some network disks have no modes to set.
        path.chmod(stat.S_IMODE(mode))


def _give_group(path: Path, group: int) -> bool:
    with contextlib.suppress(OSError):  # Only a member of a group can give it a file.
        os.chown(path, -1, group)
    return path.stat().st_gid == group


def _protect(path: Path, earlier: _Access | None, gates: dict[_Gate, Path]) -> None:
    if path.is_symlink() or not (own := _access(path)):
        return
    mode = own.mode
    if earlier and stat.S_IFMT(earlier.mode) == stat.S_IFMT(mode):
        mode = earlier.mode
        if not _give_group(path, earlier.group):  # Another group gets what everyone has.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with contextlib.suppress(OSError):
            if earlier.access_list:
                os.setxattr(path, _ACCESS_LIST, earlier.access_list)
            elif own.access_list:
                os.removexattr(path, _ACCESS_LIST)
    usual = mode
    if gates:
        group, *others = {gate.group for gate in gates}
        # Where there is an access list, the mode's group is not who may read.
        alike = all(gate.listed == bool((earlier or own).access_list) for gate in gates)
        shared = False
        if group is not None and not others and alike:
            shared = path.stat().st_gid == group if earlier else _give_group(path, group)
        mode &= ~(stat.S_IRWXO if shared else stat.S_IRWXO | stat.S_IRWXG)
    if mode != usual and not _announced:
        _announced.add(place := str(next(iter(gates.values()))))
        log.info("Not every account can read %s, so the output is kept from them too.", place)
    if mode != own.mode or earlier:
        set_mode(path, mode)


def protect(path: Path, target: Path | None = None) -> None:
    """Closes a file or folder to the accounts that cannot read the sources.

    If it is the draft of a `target`, so is all within it, and each entry first takes the mode and
    group of the one that it replaces.
    """
    place = target.parent.resolve() / target.name if target else path.resolve()
    above = {place, *place.parents}
    # A folder that holds both the source and the output guards them alike.
    gates = {gate: source for gate, source in _gates.copy().items() if gate.folder not in above}
    if _scratch_of(place):
        gates = {}
    if target is None:
        _protect(place, None, gates)
        return
    for entry in (*path.rglob("*"), path):
        final = place / entry.relative_to(path)
        passed_on = _passed_on.pop(final, None)
        _protect(entry, _access(final) or passed_on, gates)


def make_folder(folder: Path) -> list[Path]:
    """Makes it and its parents, and returns those that are new. They are protected."""
    new = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for place in new:
        protect(place)
    return new

"""Output on volumes, full disks and after kills."""

import errno
import os
import pathlib
import shutil
import subprocess
import sys

import pytest

from surgical_jax.errors import UserError
from surgical_jax.storage import files
from surgical_jax.storage.files import (
    WriteError,
    refuse_existing,
    whole_directory,
    whole_file,
    write_text,
)
from tests.support.full_disk import files_limited_to


def content(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def export(out, text):
    with whole_directory(out, overwrite=True) as draft:
        (draft / "params").mkdir()
        for name in ("config", "params/0", "weights"):
            (draft / name).write_text(text)


def exported(text):
    return dict.fromkeys(("config", "params/0", "weights"), text)


def test_an_existing_folder_is_written_without_touching_its_parent(tmp_path):
    (tmp_path / "volume" / "lost+found").mkdir(parents=True)
    with whole_directory(tmp_path / "volume") as draft:
        assert [entry.name for entry in tmp_path.iterdir()] == ["volume"]
        (draft / "a").write_text("new")
    assert content(tmp_path) == {"volume/a": "new"}


def test_a_failed_write_names_the_output_and_keeps_the_old_one(tmp_path):
    export(tmp_path / "out", "old")
    with files_limited_to(100), pytest.raises(WriteError) as failed:
        export(tmp_path / "out", "new" * 100)
    assert str(failed.value).startswith(f"Cannot write {tmp_path / 'out'}: File too large.")
    assert content(tmp_path / "out") == exported("old")
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize("kind", [RuntimeError, ValueError, Exception, OSError])
def test_a_library_s_own_error_for_a_full_disk_is_explained(tmp_path, kind):
    said = kind(f"write() failed: {os.strerror(errno.ENOSPC)} (os error 28)")
    with pytest.raises(WriteError, match="a.bin: No space.*Free"), whole_file(tmp_path / "a.bin"):
        raise said
    with pytest.raises(kind, match="^a bug$"), whole_file(tmp_path / "a.bin"):
        raise kind("a bug")


@pytest.mark.parametrize("failing", range(6))
@pytest.mark.parametrize("killed", [False, True])
def test_a_swap_that_stops_at_any_rename_is_undone_or_finished(
    tmp_path, monkeypatch, failing, killed
):
    out, calls, rename = tmp_path / "out", [], pathlib.Path.rename
    export(out, "old")

    def flaky(source, target):
        calls.append(source)
        # After a kill, not even the renames that would undo the swap happen.
        if len(calls) == failing + 1 or (killed and len(calls) > failing):
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(pathlib.Path, "rename", flaky)
        export(out, "new")
    visible = {text for name, text in content(out).items() if name[0] != "."}
    assert len(visible) <= 1
    files.clear_abandoned(out, out)
    assert content(out) == exported("new" if killed and failing else "old")


KILLED_WHILE_WRITING = """
import os, sys
from surgical_jax.storage.files import whole_directory, whole_file
with whole_directory("new") as a, whole_directory("empty") as b, whole_file("files/a") as c:
    for file in (a / "half", b / "half", c):
        file.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.integration
def test_drafts_are_cleared_after_a_kill_and_not_before(tmp_path):
    (tmp_path / "empty").mkdir()
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(files.__file__).parents[1])}
    command, pipe = [sys.executable, "-c", KILLED_WHILE_WRITING], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        for folder in (".", "empty", "files"):
            for target in ("new", "empty"):
                files.clear_abandoned(tmp_path / folder, tmp_path / target)
        assert list(content(tmp_path).values()).count("half") == 3
        child.kill()
    for name in ("new", "empty"):
        with whole_directory(tmp_path / name) as draft:
            (draft / "whole").write_text("whole")
    write_text(tmp_path / "files" / "b", "whole")
    assert content(tmp_path) == dict.fromkeys(("new/whole", "empty/whole", "files/b"), "whole")


def test_another_machine_s_drafts_go_after_a_day_or_when_their_folder_is_written(tmp_path):
    names = [".a.draft-0123abcd", ".b.draft-0123abcd-00000000-1", ".notes.draft-final"]
    for name in [*names, ".fresh.draft-0123abcd"]:
        (tmp_path / name).touch()
    for name in names:
        os.utime(tmp_path / name, (0, 0))
    for name in ("out", "other"):
        (tmp_path / f".{name}.draft-0123abcd-00000000-1").mkdir()
        (tmp_path / f".{name}.draft-0123abcd-00000000-1" / "lock").touch()
    export(tmp_path / "out", "new")
    left = sorted(entry.name.split("-")[0] for entry in tmp_path.iterdir())
    assert left == [".fresh.draft", ".notes.draft", ".other.draft", "out"]


def test_an_output_that_cannot_be_made_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="file is a file"):
        refuse_existing(tmp_path / "file" / "a" / "out", overwrite=False)


def test_the_longest_file_name_can_be_written(tmp_path):
    write_text(tmp_path / ("胆" * 85), "a")
    assert content(tmp_path) == {"胆" * 85: "a"}


ON_A_VOLUME = """
import pathlib
from surgical_jax.storage.files import whole_directory
for out, size in (("volume", 40_000), ("volume", 40_001), ("beside", 1)):
    try:
        with whole_directory(out, overwrite=True) as draft:
            (draft / "weights").write_bytes(bytes(size))
    except (OSError, ValueError) as error:
        print(error)
print([(file.name, file.stat().st_size) for file in pathlib.Path("volume").iterdir()])
"""


@pytest.mark.integration
def test_a_real_volume_under_a_read_only_parent_fills_up(tmp_path):
    mounts = (
        'mount -t tmpfs none "$0" && cd "$0" && mkdir volume && '
        'mount -t tmpfs -o size=64k none volume && mount -o remount,ro "$0"'
    )
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.call([*private, mounts, tmp_path]):
        pytest.skip("This system gives a process no mounts of its own")
    command = [*private, mounts + ' && "$1" -c "$2"', tmp_path, sys.executable, ON_A_VOLUME]
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(files.__file__).parents[1])}
    full, read_only, left = subprocess.check_output(
        command, env=environment, text=True
    ).splitlines()
    assert full.startswith(f"Cannot write {tmp_path}/volume: No space left on device.")
    assert f"{tmp_path} is read-only" in read_only
    assert left == "[('weights', 40000)]"

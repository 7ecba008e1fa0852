"""What is written is no more readable than what was read, or than what it replaces."""

import functools
import os
import shutil
import struct
from pathlib import Path
from unittest import mock

import pytest

from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.storage import permissions
from surgical_jax.storage.cache import Cache
from surgical_jax.storage.files import exclusive, keep_copy, whole_directory, whole_file, write_text
from surgical_jax.storage.permissions import note_source
from surgical_jax.tables.reader import read_table
from surgical_jax.training import trainer
from tests.support import runs
from tests.support.colour_model import ColourModel, write_colour_video
from tests.support.narrated_videos import SENTENCES, write_transcript
from tests.support.screening import colour_screener
from vidlpro_jax.commands import main
from vidlpro_jax.prompts import load_prompts
from vidlpro_jax.screening.archive import screen_archive


@pytest.fixture(autouse=True)
def _a_lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    earlier = os.umask(0o002)
    yield
    os.umask(earlier)


@pytest.fixture
def another_group():
    groups = [4321] if os.geteuid() == 0 else list(set(os.getgroups()) - {os.getegid()})
    return groups[0] if groups else pytest.skip("This account is in only one group.")


def mode(path):
    return Path(path).stat().st_mode & 0o7777


def source(file_mode, folder_mode=0o755):
    path = Path("data/t.csv")
    path.parent.mkdir()
    path.write_text("a,b\n1,2\n")
    path.chmod(file_mode)
    path.parent.chmod(folder_mode)
    return path


def open_to_others(folder):
    """As the kernel decides it, from the working folder down."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.stat().st_size]
    assert files
    return [x for x in files if mode(x) & 0o044 and all(mode(p) & 0o011 for p in x.parents[:-1])]


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "expected"),
    [
        (0o644, 0o755, 0o664),
        (0o444, 0o711, 0o664),
        (0o600, 0o755, 0o600),
        (0o640, 0o755, 0o660),
        (0o644, 0o700, 0o600),
        (0o644, 0o750, 0o660),
    ],
)
def test_output_has_the_readers_of_its_source(file_mode, folder_mode, expected):
    Path("link.csv").symlink_to(source(file_mode, folder_mode))
    with whole_file("one.txt") as file, whole_directory("out") as folder:
        (folder / "deep").mkdir()
        (folder / "deep/two.txt").touch()
        list(read_table("link.csv", ["a", "b"]))  # The source may be read last.
        assert mode(file) == 0o600 and mode(folder.parent) == 0o700
    assert mode("one.txt") == mode("out/deep/two.txt") == expected
    assert mode("out") & 0o666 == expected


def test_a_folder_round_both_source_and_output_changes_nothing():
    note_source(source(0o664, 0o770))
    write_text("data/out/a.txt", "")
    assert (mode("data/out"), mode("data/out/a.txt")) == (0o775, 0o664)


@pytest.mark.parametrize("earlier", [0o600, 0o640, 0o666])
def test_what_is_rewritten_keeps_its_mode_and_group(earlier, another_group):
    def write():
        write_text("a.txt", "")
        with whole_directory("out", overwrite=True) as folder:
            write_text(folder / "deep/b.txt", "")

    write()
    modes = {"a.txt": earlier, "out/deep/b.txt": earlier, "out/deep": 0o2750, "out": 0o700}
    for path, its_mode in modes.items():
        os.chown(path, -1, another_group)
        Path(path).chmod(its_mode)
    write()
    assert {path: mode(path) for path in modes} == modes
    assert {Path(path).stat().st_gid for path in modes} == {another_group}
    note_source(source(0o600))
    write()
    assert mode("a.txt") == mode("out/deep/b.txt") == 0o600


def test_a_backup_has_the_mode_of_its_file():
    assert mode(keep_copy(source(0o600))) == 0o600


def test_only_the_group_of_the_source_may_read(another_group, monkeypatch):
    os.chown(path := source(0o640), -1, another_group)
    note_source(path)
    write_text("a.txt", "")
    assert (mode("a.txt"), Path("a.txt").stat().st_gid) == (0o660, another_group)
    monkeypatch.setattr(os, "chown", lambda *_: None)  # As for someone who is no member.
    write_text("b.txt", "")
    assert mode("b.txt") == 0o600


def test_an_access_list_is_kept_and_its_mask_is_not_taken_for_the_group():
    path, name, nobody = source(0o600), "system.posix_acl_access", 2**32 - 1
    entries = (1, 6, nobody), (2, 4, 4321), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *each) for each in entries)
    try:
        os.setxattr(path, name, listed)
    except OSError:
        pytest.skip("This disk has no access lists.")
    write_text(path, "")
    assert (os.getxattr(path, name), mode(path)) == (listed, 0o640)
    note_source(path)
    write_text("a.txt", "")
    assert mode("a.txt") == 0o600


def test_a_private_entry_leaves_a_shared_cache_open():
    with exclusive(Path("out/.lock"), ""):
        note_source(source(0o600))
    cache = Cache(Path("shared"))
    cache.put("kind", "key", 1)
    entry = cache.path("kind", "key")
    assert (mode("out"), mode(entry), mode(entry.parent)) == (0o700, 0o600, 0o775)


@pytest.mark.integration
def test_workers_and_their_parent_learn_what_the_other_has_read():
    list(map_jobs(note_source, [source(0o600)] * 2, workers=2))
    list(map_jobs(functools.partial(write_text, text=""), ["a.txt", "b.txt"], workers=2))
    assert mode("a.txt") == mode("b.txt") == 0o600


def test_built_in_prompts_are_nobodys_data(monkeypatch):
    monkeypatch.setattr(permissions, "_access", pytest.fail)
    assert load_prompts("cholec80")


def test_an_archive_that_is_made_anew_keeps_its_modes():
    write_colour_video(Path("videos/a.mp4"), ("red", 3))
    screen_archive("videos", "out", colour_screener())
    modes = {"out/a": 0o750, "out/a/contact_sheet.html": 0o600, "out/outside.csv": 0o640}
    for path, its_mode in modes.items():
        Path(path).chmod(its_mode)
    screen_archive("videos", "out", colour_screener(threshold=0.6), overwrite=True)
    assert {path: mode(path) for path in modes} == modes


@pytest.mark.integration
@pytest.mark.parametrize("private", ["videos", "videos/a.mp4"])
@pytest.mark.parametrize(
    "line",
    [
        "prepare clips.csv --workers 1 --validation_share 0",
        "curate videos --workers 1 --max_frames 2 --validation_share 0",
        "phases videos --model m --prompts prompts.csv",
        "phases videos/a.mp4 --model m --prompts prompts.csv",
        "embed videos --model m",
        "index videos --model m",
        "screen videos --prompts prompts.csv --blank",
    ],
)
def test_no_command_opens_up_a_private_video(line, private, monkeypatch):
    monkeypatch.setattr("vidlpro_jax.weights.kinds.model_kind", lambda model: "vidlpro")
    monkeypatch.setattr("vidlpro_jax.inference.model.load", lambda *_, **__: ColourModel())
    write_transcript(write_colour_video(Path("videos/a.mp4"), ("red", 50)), SENTENCES[:1])
    Path("clips.csv").write_text("video,start,end,caption\nvideos/a.mp4,0,2,red\n")
    Path("prompts.csv").write_text("label,prompt\ninside,red\noutside,blue\n")
    Path(private).chmod(mode(private) & 0o700)
    Path("out").mkdir()
    assert main([*line.split(), "--out", "out"]) == 0
    assert not open_to_others("out") and mode("out") == 0o775
    assert not [path for path in Path("cache").rglob("*.npy") if mode(path) & 0o077]
    if line.startswith("index"):
        assert main(["search", "out", "red", "--model", "m", "--out", "found"]) == 0
        assert not open_to_others("found")


@pytest.mark.integration
def test_a_workdir_is_as_private_as_its_records(tmp_path, monkeypatch):
    records = runs.tiny_records("vidlpro", tmp_path / "data")
    Path(records).chmod(0o700)
    write_text("run/notes.txt", "It was made before the run.")
    monkeypatch.setattr(trainer, "claim", mock.Mock(side_effect=UserError("Far enough.")))
    assert runs.train_here("vidlpro", runs.flags("vidlpro", records, tmp_path / "run")) == 2
    assert trainer.claim.called and mode("run") == 0o700


@pytest.mark.integration
def test_an_export_is_as_private_as_its_model():
    shutil.copytree(Path(runs.__file__).parents[1] / "fixtures/v1/vidlpro-run/model", "run")
    Path("run").chmod(0o700)
    assert main(["export", "--model", "run", "--out", "exported"]) == 0
    assert not open_to_others("exported")

"""The runner, with work that copies a case's bytes, so that no video is needed."""

import errno
import logging
import os
import threading
from pathlib import Path

import pytest

from surgical_jax.errors import UserError
from surgical_jax.jobs.progress import CaseProgress
from surgical_jax.media.cases import Case, find_cases
from surgical_jax.storage.files import WriteError, exclusive
from tests.support.archives import contents
from vidlpro_jax.archive import ledger
from vidlpro_jax.archive.batch import cases_of, update_archive


def copy(case, draft, progress):
    content = b"".join(part.read_bytes() for part in case.parts)
    progress(0.5)
    if content == b"broken":
        raise UserError(f"{case} is broken.")
    if content == b"odd":
        raise IndexError("a fault")
    if content == b"full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    for path in (draft / "copy.txt", draft / "again.txt") if draft.is_dir() else [draft]:
        path.write_bytes(content)


def start():
    return copy


def list_cases(batch, draft):
    (draft / "all.csv").write_text(" ".join(case.name for case in batch.cases))


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in "abc":
        (tmp_path / "videos" / f"{name}.mp4").write_text(name)
    return tmp_path / "videos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(videos, out):
    def again(source=videos, out=out, start=start, **options):
        usual = {"command": "copy", "settings": {"weights": "w", "step": 1}, "workers": 1}
        cases = source if isinstance(source, list) else find_cases(source)
        return update_archive(cases, out, start, summarise=list_cases, **usual | options)

    return again


def test_only_new_changed_and_missing_cases_are_done_again(run, videos, out):
    assert run().added == ["a", "b", "c"]
    os.utime(videos / "a.mp4", (0, 0))
    assert run(start=None).kept == ["a", "b", "c"]
    (videos / "b.mp4").write_text("B")
    (out / "c" / "copy.txt").unlink()
    (videos / "d.mp4").write_text("d")
    (videos / "a.mp4").unlink()
    batch = run()
    assert (batch.added, batch.kept, batch.removed) == (["b", "c", "d"], [], ["a"])
    assert [(out / name / "copy.txt").read_text() for name in "abcd"] == list("aBcd")
    assert (out / "all.csv").read_text() == "b c d"


def test_a_failure_costs_its_own_case_and_is_tried_again(run, videos, out):
    (videos / "a.mp4").write_text("broken")
    (videos / "b.mp4").write_text("odd")
    assert run().skipped == [
        {"source": "a", "reason": f"{videos}/a.mp4 is broken."},
        {"source": "b", "reason": "Unexpected IndexError: a fault"},
    ]
    assert [path.name for path in out.iterdir() if path.is_dir() and path.name != ".cases"] == ["c"]
    (videos / "a.mp4").write_text("mended")
    assert run().added == ["a"]


def test_nothing_usable_and_a_full_disk_end_the_run(run, videos):
    (videos / "a.mp4").write_text("broken")
    with pytest.raises(UserError, match="No video was usable.\n.*a.mp4 is broken"):
        run(videos / "a.mp4")
    (videos / "b.mp4").write_text("full")
    with pytest.raises(WriteError, match="Free some space"):
        run(settings={"weights": "others, since nothing was made"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"weights": "x", "step": 1}}, "by another model"),
        ({"settings": {"weights": "w", "step": 2}}, "with step 1"),
        ({"settings": {"weights": "w", "step": 1, "screen": "s"}}, "with screen null"),
        ({"command": "other"}, "by `vidlpro copy`"),
    ],
)
def test_results_of_other_settings_are_never_mixed(run, videos, out, change, message):
    run()
    (out / "a" / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(UserError, match=message):
        run(**change)
    assert contents(out) == before
    assert run(videos / "c.mp4", overwrite=True, **change).added == ["c"]
    left = {name for name in contents(out) if name[0] != "."}
    assert left == {"a", "a/notes.txt", "c", "c/copy.txt", "c/again.txt", "all.csv", "archive.json"}
    assert run(overwrite=True, **change).kept == ["c"]


def test_the_users_files_are_replaced_only_with_overwrite(run, videos, out, tmp_path):
    run()
    for name in "ab":
        (out / name / "copy.txt").write_text("corrected")
    (out / "d").mkdir()
    (out / "d" / "copy.txt").write_text("mine")
    for name in "bd":
        (videos / f"{name}.mp4").write_text("new")
    batch = run()
    assert batch.kept == ["a", "c"]
    assert "has been edited" in batch.skipped[0]["reason"]
    assert "did not write it" in batch.skipped[1]["reason"]
    assert [(out / name / "copy.txt").read_text() for name in "abd"] == ["corrected"] * 2 + ["mine"]
    assert run(overwrite=True).added == ["a", "b", "d"]

    (tmp_path / "c.mp4").write_text("a namesake")
    with pytest.raises(UserError, match="is of another video"):
        run(tmp_path / "c.mp4")
    assert run(videos.rename(tmp_path / "moved")).added == list("abcd")
    with pytest.raises(UserError, match="already exists"):
        run(tmp_path / "moved", out=tmp_path / "moved")


def test_a_second_command_is_refused(run, out):
    with exclusive(out / ".lock", ""), pytest.raises(UserError, match="Another command"):
        run()


@pytest.mark.parametrize("suffix", ["", ".txt"])
def test_a_stop_at_any_change_to_the_disk_loses_nothing(run, videos, tmp_path, monkeypatch, suffix):
    """Case a has changed, so its old results must never pass for the new ones."""

    def prepared(out):
        (videos / "a.mp4").write_text("old")
        run(videos / "a.mp4", out, suffix=suffix)
        (videos / "a.mp4").write_text("the new")
        os.utime(videos / "a.mp4", (0, 0))
        return out

    def stopping(function):
        def counted(*arguments, **keywords):
            nonlocal left
            left -= 1
            if left < 0:  # As after a kill, nothing more reaches the disk.
                raise KeyboardInterrupt
            return function(*arguments, **keywords)

        return counted

    (videos / "c.mp4").unlink()
    run(out=prepared(tmp_path / "whole"), suffix=suffix)
    stops, left = 0, -1
    while left < 0:
        out, left = prepared(tmp_path / str(stops)), stops
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(Path, name, stopping(getattr(Path, name)))
            try:
                run(out=out, suffix=suffix)
            except KeyboardInterrupt:
                stops += 1
        with monkeypatch.context() as patch:
            patch.setattr("surgical_jax.storage.files._has_ended", lambda *process: True)
            run(out=out, suffix=suffix)
        assert contents(out) == contents(tmp_path / "whole"), stops
    assert stops > 8


def test_names_stay_inside_the_folder_and_apart(run, videos, out):
    names = ["../up", "a/b", "a_b", "all.csv", "archive.json", ".cases", "é" * 300]
    batch = run([Case(name, (videos / "a.mp4",)) for name in names])
    outputs = {batch.output_of(name) for name in names}
    assert len(outputs) == len(batch.added) == len(names)
    assert all(path.parent == out and (path / "copy.txt").exists() for path in outputs)
    assert ledger.output_name("case 12 (2)") == "case 12 (2)"
    with pytest.raises(UserError, match="2 cases are named a"):
        cases_of([videos / "a.mp4", Case("A", (videos / "b.mp4",))], "files")


def test_threads_share_one_start_and_stop_together(run, videos):
    starts, together, stopped = [], threading.Barrier(3, timeout=60), []

    def work(case, draft, progress):
        together.wait()
        if case.name == "a":
            raise OSError(errno.ENOSPC, "full")
        try:
            while True:
                progress(0.5)
        finally:
            stopped.append(case.name)

    with pytest.raises(WriteError):
        run(start=lambda: starts.append(1) or work, workers=3, on_devices=True)
    assert (starts, sorted(stopped)) == ([1], ["b", "c"])


def test_time_left_follows_the_bytes_and_ignores_failures(videos, caplog):
    for name, size in {"a": 100, "b": 900, "c": 300}.items():
        (videos / f"{name}.mp4").write_bytes(bytes(size))
    cases, now = find_cases(videos), 0
    progress = CaseProgress(cases, lambda: now)
    with caplog.at_level(logging.INFO):
        progress.finish(cases[1], "Broken.")
        progress.advance(cases[0], 0.5)
        now = 40
        progress.finish(cases[0], "")
        progress.finish(cases[2], "")
    expected = ["Skipped b: Broken.", "2 of 3 done: a, about 02:00 left", "3 of 3 done: c"]
    assert caplog.messages == expected

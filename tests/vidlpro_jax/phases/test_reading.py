"""Reading coarsely, and live, with a tiny tower on videos whose colour is their phase."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import vidlpro_jax
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.media import live
from surgical_jax.media.video import Recording
from surgical_jax.timeline.timeline import read_timeline
from tests.support import towers
from tests.support.camera import camera
from tests.support.labelled_operations import frames_of, in_order, write_labelled_operations
from tests.support.numbered_videos import write_video
from vidlpro_jax.archive.timelines import archive_phases
from vidlpro_jax.commands import main
from vidlpro_jax.phases.fitting.fit import fit

pytestmark = pytest.mark.integration
NEW = [("red", 71), ("green", 45), (None, 23), ("green", 50), ("blue", 62)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    towers.dinov2().save_pretrained(folder / "tower")
    operations = {"a": in_order(60, 90, 70), "b": in_order(160, 70, 60)}
    records = write_labelled_operations(folder, operations)
    fit(records, folder / "with-probe", folder / "tower", cache=folder / "cache")
    prepare_clips(folder / "phases.csv", folder / "plain", workers=1)
    fit(folder / "plain", folder / "model", folder / "tower", cache=folder / "cache")
    for name in ("new/new.mp4", "new.ts"):
        write_video(
            folder / name, frames_of(NEW), 1, options={"x264-params": "keyint=5:scenecut=0"}
        )
    return folder


@pytest.fixture
def times_read(monkeypatch):
    def frames(self, times, *rest, **options):
        found.extend(times)
        return original(self, times, *rest, **options)

    found, original = [], Recording.frames
    monkeypatch.setattr(Recording, "frames", frames)
    return found


def test_a_coarse_reading_finds_the_boundaries_of_every_step(folder, tmp_path, times_read):
    model, video = vidlpro_jax.load(folder / "model"), folder / "new" / "new.mp4"
    shares, beginnings = [], []
    coarse = model.phases(video, cache=tmp_path, progress=shares.append, so_far=beginnings.append)
    assert len(set(times_read)) == len(times_read) < 251 / 4
    assert sum(time % 5000 == 0 for time in times_read[:17]) >= 16, "It starts on keyframes."
    assert shares == sorted(shares) and beginnings[0].edges[-1] < 251
    times_read.clear()
    assert model.phases(video, cache=tmp_path).to_dict() == coarse.to_dict() and not times_read

    fine = model.phases(video, step=1, cache=False)
    assert len(times_read) == 251 and "coarse_step" not in fine.settings
    assert np.array_equal(coarse.edges, fine.edges) and coarse.settings["coarse_step"] == 16
    ends = [(x.label, x.end) for x in coarse.segments]
    assert ends == [("red", 71), ("green", 116), (None, 139), ("green", 189), ("blue", 251)]
    assert ends == [(x.label, x.end) for x in fine.segments]


@pytest.mark.parametrize(("name", "causal"), [("with-probe", False), ("model", True)])
def test_instruments_and_causal_timelines_keep_every_step(folder, times_read, name, causal):
    vidlpro_jax.load(folder / name).phases(folder / "new.ts", causal=causal, cache=False)
    assert len(times_read) == 251


def test_an_archive_of_every_step_resumes_and_a_coarse_one_is_not_taken_for_it(folder, tmp_path):
    def archive(out, **options):
        archive_phases(folder / "new", folder / "model", tmp_path / out, cache=tmp_path, **options)
        return read_timeline(tmp_path / out / "new").settings.get("coarse_step")

    assert (archive("fine", step=1), archive("fine"), archive("coarse")) == (None, None, 16)
    with pytest.raises(UserError, match="coarse_step 16"):
        archive("coarse", step=1)


def test_live_on_a_stream_gives_the_causal_timeline(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(live, "_MOST_BEHIND_SECONDS", np.inf)  # However busy this machine is.
    model, out = folder / "with-probe", tmp_path / "out"
    with camera(folder / "new.ts") as address:
        assert main(["live", address, f"--model={model}", f"--out={out}", "--wait=0"]) == 0
    printed = capsys.readouterr()
    lines, found = list(map(json.loads, printed.out.splitlines())), read_timeline(out)
    causal = vidlpro_jax.load(model).phases(folder / "new.ts", causal=True, cache=False)
    assert found.segments == causal.segments and found.settings == causal.settings
    np.testing.assert_allclose(found.instruments["probe"], causal.instruments["probe"], atol=1e-6)
    assert [x["label"] or "" for x in lines] == causal.main.labels_at(np.arange(251)).tolist()
    assert [x["time"] for x in lines if not x["seen"]] == list(range(116, 139))
    for line in (lines[10], lines[100], lines[230]):
        assert line["remaining_low"] < 251 - line["time"] < line["remaining_high"]
    assert lines[10]["remaining_seconds"] > 150 > 50 > lines[230]["remaining_seconds"]
    written = b"".join(path.read_bytes() for path in out.iterdir())
    assert "secret" not in printed.err and b"secret" not in written


def test_ctrl_c_leaves_the_timeline_so_far(folder, tmp_path):
    growing = tmp_path / "case.ts"
    growing.write_bytes((folder / "new.ts").read_bytes())
    words = ["live", growing, "--model", folder / "model", "--wait=1000"]
    command = [sys.executable, "-m", "vidlpro_jax", *words]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        for _ in range(100):
            json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        count = 100 + len(process.stdout.readlines())
    [out] = tmp_path.glob("live-*")
    timeline = read_timeline(out)
    assert (process.returncode, timeline.edges[-1], timeline.case.path) == (0, count, growing)

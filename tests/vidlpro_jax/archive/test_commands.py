"""`phases` and `embed` over folders, with real networks, kills, Dask workers and devices."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import vidlpro_jax
from benchmarks.usage import usage
from surgical_jax.media.video import read_frames
from surgical_jax.timeline.timeline import read_timeline
from tests.support.archives import assert_same_timeline, contents, durations, write_archive
from tests.support.dask_cluster import dask_cluster
from tests.support.fitted_models import write_models
from tests.support.labelled_operations import frames_of, in_order
from tests.support.numbered_videos import write_frames, write_video
from tests.support.runs import ROOT
from tests.support.screening import colour_screener
from vidlpro_jax.archive.models import share_model
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.commands import main
from vidlpro_jax.phases.backbone import load_backbone

pytestmark = pytest.mark.integration

# The third case is killed once its files are drafted.
KILLED = """
import os, signal, sys
from vidlpro_jax.commands import main
from surgical_jax.timeline.timeline import Timeline

write = Timeline.write

def write_and_die(timeline, folder):
    write(timeline, folder)
    if timeline.case.name == "case3":
        os.kill(os.getpid(), signal.SIGKILL)

Timeline.write = write_and_die
main(sys.argv[1:])
"""

# Prints where each batch of frames was computed, and where its weights lay.
ON_THREE_DEVICES = """
import json, sys, threading
import jax
jax.config.update("jax_num_cpu_devices", 3)
from vidlpro_jax.commands import main
from vidlpro_jax.inference import fixed_shapes

run, places, all_busy = fixed_shapes.run, set(), threading.Barrier(3, timeout=300)

def watched(network, method, params, *inputs):
    result = run(network, method, params, *inputs)
    place = (result.device.id, jax.tree.leaves(params)[0].device.id, id(params))
    if place not in places:
        places.add(place)
        all_busy.wait()
    return result

fixed_shapes.run = watched
assert main(sys.argv[1:]) == 0
print(json.dumps(sorted(place[:2] for place in places)))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two models, an archive with one broken video, and in `whole` one plain run over it."""
    folder = tmp_path_factory.mktemp("archive")
    write_models(folder)
    (write_archive(folder / "videos", 4) / "broken.mp4").write_text("no video")
    assert main(phases_words(folder, folder / "whole")) == 0
    return folder


def phases_words(folder, out):
    return ["phases", f"{folder}/videos", f"--model={folder}/fitted", f"--out={out}", "--no_cache"]


def python(code, words):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", code, *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    """Gives a command's JSON, or its message if it must fail."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def command(*words, fails=False):
        code = main([*map(str, words), "--json"])
        printed = capsys.readouterr()
        assert code == 2 * fails, printed.err
        return printed.err if fails else json.loads(printed.out)

    return command


def test_an_operations_folder_is_what_the_command_gives_for_it_alone(folder, run, tmp_path):
    run("phases", "videos/case2.mp4", "--model=fitted", "--out", tmp_path / "one")
    assert contents(tmp_path / "one") == contents(folder / "whole" / "case2")
    expected = vidlpro_jax.load("fitted").phases("videos/case2.mp4")
    assert list(expected.instruments) == ["probe"]
    assert_same_timeline(read_timeline(tmp_path / "one"), expected)
    totals = {name: sum(row.values()) for name, row in durations(folder / "whole").items()}
    assert totals == {"case1": 18, "case2": 21, "case3": 24, "case4": 27}
    assert [each["source"] for each in read_archive(folder / "whole").skipped] == ["broken"]


def test_a_kill_and_a_second_run_give_the_same_bytes(folder, run, tmp_path):
    words = phases_words(folder, tmp_path / "out")
    killed = python(KILLED, words)
    assert killed.returncode == -9 and "3 of 5 done: case2, about" in killed.stderr
    result = run(*words)
    assert (result["kept"], result["added"]) == (["case1", "case2"], ["case3", "case4"])
    assert contents(tmp_path / "out") == contents(folder / "whole")


def test_two_dask_workers_give_the_same_bytes(folder, run, tmp_path):
    words = "videos", "--model=fitted", "--no_cache", "--out"
    with dask_cluster(tmp_path) as (address, _):
        run("phases", *words, tmp_path / "out", "--scheduler", address)
        run("embed", *words, tmp_path / "there", "--scheduler", address)
    assert contents(tmp_path / "out") == contents(folder / "whole")
    run("embed", *words, tmp_path / "here")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_each_device_works_with_one_copy_of_the_model(folder, tmp_path):
    done = python(ON_THREE_DEVICES, phases_words(folder, tmp_path / "out"))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[0, 0], [1, 1], [2, 2]]
    assert contents(tmp_path / "out") == contents(folder / "whole")


def test_a_worker_refuses_other_weights(folder, tmp_path):
    shutil.copytree(folder / "fitted", tmp_path / "model")
    sent = pickle.dumps(share_model(tmp_path / "model", vidlpro_jax.load))
    assert len(sent) < 1000
    shutil.copytree(folder / "vidlpro", tmp_path / "model", dirs_exist_ok=True)
    with pytest.raises(vidlpro_jax.UserError, match="finds other weights"):
        pickle.loads(sent).on_this_device()


def test_prompts_and_a_table_of_parts(run, tmp_path):
    (tmp_path / "cases.csv").write_text("operation,video\nboth,case1.mp4\nboth,case2.mp4\n")
    words = "phases", "videos", "--cases", tmp_path / "cases.csv", "--out", tmp_path / "out"
    assert "--prompts" in run(*words, "--model=vidlpro", fails=True)
    assert "Leave out --smooth" in run(*words, "--model=fitted", "--smooth=5", fails=True)
    assert run(*words, "--model=vidlpro", "--prompts=cholec80")["added"] == ["both"]
    assert sum(durations(tmp_path / "out")["both"].values()) == 39
    assert "by another model" in run(*words, "--model=fitted", fails=True)


@pytest.mark.parametrize("videos", ["videos/case4.mp4", "videos"])
def test_the_flag_screen_reaches_one_video_and_an_archive(run, tmp_path, monkeypatch, videos):
    monkeypatch.setattr("vidlpro_jax.commands._flags.screener", lambda args: colour_screener())
    run("phases", videos, "--model=fitted", "--screen", "--out", tmp_path / "out")
    last = read_timeline(tmp_path / "out" / ("case4" * (videos == "videos"))).segments[-1]
    assert (last.note, last.end) == ("outside the body", 27)


def test_frames_stay_one_recording_and_odd_folders_get_a_message(run, tmp_path):
    frames = write_frames(tmp_path / "frames", {f"{n:06}.png": n for n in range(9)})
    words = "phases", frames, "--model=fitted", "--out"
    assert run(*words, tmp_path / "out")["segments"][-1]["end"] == 9
    write_video(frames / "stray.mp4", 5)
    assert "mixes 9 frames" in run(*words, tmp_path / "other", fails=True)
    shutil.rmtree(frames)
    frames.mkdir()
    assert "holds no videos" in run(*words, tmp_path / "other", fails=True)
    assert not (tmp_path / "other").exists()


def test_embed_gives_each_kind_of_models_own_vectors(folder, run, tmp_path):
    from tests.support import towers

    towers.dinov2().save_pretrained(tmp_path / "tower")
    video = write_video(tmp_path / "op.mp4", frames_of(in_order(3, 3, 3)), fps=1)
    frames = list(read_frames(video, range(0, 9000, 1000)))

    def embedded(model, *flags):
        run("embed", video, "--model", model, "--out", tmp_path / "out", "--overwrite", *flags)
        with np.load(tmp_path / "out" / "op.npz") as file:
            assert file["times"].tolist() == list(range(9))
            return file["vectors"]

    expected = vidlpro_jax.load("vidlpro").embed_videos(frames)
    np.testing.assert_allclose(embedded("vidlpro", "--window=1", "--frames=1"), expected, atol=1e-6)
    for model, tower in {"fitted": "vidlpro", tmp_path / "tower": tmp_path / "tower"}.items():
        np.testing.assert_equal(embedded(model), list(map(load_backbone(tower).live, frames)))
    words = "embed", video, "--model=fitted", "--window=3", "--out", tmp_path / "no"
    assert "one frame at a time" in run(*words, fails=True)


@pytest.mark.full
def test_memory_is_flat_and_time_linear_in_the_cases(folder, tmp_path):
    video = write_video(tmp_path / "op.mp4", frames_of(in_order(30, 60, 30)), fps=1)
    costs = {}
    for count in (1, 20, 200):
        (videos := tmp_path / str(count)).mkdir()
        for number in range(count):
            shutil.copy(video, videos / f"case{number}.mp4")
        words = videos, "--model", folder / "fitted", "--no_cache", "--out", f"{videos}-out"
        costs[count] = usage("vidlpro", "phases", *words)
    print(costs)
    assert costs[200].peak_bytes < 1.2 * costs[20].peak_bytes
    assert costs[200].cpu_seconds < 10 * costs[20].cpu_seconds

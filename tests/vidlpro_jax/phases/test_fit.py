"""`vidlpro fit` and all that takes its model, with a tiny tower on videos of three colours."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidlpro_jax
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.media.video import read_frames
from surgical_jax.operations import hashed_names
from surgical_jax.storage.files import read_json, write_json
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.timeline import read_timeline
from tests.support import towers
from tests.support.labelled_operations import frames_of, in_order, write_labelled_operations
from tests.support.numbered_videos import write_frames, write_truncated_video, write_video
from vidlpro_jax.archive.timelines import archive_phases
from vidlpro_jax.commands import main
from vidlpro_jax.phases.backbone import Backbone
from vidlpro_jax.phases.fitting import fit as fitting

pytestmark = pytest.mark.integration
OPERATIONS = {"a": in_order(20, 30, 15), "b": in_order(30, 20, 20), "c": in_order(15, 40, 25)}
NEW = in_order(24, 36, 18)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    towers.dinov2().save_pretrained(folder / "tower")
    records = write_labelled_operations(folder, OPERATIONS)
    write_labelled_operations(folder / "new", {"new": NEW})
    fitting.fit(records, folder / "model", folder / "tower", cache=folder / "cache")
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    """Gives a command's JSON, or its message if it must fail."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def command(*words, fails=False, out="out"):
        extra = ["--backbone=tower", "--cache=cache"] * (words[0] == "fit")
        extra += [f"--out={tmp_path / out}"] * (words[0] != "score")
        code = main([words[0], *extra, *map(str, words[1:]), "--json"])
        printed = capsys.readouterr()
        assert code == 2 * fails, printed.err
        return printed.err if fails else json.loads(printed.out)

    return command


def test_the_report_gives_every_score_beside_its_controls(folder):
    results = read_json(folder / "model" / "results.json")
    assert (results["folds"], results["count"]) == (3, 215)
    assert set(results["baselines"]) == {
        "majority",
        "each_frame",
        "order_only",
        "elapsed_share",
        "elapsed_time",
    }
    assert "Order alone" in (folder / "model" / "table.md").read_text()
    assert results["video_accuracy"] > 0.95 > results["baselines"]["elapsed_share"]["accuracy"]
    assert results["by_mode"]["causal"]["accuracy"] > 0.85
    assert results["instruments"]["map"] > 0.95 and not results["warnings"]
    green = results["durations"]["by_label"]["green"]
    assert [true for true, _ in green["pairs"]] == [30, 20, 40] and green["coverage"] == 1
    assert results["duration_error_seconds"] < 2
    for name in ("report.html", "README.md", "config.json", "results.json"):
        assert str(folder) not in (folder / "model" / name).read_text()


def test_a_second_fit_computes_no_feature_and_gives_the_same_model(run, folder, monkeypatch):
    monkeypatch.setattr(Backbone, "picture", None)
    results = run("fit", "--data=records")
    assert results["weights"] == read_json(folder / "model" / "config.json")["fingerprint"]


def test_a_timeline_with_instruments_that_score_reads(run, tmp_path):
    timeline = run("phases", "new/new.mp4", "--model=model")
    assert [each["label"] for each in timeline["segments"]] == ["red", "green", "blue"]
    assert [each["end"] for each in timeline["segments"]] == pytest.approx([24, 60, 78], abs=1)
    for label, seconds in NEW:
        low, high = timeline["intervals"][label]
        assert seconds - 20 < low < seconds < high < seconds + 20
    rows = list(csv.DictReader((tmp_path / "out" / "instruments.csv").read_text().splitlines()))
    assert [float(row["time"]) for row in rows] == list(range(78))
    assert [float(row["probe"]) > 0.5 for row in rows] == [n % 10 < 4 for n in range(78)]
    truth = "--truth=new/phases.csv", "--instruments=new/instruments.csv"
    scores = run("score", *truth, "--predictions", tmp_path / "out")
    assert scores["accuracy"] > 0.95 and scores["instruments"]["map"] == 1


def test_the_stream_equals_causal_and_later_video_changes_nothing(folder, tmp_path):
    model, frames = vidlpro_jax.load(folder / "model"), list(frames_of(NEW))
    frames[30:45] = [0 * frames[0]] * 15
    # From 50 s on, the other video has a wide black border and other colours.
    bordered = [
        np.pad(255 - frame[:, 12:36], ((0, 0), (12, 12), (0, 0))) for frame in frames[50:70]
    ]
    found = []
    for name, pictures in (("one", frames), ("other", frames[:50] + bordered)):
        video = write_video(tmp_path / f"{name}.mp4", pictures, fps=1, options={"qp": "0"})
        timeline = model.phases(video, causal=True, cache=False)
        found.append(np.column_stack([timeline.probabilities, timeline.instruments["probe"]]))
    np.testing.assert_array_equal(found[0][:50], found[1][:50])
    assert not np.allclose(found[0][50:70], found[1][50:70])
    assert np.flatnonzero(np.isnan(found[0][:, 0])).tolist() == list(range(40, 45))
    stream = model.stream()
    for second, frame in enumerate(read_frames(tmp_path / "one.mp4", range(0, 78_000, 1000))):
        now = stream.push(None if second == 33 else frame)
        chances = [*now.probabilities.values(), *now.instruments.values()] or [np.nan] * 4
        np.testing.assert_allclose(chances, found[0][second], atol=1e-9)
        assert now.time == second and (now.label is None) == (40 <= second < 45)


def test_a_cut_off_video_is_reported_from_the_cache_too(folder, tmp_path, caplog):
    model, video = vidlpro_jax.load(folder / "model"), write_truncated_video(tmp_path / "a.mp4", 99)
    first, again = (model.phases(video, cache=tmp_path / "cache") for _ in range(2))
    assert first.gaps == again.gaps and first.gaps[0].label == "cut off"
    assert first.notices == again.notices and "a.mp4 was cut off" in first.notices[0]
    assert caplog.text.count("was cut off") == 2


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("stretches", [[("green", 8)], [("green", 15), ("blue", 18)]], ids=str)
def test_an_excerpt_is_read(stretches, causal, folder, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", frames_of(stretches), fps=1)
    timeline = vidlpro_jax.load(folder / "model").phases(clip, causal=causal, cache=False)
    assert [(x.label, x.end - x.start) for x in timeline.segments] == stretches
    assert not timeline.notices


@pytest.mark.parametrize(("causal", "start"), [(False, 30), (True, 40)])
def test_unfamiliar_footage_gets_no_phase_and_a_notice(causal, start, folder, tmp_path, caplog):
    model, frames = vidlpro_jax.load(folder / "model"), list(frames_of(NEW))
    card = np.random.default_rng(0).integers(256, size=frames[0].shape, dtype=np.uint8)
    card[:, ::8] = 0
    frames[30:50], frames[10:13] = [card] * 20, [card] * 3
    for name, pictures in {"card": [card] * 5, "mixed": frames}.items():
        write_video(tmp_path / "videos" / f"{name}.mp4", pictures, fps=1, options={"qp": "0"})
    archive_phases(tmp_path / "videos", model, tmp_path / "out", causal=causal, cache=False)
    for name, span in {"card": (0, 5), "mixed": (start, 50)}.items():
        timeline = read_timeline(tmp_path / "out" / name)
        assert [(x.start, x.end, x.note) for x in timeline.segments if not x.label] == [
            (*span, "unfamiliar")
        ]
        [notice] = timeline.notices
        assert f"00:{span[1] - span[0]:02} of {name}.mp4 is unlike" in notice in caplog.text
        for file in ("checks.csv", "durations.csv", "report.html", f"{name}/timeline.json"):
            assert notice in (tmp_path / "out" / file).read_text()
    assert "card,unfamiliar,5.0" in (tmp_path / "out" / "durations.csv").read_text()
    assert model.stream().push(card).label is None


@pytest.mark.parametrize(("crop", "unseen"), [(False, 8), (True, 65)])
def test_phases_reads_only_the_frames_that_fit_has_not(folder, tmp_path, monkeypatch, crop, unseen):
    phases = (3, 20, "red"), (20, 60, "green")
    rows = [[str(folder / name), *phase] for name in ("a.mp4", "b.mp4") for phase in phases]
    write_csv(tmp_path / "labels.csv", ["video", "start", "end", "label"], rows)
    prepare_clips(tmp_path / "labels.csv", tmp_path / "records", crop=crop)
    fitting.fit(
        tmp_path / "records", tmp_path / "model", folder / "tower", cache=tmp_path / "cache"
    )
    model, moved = vidlpro_jax.load(tmp_path / "model"), shutil.copy(folder / "a.mp4", tmp_path)
    fresh, seen, picture = model.phases(moved, step=1, cache=False), [], Backbone.picture
    monkeypatch.setattr(Backbone, "picture", lambda *given: seen.append(1) or picture(*given))
    reused = model.phases(moved, step=1, cache=tmp_path / "cache")
    assert len(seen) == unseen
    np.testing.assert_array_equal(reused.probabilities, fresh.probabilities)


def test_a_timeline_from_the_features_of_fit_lasts_as_long_as_its_video(folder):
    timeline = vidlpro_jax.load(folder / "model").phases(folder / "a.mp4", cache=folder / "cache")
    assert timeline.edges[-1] == 65


def test_evaluate_agrees_with_score_and_phases_and_warns_of_training_videos(run, folder, tmp_path):
    results = run("evaluate", "--model=model", "--data=new/records", "--causal", "--relaxed")
    assert results["causal"] and results["accuracy"] == results["by_mode"]["causal"]["accuracy"]
    assert results["relaxed"]["accuracy"] >= results["accuracy"] and not results["warnings"]
    out = tmp_path / "out"
    scores = run("score", "--truth", out / "truth", "--predictions", out / "predictions")
    assert (scores["accuracy"], scores["f1"]) == (results["accuracy"], results["f1"])
    rows = csv.DictReader((out / "predictions" / "new-phase.csv").read_text().splitlines())
    timeline = vidlpro_jax.load(folder / "model").phases(folder / "new" / "new.mp4", causal=True)
    confidence = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose(confidence, timeline.probabilities.max(axis=1), atol=1e-4)
    seen = run("evaluate", "--model=model", "--data=records", out="seen")
    assert seen["seen_in_training"] == ["a", "b", "c"] and "flatter" in seen["warnings"][0]


def test_splits_scattered_frames_and_a_phase_of_one_operation(run, tmp_path):
    operations = {"a": OPERATIONS["a"], "d": in_order(20, 30), "c": OPERATIONS["c"]}
    splits = {"a": "train", "d": "train", "c": "test"}
    records = write_labelled_operations(tmp_path, operations, splits)
    write_frames(tmp_path / "frames", {f"{n}.png": n for n in range(6)})
    rows = [[f"frames/{n}.png", "Green", "ce"[n % 2]] for n in range(6)]
    write_csv(tmp_path / "frames.csv", ["video", "label", "operation"], rows)
    prepare_clips(tmp_path / "frames.csv", tmp_path / "scattered", workers=1)
    results = run("fit", "--data", records, tmp_path / "scattered")
    assert (results["operations"], results["set_aside"]) == (["a", "d"], ["c"])
    assert (results["scattered_frames"], results["labels"]) == (3, ["red", "green", "blue"])
    assert "'blue' is seen in one operation only, a." in results["warnings"][0]
    assert vidlpro_jax.load(tmp_path / "out").provenance.operations == hashed_names("ade")
    for words in (("fit",), ("evaluate", "--model=model")):
        message = run(*words, "--data", tmp_path / "scattered", fails=True, out="other")
        assert "scattered frames" in message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --data=new/records", "the records have only one, new. Label another"),
        ("fit --data=records --folds=4", "Give 2 to 3"),
        ("fit --data=records --backbone=model", "is a phases model. As the backbone"),
        ("phases a.mp4 --model=model --prompts=cholec80 --smooth=5", "--prompts and --smooth"),
        ("phases a.mp4 --model=model --step=0", "The step is 0"),
        ("phases a.mp4 --model=siglip", "Describe them with --prompts"),
        ("evaluate --data=records --model=model --protocol=clips", "Leave out --protocol"),
        ("evaluate --data=records --model=model --split=train", "has no train split"),
        ("index a.mp4 --model=model --window=5", "one frame at a time"),
    ],
)
def test_mistakes(command, message, run, tmp_path):
    assert message in run(*command.split(), fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 3}, "pgrade"), ({"labels": ["red"]}, "do not belong together")],
)
def test_a_bundle_that_cannot_be_trusted(change, message, folder, tmp_path):
    model = shutil.copytree(folder / "model", tmp_path / "model")
    write_json(model / "config.json", read_json(model / "config.json") | change)
    with pytest.raises(vidlpro_jax.UserError, match=message):
        vidlpro_jax.load(model)


@pytest.mark.full
def test_four_real_operations(real_data, tmp_path):
    data = real_data / "cholec80-operations"
    records = tmp_path / "records"
    prepare_clips(data / "phases.csv", records, instruments=data / "instruments.csv", fps=0.25)
    results = fitting.fit(records, tmp_path / "model")
    assert results["video_accuracy"] > 0.8 and results["video_f1"] > 0.75
    assert results["by_mode"]["causal"]["video_accuracy"] > 0.7
    assert results["segments"] < 10 and results["instruments"]["map"] > 0.68


def test_a_causal_timeline_so_far_is_the_beginning_of_the_whole(folder):
    model, video, seen = vidlpro_jax.load(folder / "model"), folder / "new" / "new.mp4", []
    whole = model.phases(video, causal=True, cache=False, so_far=seen.append)
    assert [each.edges[-1] for each in seen] == [*range(8, 78, 8), 78]
    for each in seen:
        expected = whole.probabilities[: len(each.probabilities)]
        np.testing.assert_allclose(each.probabilities, expected, atol=1e-6)


def test_a_review_and_its_report(folder):
    review = vidlpro_jax.load(folder / "model").review(folder / "new" / "new.mp4", cache=False)
    assert [x.label for x in review.timeline.segments] == ["red", "green", "blue"]
    review.boundary(27, "red", "green")
    assert review.timeline.segments[0].end == 27 and len(review.timeline.instruments["probe"]) == 78
    scores = read_json(folder / "model" / "results.json")["review"]
    assert list(scores) == ["0", "3", "5", "10", "20"] and scores["10"]["worst_accuracy"] == 1
    assert scores["0"]["order_only"] < scores["10"]["order_only"] <= scores["20"]["order_only"]


def test_a_model_of_version_1_is_a_start(run, tmp_path):
    old = Path(__file__).parents[2] / "fixtures/749170f/phase-model"
    words = "--data=new/records", f"--init_from={old}"
    assert "decide the backbone" in run("fit", *words, fails=True)
    assert main(["fit", *words, f"--out={tmp_path}/adapted"]) == 0
    found = vidlpro_jax.load(tmp_path / "adapted").phases("new/new.mp4")
    assert [each.label for each in found.segments] == ["red", "green", "blue"]

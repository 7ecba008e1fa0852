"""Further tracks, the user's own features, and another site's model, on simulated features."""

import csv
import json

import numpy as np
import pytest

import vidlpro_jax
from surgical_jax.errors import UserError
from surgical_jax.media.spans import Segment
from surgical_jax.storage.files import read_json
from surgical_jax.timeline.timeline import CORRECTED, read_timeline
from tests.support.colour_model import write_colour_video
from tests.support.labelled_operations import write_simulated_tracks
from vidlpro_jax.commands import main
from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.arrays import read_features
from vidlpro_jax.phases.fitting.given import FeatureFolder
from vidlpro_jax.phases.recogniser import Probabilities
from vidlpro_jax.phases.tracks import Nesting, TrackModel, together
from vidlpro_jax.study.reading import read_timelines


def joined(phases, steps, holds):
    model = TrackModel([], None, None, Nesting(np.array(holds, float), np.array(0.7)))
    found = together(Probabilities(phases, None), {"s": Probabilities(steps, None)}, {"s": model})
    return found["phase"], found["s"]


def test_no_step_lies_in_a_phase_that_does_not_hold_it():
    rng = np.random.default_rng(0)
    phases, steps = (rng.dirichlet(np.full(count, 0.2), 2000) for count in (4, 5))
    holds = np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0]])
    found, its = joined(phases, steps, holds)
    stepless = found.argmax(axis=1) == 3
    assert stepless.any() and np.array_equal(np.isnan(its[:, 0]), stepless)
    assert holds[found.argmax(axis=1), its.argmax(axis=1)][~stepless].all()
    assert np.allclose(found.sum(axis=1), 1) and np.allclose(its[~stepless].sum(axis=1), 1)
    for before, after in zip((phases, steps), joined(phases, steps, np.ones((4, 5))), strict=True):
        assert np.allclose(before, after)  # A track that has nothing to do with the phases.


def test_drawn_operations_last_as_long_as_the_model_expects():
    model = hmm.fit_hmm([hmm.Visits(np.arange(3), np.array([10.0, 60, 30]))] * 8, 3)
    rng = np.random.default_rng(0)
    drawn = [np.bincount(*hmm.sample_visits(model, rng), 3) for _ in range(600)]
    assert np.mean(drawn, axis=0) == pytest.approx(hmm.by_phase(hmm.time_in_states(model)), 0.15)


def test_arrays_as_people_save_them(tmp_path):
    rows, path = np.arange(12.0).reshape(4, 3), tmp_path / "a.npz"
    for arrays in ({"x": rows[None]}, {"features": rows[..., None, None], "labels": rows}):
        np.savez(path, **arrays)
        assert np.array_equal(read_features(path, 2).at(np.array([0, 1.5])), rows[[0, 3]])
    np.savez(path, vectors=rows, times=[1, 2, 3, 9])
    assert np.array_equal(
        read_features(path, 1).at(np.array([0, 2, 6]))[:, 0], [np.nan, 3, np.nan], True
    )
    for arrays, words in (
        ({"a": rows, "b": rows}, "Name one array"),
        ({"a": np.array([{}])}, "unpickled"),
        ({"a": rows[0]}, "frames, features"),
        ({"a": rows, "times": [0, 2, 1, 3]}, "ascending"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(UserError, match=words):
            read_features(path, 1)


def test_cholec80s_label_files_bring_their_split(tmp_path):
    for name in ("labels", "features"):
        (tmp_path / name).mkdir()
    for number in (40, 41, 49):
        rows = (f"{n}\t{'Preparation' if n < 250 else 'ClippingCutting'}\n" for n in range(501))
        (tmp_path / f"labels/video{number}-phase.txt").write_text("Frame\tPhase\n" + "".join(rows))
        np.save(tmp_path / f"features/video{number}.npy", np.ones((20, 4)))
    records = FeatureFolder(tmp_path / "features", None, read_timelines).read(tmp_path / "labels")
    assert [each.split for each in records.sequences] == ["train", "validation", "test"]
    assert records.splits_given and records.sequences[0].phases.tolist() == [0] * 10 + [1] * 11


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The `model` of four operations, and two `new` ones."""
    folder = tmp_path_factory.mktemp("site")
    flags = [*write_simulated_tracks(folder, range(4)), "--procedure=<b>repair", "--folds=2"]
    assert main(["fit", *flags, f"--out={folder / 'model'}"]) == 0
    write_simulated_tracks(folder / "new", (8, 9))
    return folder


@pytest.fixture
def run(capsys):
    def command(*words, fails=False):
        capsys.readouterr()
        code, printed = main([*map(str, words), "--json"]), capsys.readouterr()
        assert code == 2 * fails, printed.err
        return printed.err if fails else json.loads(printed.out)

    return command


@pytest.mark.integration
def test_every_track_is_scored_beside_its_controls_and_described(site):
    results, card = read_json(site / "model/results.json"), (site / "model/README.md").read_text()
    blind = results["baselines"]["order_only"]["tracks"]
    assert results["tracks"]["step"]["accuracy"] > blind["step"]["accuracy"] > 0.3
    assert results["tracks"]["events"]["map"] > 0.9 > 0.6 > blind["events"]["map"]
    assert all(words in card for words in (r"\<b>repair", "4 operations", "s5", "events, in %"))
    assert not any(b"op1" in x.read_bytes() for x in (site / "model").glob("*.[jmt]*[ndx]"))


@pytest.mark.integration
def test_a_folder_of_arrays_gives_timelines_durations_and_scores(site, run, tmp_path):
    model, new = f"--model={site / 'model'}", site / "new"
    run("phases", new / "features", model, f"--out={tmp_path}/all")
    one = run("phases", new / "features/op8.npy", model, f"--out={tmp_path}/one")
    assert list(one["tracks"]) == ["phase", "step", "events"]
    timeline = read_timeline(tmp_path / "all/op8")
    assert (
        timeline.to_dict()["tracks"] == one["tracks"] and one["tracks"]["phase"] == one["segments"]
    )
    with (tmp_path / "all/durations.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["operation"] == "op8"]
    for track in ("phase", "step"):
        assert sum(float(x["seconds"]) for x in rows if x["track"] == track) == timeline.edges[-1]
    scores = run("score", f"--truth={new}/labels.csv", f"--predictions={tmp_path}/all")
    data = f"--data={new}/labels.csv", f"--features={new}/features"
    evaluated = run("evaluate", model, *data, f"--out={tmp_path}/scores")
    for track, key in (("step", "accuracy"), ("events", "map")):
        assert scores["tracks"][track][key] == pytest.approx(evaluated["tracks"][track][key], 1e-3)

    # Steps do not outlast the phase that a person has replaced.
    corrected = timeline.corrected([Segment(0, 999, "a")], list("abc"), CORRECTED)
    assert {each.label for each in corrected.segments_of("step")} == {"s0", "s1", None}


@pytest.mark.integration
def test_a_stream_gives_every_causal_track(site):
    model, path = vidlpro_jax.load(site / "model"), site / "new/features/op8.npy"
    timeline, stream = model.phases(path, causal=True), model.stream()
    estimates = [stream.push(row) for row in np.load(path)]
    assert np.allclose([list(x.probabilities.values()) for x in estimates], timeline.probabilities)
    for name in model.tracks:
        live = [list(each.tracks[name].values()) for each in estimates]
        assert np.allclose(live, timeline.tracks[name].values)


@pytest.mark.integration
def test_what_does_not_fit_the_features_is_refused(site, run, tmp_path):
    model, out = f"--model={site / 'model'}", f"--out={tmp_path}/out"
    write_colour_video(tmp_path / "a.mp4", ("red", 3))
    assert "cannot read a video" in run("phases", tmp_path / "a.mp4", model, out, fails=True)
    assert "needs a tower" in run("export", model, "--format=onnx", out, fails=True)
    flags = write_simulated_tracks(tmp_path, (1, 2))
    assert "--features_fps" in run("fit", *flags, "--features_fps=2", out, fails=True)
    for path in (tmp_path / "features").iterdir():
        np.save(path, np.load(path).repeat(25, axis=0))
    assert "about 25 rows" in run("fit", *flags, out, fails=True)
    np.save(path, np.load(path).T)
    assert "a row for each frame" in run("fit", *flags, "--features_fps=25", out, fails=True)
    assert "the model takes 64" in run("phases", path, model, out, fails=True)


@pytest.mark.integration
def test_one_operation_adapts_a_model_whose_labels_are_renamed(site, run, tmp_path):
    """The new site's pictures are of another world, so the model as it came is of little use."""
    flags = [*write_simulated_tracks(tmp_path, [20], "xyc", 1), f"--init_from={site / 'model'}"]
    flags += [f"--out={tmp_path}/adapted", f"--rename={tmp_path}/names.csv"]
    for rows, words in (("a,x", "one for one"), ("q,x", "line 2"), ("a,x\na,y", "cannot be split")):
        (tmp_path / "names.csv").write_text(f"from,to\n{rows}")
        assert words in run("fit", *flags, fails=True)
    (tmp_path / "names.csv").write_text("from,to\na,x\nB,y")
    unadapted = run("fit", *flags)
    assert "untested" in unadapted["tested"] and unadapted["init_from"]["operations"] == 4
    model = vidlpro_jax.load(tmp_path / "adapted")
    assert (model.labels, len(model.provenance.operations)) == (["x", "y", "c"], 5)
    found = run("evaluate", f"--model={tmp_path}/adapted", *flags[:2], f"--out={tmp_path}/seen")
    assert found["seen_in_training"] == ["op20"] and found["unfamiliar"] == 0
    assert found["tracks"]["step"]["accuracy"] > unadapted["tracks"]["step"]["accuracy"] + 0.2


@pytest.mark.integration
def test_phases_can_be_merged_and_added_while_adapting(site, run, tmp_path):
    flags = [*write_simulated_tracks(tmp_path, (20, 21), "xxz"), f"--init_from={site / 'model'}"]
    (tmp_path / "names.csv").write_text("from,to\na,x\nb,x\nc,")
    (table := tmp_path / "labels.csv").write_bytes(table.read_bytes().replace(b"smoke", b""))
    found = run("fit", *flags, f"--rename={tmp_path}/names.csv", f"--out={tmp_path}/adapted")
    assert found["labels"] == ["x", "z"] and found["accuracy"] > 0.85
    assert found["tracks"]["step"]["accuracy"] > 0.6
    kept = vidlpro_jax.load(tmp_path / "adapted").phases(site / "new/features/op8.npy")
    theirs = vidlpro_jax.load(site / "model").phases(site / "new/features/op8.npy")
    assert (
        np.mean((kept.tracks["events"].values > 0.5) == (theirs.tracks["events"].values > 0.5))
        > 0.9
    )

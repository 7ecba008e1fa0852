import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vidlpro_jax
from input_pipeline.clips.protocols import Example, Protocol
from input_pipeline.datasets.cholec80 import PHASES
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.tables.formatting import as_latex, as_markdown
from tests.support.colour_model import ColourModel, colour_frame, write_colour_video
from vidlpro_jax.commands import main
from vidlpro_jax.evaluation.benchmark import evaluate, open_benchmark, write_predictions
from vidlpro_jax.evaluation.predict import rerank, smooth
from vidlpro_jax.evaluation.report import summary
from vidlpro_jax.evaluation.score_files import score_files
from vidlpro_jax.inference.embedder import Embedder

TRICKY = "=<script>red & $x_1$|"


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Six videos of 21 s. The labels call the last of their blue seconds green."""
    folder, rows = tmp_path_factory.mktemp("evaluation"), ["video,start,end,label,split"]
    for number in range(6):
        colours = ("red", 9), ("green", 6), ("blue", 6)
        write_colour_video(folder / f"video{number}.mp4", *colours, shade=number)
        stretches = f"0,9,{TRICKY}", "9,15,green", "15,20,blue", "20,21,green"
        rows += [f"video{number}.mp4,{s},{'test' if number else 'train'}" for s in stretches]
    (folder / "labels.csv").write_text("\n".join(rows))
    prepare_clips(folder / "labels.csv", folder / "records")
    return folder / "records"


def test_every_example_counts_once_at_every_frame_count(records):
    model = ColourModel(num_frames=3)
    results = evaluate(model, open_benchmark(records, Protocol("frames", 3)), [1, 3]).results
    assert sorted(shape[0] for shape in model.shapes_seen) == [1] * 105 + [3] * 105
    for scores in results["by_frames"].values():
        assert scores["confusion"] == [[45, 0, 0], [0, 30, 5], [0, 0, 25]]
    assert (results["frames"], results["count"], results["accuracy"]) == (3, 105, 20 / 21)
    assert results["baselines"]["majority"]["accuracy"] == 9 / 21
    assert results["intervals"]["accuracy"] == pytest.approx([20 / 21] * 2)
    assert results["warnings"] == []


def test_the_probe_learns_what_wrong_prompts_hide(records):
    swapped = {TRICKY: "green", "green": "blue", "blue": "red"}
    benchmark = open_benchmark(records, Protocol("clips", 2), prompts=swapped, shots=2)
    results = evaluate(ColourModel(), benchmark, rerank_top=3).results
    assert {shot.operation for shot in benchmark.shots} == {"video0"}
    assert (results["count"], results["accuracy"], results["probe"]["accuracy"]) == (45, 0, 1)
    assert results["rerank"]["by_class"]["green"]["recall"] == 1


def test_reranking_averages_prompts_and_keeps_to_the_nearest_classes():
    prompts = {"a": ["1", "2"], "b": ["3"], "c": ["4"]}
    scores = rerank(np.array([[0.5, 0.3, 0.2]]), np.array([[0.8, 0.2, 0.6, 0.9]]), prompts, 2)
    np.testing.assert_allclose(scores, [[0.5, 0.6, 0]])


def test_leaks_and_another_crop_are_warned_of(records, caplog):
    model = ColourModel(training_operations=["VID02", "video0", "video20"], crop=True)
    results = evaluate(model, open_benchmark(records, Protocol("clips", 3))).results
    assert results["seen_in_training"] == ["video2"]
    assert "not a held-out score" in caplog.text
    assert "(has seen the test data)" in summary(results)
    assert "with --crop" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": Protocol()}, "No phase .* lasts 45 s"),
        ({"split": "validation"}, "no validation split"),
        ({"split": "all", "shots": 1}, "operations that are not tested"),
        ({"prompts": "cholec80"}, "Add a row"),
    ],
)
def test_mistakes_need_no_model(records, options, message):
    with pytest.raises(UserError, match=message):
        open_benchmark(records, **{"protocol": Protocol("frames")} | options)


def test_the_command_writes_a_safe_report_and_predictions_that_score_alike(
    records, tmp_path, monkeypatch, capsys
):
    model = ColourModel(training_operations=["video1"])
    monkeypatch.setattr(vidlpro_jax, "load", lambda name, dtype: model)
    command = ["evaluate", "--model", "m", "--data", str(records), "--out", str(tmp_path), "--json"]
    assert main([*command, "--protocol", "frames", "--stride", "2", "--frames", "1,45"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    for folder, scores in {
        "predictions": results,
        "all-predictions/45-frames": results["by_frames"]["45"],
    }.items():
        again = score_files(tmp_path / "truth", tmp_path / folder)
        assert (again["count"], again["f1"]) == (55, pytest.approx(scores["f1"]))
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert page.count("data:image/png") == 6
    assert page.count("card bad") == 5
    for table in ("table.md", "table.tex"):
        assert "45 frames (has seen the test data)" in (tmp_path / table).read_text()
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err


class WithoutMatching(ColourModel):
    embed_and_match, why_it_cannot_match = None, Embedder.why_it_cannot_match


@pytest.mark.integration
def test_several_models_share_one_protocol_and_one_table(records, tmp_path, monkeypatch, capsys):
    models = {
        "runs/ours": ColourModel(training_operations=["video2"], num_frames=3),
        "theirs": WithoutMatching(benchmark_window=4.0),
    }

    def load(name, dtype):
        if name not in models:
            raise UserError(f"No {name}.")
        return models[name]

    def command(out, *names, flags=()):
        given = "--protocol=frames", "--stride=7", f"--data={records}", f"--out={tmp_path / out}"
        return main(["evaluate", *(f"--model={name}" for name in names), *given, *flags])

    def stored(folder):
        return json.loads((tmp_path / folder / "results.json").read_text())

    monkeypatch.setattr(vidlpro_jax, "load", load)
    monkeypatch.setattr("vidlpro_jax.weights.kinds.model_kind", lambda name: "vidlpro")
    assert command("typo", "runs/ours", "thiers") == 2
    assert command("refused", "theirs", flags=["--rerank"]) == 2
    assert "only VidLPRO has" in capsys.readouterr().err
    assert not models["runs/ours"].shapes_seen and not list(tmp_path.iterdir())

    assert command("both", *models, flags=["--rerank"]) == 0
    ours, theirs = stored("both")["models"]
    assert (ours["clip_seconds"], theirs["clip_seconds"], theirs["count"]) == (45, 45, 15)
    assert theirs == {"model": "theirs", "folder": "2-theirs", **stored("both/2-theirs")}
    rows = (tmp_path / "both" / "table.md").read_text().splitlines()[2:-1]
    assert [row.split("|")[1].strip() for row in rows] == [
        "runs/ours (has seen the test data), 3 frames",
        "runs/ours (has seen the test data), 3 frames, top 3 re-ranked",
        "theirs, 1 frame",
    ]
    assert rows[2].split("|")[2].split()[0] == f"{100 * theirs['accuracy']:.1f}"
    assert "1-runs_ours/report.html" in (tmp_path / "both" / "report.html").read_text()

    assert command("alone", "theirs") == 0
    assert stored("alone")["clip_seconds"] == 4


def test_clips_of_a_manifest_are_scored_as_they_stand(tmp_path):
    Image.fromarray(colour_frame("red")).save(tmp_path / "a.png")
    rows = ["a.png,x,red,../up,test", "a.png,x,blue,..\\up,test", "a.png,x,,other,test"]
    (tmp_path / "clips.csv").write_text("\n".join(["video,caption,label,operation,split", *rows]))
    prepare_clips(tmp_path / "clips.csv", tmp_path / "records")
    benchmark = open_benchmark(tmp_path / "records", Protocol())
    evaluation = evaluate(ColourModel(), benchmark, [4])
    assert (evaluation.results["count"], evaluation.results["accuracy"]) == (2, 0.5)
    assert evaluation.results["warnings"] == ["Clips left out for lack of a label: 1."]
    write_predictions(tmp_path / "out", benchmark, evaluation)
    assert score_files(tmp_path / "out/truth", tmp_path / "out/predictions")["count"] == 2
    with pytest.raises(UserError, match="already cut"):
        open_benchmark(tmp_path / "records", Protocol("frames"))


def test_a_benchmarks_predictions_score_against_its_own_annotations(tmp_path):
    write_colour_video(tmp_path / "videos/video49.mp4", ("red", 2), ("blue", 2))
    rows = "".join(f"{row}\t{PHASES[row >= 50]}\n" for row in range(101))
    (tmp_path / "video49-phase.txt").write_text(f"Frame\tPhase\n{rows}")
    prepare_clips(tmp_path, tmp_path / "records")
    assert open_benchmark(tmp_path / "records", Protocol("frames")).prompts_name == "cholec80"
    prompts = {PHASES[0]: "red", PHASES[1]: "blue"}
    benchmark = open_benchmark(tmp_path / "records", Protocol("frames"), prompts=prompts)
    write_predictions(tmp_path / "out", benchmark, evaluate(ColourModel(), benchmark))
    scores = score_files(tmp_path / "video49-phase.txt", tmp_path / "out/predictions")
    assert (scores["count"], scores["accuracy"]) == (4, 1)


def wrong_seconds(records, protocol, frames=1):
    benchmark = open_benchmark(records, protocol)
    evaluation = evaluate(ColourModel(), benchmark, [frames])
    found = evaluation.predictions[frames]["cosine"].classes[:21]
    names = list(benchmark.prompts)
    wrong = [
        n for n, item in enumerate(benchmark.examples.items[:21]) if names[found[n]] != item.label
    ]
    return wrong, evaluation.results


def test_causal_windows_and_smoothing_follow_a_change_late_and_never_early(records):
    assert wrong_seconds(records, Protocol("frames", 5), 5)[0] == [20]
    assert wrong_seconds(records, Protocol("frames", 1, smooth=5))[0] == [20]
    late = [9, 10, 15, 16, 20]
    assert wrong_seconds(records, Protocol("frames", 5, causal=True), 5)[0] == late
    wrong, results = wrong_seconds(records, Protocol("frames", 1, 1, True, smooth=5, relaxed=2))
    assert wrong == late
    assert (results["accuracy"], results["relaxed"]["accuracy"]) == (16 / 21, 1)
    assert (results["edit"], results["segments"], results["causal"]) == (0.75, 3, True)
    with pytest.raises(UserError, match="need --protocol frames"):
        Protocol("clips", causal=True)


@given(st.sets(st.integers(0, 40), min_size=1), st.integers(1, 9), st.booleans())
def test_smoothing_is_the_mean_over_a_videos_own_nearby_seconds(seconds, span, causal):
    items = [
        Example(v, v, "", 1000 * s, 1000 * s + 1000, "", 0) for v in "ab" for s in sorted(seconds)
    ]
    scores = np.random.default_rng(0).random((len(items), 2))
    low, high = (1 - span, 0) if causal else (-(span // 2), span // 2)
    for row, item in zip(smooth(scores, items, span, causal), items, strict=True):
        near = [
            o.video == item.video and low <= (o.start_ms - item.start_ms) / 1000 <= high
            for o in items
        ]
        np.testing.assert_allclose(row, scores[near].mean(axis=0))


class Brief(ColourModel):
    def embed_texts(self, texts):
        if max(map(len, texts)) > 20:
            raise UserError("Too long.")
        return super().embed_texts(texts)


@pytest.mark.parametrize("label", ["", "red"])
def test_captioned_clips_are_scored_by_retrieval(tmp_path, monkeypatch, capsys, label):
    for name in ("red", "green", "blue"):
        Image.fromarray(colour_frame(name)).save(tmp_path / f"{name}.png")
    rows = [f"green.png,green{' and so on' * 9},", f"red.png,red,{label}", "red.png,Red,"]
    rows += ["blue.png,blue,", "blue.png,red,"]
    (tmp_path / "clips.csv").write_text("\n".join(["video,caption,label", *rows]))
    prepare_clips(tmp_path / "clips.csv", tmp_path / "records", validation_share=0)
    model = Brief()
    monkeypatch.setattr(vidlpro_jax, "load", lambda name, **options: model)
    flags = ["--data", str(tmp_path / "records"), "--out", str(tmp_path / "out")]
    assert main(["evaluate", "--model", "m", *flags]) == 0
    assert "Captions cut to the model's limit: 1." in capsys.readouterr().out
    assert len(model.shapes_seen) == 5
    found = json.loads((tmp_path / "out/results.json").read_text())["retrieval"]
    assert (found["video_to_text"]["recall_at_1"], found["video_to_text"]["candidates"]) == (0.8, 3)
    assert found["baselines"]["video_to_text"]["recall_at_1"] == 0.6
    assert found["baselines"]["text_to_video"]["recall_at_1"] == pytest.approx((3 + 1 + 1) / 15)
    assert "Image-free baseline" in (tmp_path / "out/report.html").read_text()


def test_labels_stay_text_in_markdown_and_latex():
    assert r"=\<script>red & $x\_1$\|" in as_markdown([["a"], [TRICKY]])
    assert r"\textgreater{}red \& \$x\_1\$\textbar{}" in as_latex([["a"], [TRICKY]])

import json

import pytest
from sklearn import metrics

from input_pipeline.datasets.cholec80 import PHASES
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import write
from tests.support.colour_model import ColourModel, write_colour_video
from vidlpro_jax.commands import main

TRUTH = "video;from;to;phase\ncase.mp4;0;10;Red\ncase.mp4;12;;Green\nother.mp4;0;5;Red"


@pytest.fixture
def score(capsys):
    def run(truth, predictions, *flags):
        code = main(["score", f"--truth={truth}", f"--predictions={predictions}", "--json", *flags])
        output = capsys.readouterr()
        return json.loads(output.out) if code == 0 else output.err

    return run


def timeline(folder, rows, video="/elsewhere/case.mp4"):
    lines = "".join(f"{video},{start},{end},{label}\n" for start, end, label in rows)
    return write(folder / "timeline.csv", f"video,start,end,label\n{lines}")


def test_a_written_timeline_is_scored_at_every_labelled_second(tmp_path, score):
    video = write_colour_video(tmp_path / "v/case.mp4", ("red", 14), (None, 1), ("green", 5))
    ColourModel().phases(video, ["red", "green"], cache=False).write(tmp_path / "all/case")
    scores = score(write(tmp_path / "labels.csv", TRUTH), tmp_path / "all", "--relaxed", "2")
    truth, predicted = [0] * 10 + [1] * 8, [0] * 12 + [2] + [1] * 5
    assert (scores["count"], scores["accuracy"]) == (18, 15 / 18)
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert (scores["segments"], scores["relaxed"]["accuracy"]) == (3, 17 / 18)
    assert scores["notes"] == [
        "Not scored, for lack of predictions: other.mp4.",
        "Counted as wrong: 1 labelled second with no prediction.",
    ]


def test_an_export_scores_phases_and_the_instruments_beside_the_timeline(tmp_path, score):
    text = exports.eaf({"Phases": exports.PHASES, "Tools": exports.TOOLS}, "case.mp4")
    file = timeline(tmp_path / "out", exports.PHASES)
    write(file.with_name("instruments.csv"), "time,Hook,Grasper\n0,0.1,0.9\n8,0.8,0.2\n16,,")
    scores = score(write(tmp_path / "a.eaf", text), file)
    hook = [6 <= second < 14 for second in range(20)], [0.1] * 8 + [0.8] * 8 + [0] * 4
    found = scores["instruments"]["by_instrument"]["hook"]["average_precision"]
    assert (scores["edit"], found) == (1, pytest.approx(metrics.average_precision_score(*hook)))


def test_a_benchmarks_own_files_can_be_the_truth(tmp_path, score):
    rows = "".join(f"{frame}\t{PHASES[frame >= 50]}\n" for frame in range(100))
    truth = write(tmp_path / "truth/video49-phase.txt", f"Frame\tPhase\n{rows}").parent
    file = timeline(tmp_path, [(0, 1, PHASES[0]), (1, 4, PHASES[1])], "video49.mp4")
    assert score(truth, file)["accuracy"] == 0.75
    early = write(tmp_path / "frames/video49.txt", "0\t0\n25\t1\n50\t1\n75\t1").parent
    scores = score(truth, early, "--relaxed", "1")
    assert (scores["accuracy"], scores["relaxed"]["accuracy"]) == (0.75, 1)
    assert "Pass --label_fps" in score(early, early, "--relaxed")
    assert score(early, early, "--relaxed", "--label_fps=25")["relaxed"]["seconds"] == 10


def test_a_short_or_foreign_timeline_is_refused(tmp_path, score):
    truth, short = write(tmp_path / "labels.csv", TRUTH), [(0, 2, "red")]
    file = timeline(tmp_path / "a", short, "other.mp4")
    assert "leaves out 1 labelled seconds" in score(truth, file)
    assert score(truth, file, "--partial")["count"] == 2
    assert "same name in both" in score(truth, timeline(tmp_path / "b", short, "third.mp4"))


def test_two_raters_exports_give_kappa_boundaries_and_disagreements(tmp_path, score):
    tiers = {
        "one": [(0, 10, "Red"), (10, 20, "Green"), (20, 22, "Red"), (22, 30, "Blue")],
        "two": [(4, 13, "red"), (13, 21, "green"), (21, 33, "blue")],
    }
    one, two = (
        write(tmp_path / f"{name}/case.eaf", exports.eaf({"Phases": spans}, "case.mp4")).parent
        for name, spans in tiers.items()
    )
    scores = score(one, two)
    shared = "r" * 6 + "g" * 10 + "rr" + "b" * 8, "r" * 9 + "g" * 8 + "b" * 9
    expected = pytest.approx(metrics.cohen_kappa_score(*map(list, shared)))
    assert scores["kappa"] == expected
    assert score(two / "case.eaf", one / "case.eaf")["kappa"] == expected
    assert [x["difference"] for x in scores["boundary_differences"]["each"]] == [3, None, -1]
    assert [tuple(x.values())[1:] for x in scores["disagreements"]] == [
        (0, 4, "Red", None),
        (10, 13, "Green", "red"),
        (20, 21, "Red", "green"),
        (21, 22, "Red", "blue"),
        (30, 33, None, "blue"),
    ]

import json

import pytest

from input_pipeline.datasets.cholec80 import PHASES
from surgical_jax.errors import UserError
from vidlpro_jax.commands import main
from vidlpro_jax.evaluation.score_files import score_files

TRUTH, PREDICTED = [0, 0, 1, 1, 2, 2], [0, 1, 1, 1, 2, 2]


def ids(phases):
    return "".join(f"{25 * second}\t{n}\n" for second, n in enumerate(phases))


def names(phases):
    return "Frame\tPhase\n" + "".join(f"{row}\t{PHASES[phases[row // 25]]}\n" for row in range(150))


def table(phases):
    return "path,label\n" + "".join(f"video49_{s}.png,{n + 1}\n" for s, n in enumerate(phases))


def spreadsheet(phases):
    rows = [f"{PHASES[n].lower()};0,5;{25 * s}\r\n" for s, n in enumerate(phases)]
    return "Results\r\nPhase;Confidence;Frame\r\n" + "".join(reversed(rows))


def score(folder, truth, predicted, **options):
    for side, files in {"truth": truth, "predicted": predicted}.items():
        (folder / side).mkdir(exist_ok=True)
        for name, text in files.items() if isinstance(files, dict) else [("a.txt", files)]:
            (folder / side / name).write_text(text)
    return score_files(folder / "truth", folder / "predicted", **options)


@pytest.mark.parametrize("truth", [ids, names, table])
@pytest.mark.parametrize("predicted", [ids, table, spreadsheet])
def test_any_two_forms_give_the_same_score(tmp_path, truth, predicted):
    files = {"video49-phase.txt": truth(TRUTH)}, {"Video49.csv": predicted(PREDICTED)}
    scores = score(tmp_path, *files)
    assert scores["confusion"] == [[1, 1, 0], [0, 2, 0], [0, 0, 2]]


def test_what_is_left_out_is_said(tmp_path):
    truth = {"a.txt": ids([*TRUTH, 2]), "b.txt": ids(TRUTH)}
    scores = score(tmp_path, truth, {"a.txt": ids([n + 1 for n in TRUTH]), "c.txt": ids(TRUTH)})
    assert scores["count"] == 6
    for part in ("predictions: b.txt", "truth: c.txt", "1 row of a", "never true: 3"):
        assert part in " ".join(scores["notes"])


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (ids(TRUTH[:3]), "leaves part of the video out"),
        (ids(TRUTH).replace("50\t1\n", ""), "leaves part of the video out"),
        ("".join(f"{s}\t{n}\n" for s, n in enumerate(TRUTH)), "number their frames alike"),
        (ids(TRUTH) + "25\t2\n", "line 7 gives frame 25 a second phase"),
        (spreadsheet(TRUTH), "Use names in both"),
        (table(TRUTH), "--dataset"),
        ({"b.txt": ids(TRUTH)}, "the same name in both"),
        ({"a.txt": ids(TRUTH), "a-phase.csv": ids(TRUTH)}, "for the same video"),
    ],
)
def test_predictions_that_would_be_misjudged_are_refused(tmp_path, predicted, message):
    with pytest.raises(UserError, match=message):
        score(tmp_path, ids(TRUTH), predicted)


def test_the_remedies_work(tmp_path):
    assert score(tmp_path, ids(TRUTH), ids(TRUTH[:3]), partial=True)["count"] == 3
    assert score(tmp_path, ids(TRUTH), table(TRUTH), dataset="cholec80")["accuracy"] == 1


def test_known_scores_of_real_predictions(real_data, capsys):
    truth, predicted = (str(real_data / "phase-predictions" / n) for n in ("truth", "predicted"))
    assert main(["score", "--truth", truth, "--predictions", predicted, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    found = [scores[key] for key in ("count", "accuracy", "video_accuracy", "f1", "video_f1")]
    assert found == pytest.approx([98_234, 0.860588, 0.869414, 0.812782, 0.811533], abs=5e-7)

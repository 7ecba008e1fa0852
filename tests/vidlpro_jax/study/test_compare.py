import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from surgical_jax.tables.reader import write_csv
from tests.support.annotation_exports import write
from tests.support.colour_model import ColourModel, write_colour_video
from vidlpro_jax.archive.timelines import archive_phases
from vidlpro_jax.study import report

CUT = "<b>cut & 50%"
SECONDS = np.array([50, 61, 43, 72, 58, 66, 30, 41, 35, 47, 28, 33])
COMPARE = "compare labels.csv --table cases.csv --out out --overwrite"


@pytest.fixture
def study(run):
    """Six cases by three novices and six by three experts, with no videos."""
    rows = [
        [f"op{n}.mp4", *segment]
        for n, x in enumerate(SECONDS)
        for segment in (
            (0, 10, "open", ""),
            (10, 10 + x, CUT, "hook"),
            (10 + x, 20 + x, "Open", ""),
        )
    ]
    write_csv("labels.csv", ["video", "start", "end", "label", "instruments"], rows)
    cases = [
        [f"OP{n}", ["novice", "expert"][n // 6], "ABCDEF"[n // 2], f"{13 + n}.01.2024", n % 5]
        for n in range(12)
    ]
    write_csv("cases.csv", ["Case", "Experience", "Surgeon ID", "date", "rating"], cases)


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)


def row_of(result, label=CUT, measure="seconds"):
    [row] = (x for x in result["comparisons"] if (x["label"], x["measure"]) == (label, measure))
    return row


def test_groups_are_compared_as_scipy_does_and_written_for_a_paper(run, study):
    result = run(f"{COMPARE} --by experience")
    row, (novices, experts) = row_of(result), np.split(SECONDS, 2)
    assert row["p"] == stats.mannwhitneyu(novices, experts).pvalue
    assert row["p_adjusted"] == pytest.approx(5 * row["p"])
    assert (len(result["comparisons"]), row_of(result, "open")["p_adjusted"]) == (8, 1)
    assert row["low"] < row["difference"] == np.median(novices[:, None] - experts) < row["high"]
    assert [(x["count"], x["median"]) for x in row["groups"].values()] == [(6, 59.5), (6, 34)]
    assert row_of(result, "hook", "instrument_seconds")["difference"] == row["difference"]
    share = row_of(result, "open", "share")["groups"]["expert"]["median"]
    assert share == pytest.approx(np.median(20 / (20 + experts)), abs=1e-5)
    assert result["reviewed"] == 12
    assert "--unit 'Surgeon ID'" in result["notices"][0]
    assert "&lt;b&gt;cut" in Path("out/report.html").read_text()
    assert r"cut \& 50\%" in Path("out/table.tex").read_text()
    assert Path("out/figure.pdf").read_bytes().startswith(b"%PDF")
    assert "op0,novice,op0,labels,0.0,open,count,2" in Path("out/measures.csv").read_text()


def test_a_unit_counts_once(run, study, undrawn):
    result = run(f"{COMPARE} --by experience --unit surgeon_id --groups Expert novice")
    novices, experts = np.median(SECONDS.reshape(2, 3, 2), axis=2)
    row = row_of(result)
    assert (row["p"], row["low"]) == (stats.mannwhitneyu(experts, novices).pvalue, None)
    assert (list(row["groups"]), row["difference"] < 0) == (["expert", "novice"], True)
    assert ["too few" in notice for notice in result["notices"]] == [True]


def test_a_date_or_a_number_is_followed(run, study):
    for by, x in (("date", np.arange(12) / 365.25), ("rating", np.arange(12) % 5)):
        row = row_of(run(f"{COMPARE} --by {by} --label b_cut_50 --measure seconds"))
        assert row["difference"] == pytest.approx(stats.theilslopes(SECONDS, x).slope)
        assert row["p"] == row["p_adjusted"] == pytest.approx(stats.kendalltau(x, SECONDS).pvalue)


@pytest.mark.parametrize(
    "dates",
    [
        "2024-01-02T08:30|2024/01/12|2024-01-22",
        "1/2/24|1/12/24|1/22/24",
        "2 Jan 2024|12-JAN-2024|22 Jan 2024",
        "45293|45303|45313",
    ],
)
def test_dates_as_spreadsheets_save_them(run, study, undrawn, dates):
    write_csv(
        "cases.csv", ["video", "date"], zip(("op2", "op0", "op1"), dates.split("|"), strict=True)
    )
    assert row_of(run(f"{COMPARE} --by date"))["difference"] == pytest.approx(0.9 * 365.25)


def test_labels_that_stop_long_before_their_video_are_noticed(run, study, undrawn):
    write_colour_video(Path("op0.mp4"), ("red", 140))
    assert "too short: op0 (50%)" in run(f"{COMPARE} --by experience")["notices"][1]


def test_cases_without_a_row_or_a_value_are_listed(run, study, undrawn):
    rows = "".join(
        f"C:\\videos\\op{n}.MP4;{x}\n" for n, x in enumerate(["a", "A ", "b", "b", "n/a"])
    )
    write(Path("cases.csv"), f"Our study\n\nVideo file;group\n{rows}gone.mp4;a\n")
    result = run(f"{COMPARE} --by group")
    assert (result["count"], result["unmatched"]) == (4, [f"op{n}" for n in range(5, 12)])
    assert "line 9" in result["notices"][1]
    assert result["notices"][2] == "Left out for having no group in the table: op4."


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("video,x\nop0,a\nop1,a", "1 value of x"),
        ("video,x\nop0,a\nop0,b", "are both of op0"),
        ("video,x\nother,a", "same name in both"),
        ("who,x\nop0,a", "needs a column video or operation"),
        ("video,y\nop0,a", "no 'x' column"),
        ("video,x\nop0,1\nop1,2\nop2,3o", "line 4, x: '3o' is not a number"),
        ("video,x\nop0,1/2/24\nop1,1/3/24\nop2,1/4/24", "day or its month first"),
        ("video,x\nop0,2024-01-02\nop1,2024-13-01\nop2,2024-01-04", "line 3: '2024-13-01' is no"),
    ],
)
def test_mistakes(run, study, table, message):
    write(Path("cases.csv"), table)
    assert message in run(f"{COMPARE} --by x")
    assert not Path("out").exists()


def test_an_archives_edits_count_and_its_doubts_travel(run, undrawn):
    write_colour_video(Path("videos/a/1.mp4"), ("red", 5), (None, 15), ("red", 5), ("green", 4))
    write_colour_video(Path("videos/b/1.mp4"), ("red", 8), ("green", 4))
    model = ColourModel()
    model.synthetic = True
    archive_phases("videos", model, "timelines", prompts=["red", "green"], cache=False)
    [edited] = Path("timelines").glob("**/b_1/timeline.csv")
    write(edited, f"video,start,end,label\n{Path('videos/b/1.mp4').absolute()},0,12,green")
    write(Path("cases.csv"), "video,group\na/1.mp4,x\nb_1,y")
    result = run("compare timelines --table cases.csv --by group --out out")
    assert (result["sources"], result["reviewed"]) == ({"model": 1, "corrected": 1}, 0)
    assert (row_of(result, "red")["difference"], row_of(result, "red", "count")["difference"]) == (
        10,
        1,
    )
    notices = " ".join(result["notices"])
    assert "(1 of 1 x, 0 of 1 y), so their phases may seem too short: a_1 (52%)" in notices
    assert "synthetic" in notices
    write(Path("cases.csv"), "video,group\n1.mp4,x")
    assert "can be a_1, b_1" in run("compare timelines --table cases.csv --by group --out out")


def test_the_suturing_trials_give_scipys_figures(real_data, run, undrawn):
    folder = real_data / "jigsaws-suturing"
    gestures, trials = (
        list(csv.DictReader((folder / name).read_text().splitlines()))
        for name in ("gestures.csv", "trials.csv")
    )
    line = f"compare {folder}/gestures.csv --table {folder}/trials.csv --by experience --out out"
    rows = run(f"{line} --groups novice expert --measure seconds")["comparisons"]
    assert len(rows) == 11
    for row in rows:
        seconds = dict.fromkeys((trial["video"] for trial in trials), 0)
        for each in (x for x in gestures if row["label"] in (x["label"], "all phases")):
            seconds[each["video"]] += round(1000 * (float(each["end"]) - float(each["start"])))
        sides = [
            [seconds[x["video"]] for x in trials if x["experience"] == k] for k in row["groups"]
        ]
        assert row["p"] == pytest.approx(stats.mannwhitneyu(*sides).pvalue)
        assert row["difference"] == pytest.approx(np.median(np.subtract.outer(*sides)) / 1000)

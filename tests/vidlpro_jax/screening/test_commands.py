"""`screen`, and screening within `curate` and `phases`, with a model that calls blue outside."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidlpro_jax
from input_pipeline.curation.pipeline import curate
from input_pipeline.curation.settings import Settings
from surgical_jax.errors import UserError
from surgical_jax.media.video import read_frames
from surgical_jax.storage.files import read_json
from tests.support import towers
from tests.support.colour_model import ColourModel, write_colour_video
from tests.support.dask_cluster import dask_cluster
from tests.support.labelled_operations import in_order, write_labelled_operations
from tests.support.narrated_videos import SENTENCES, write_transcript
from tests.support.screening import colour_screener, write_spliced
from vidlpro_jax.commands import main
from vidlpro_jax.phases.fitting.fit import fit
from vidlpro_jax.screening import curation, finding, scoring
from vidlpro_jax.screening.archive import results_of, screen_archive

pytestmark = pytest.mark.integration


@pytest.fixture
def loads(monkeypatch):
    """The names of the models that were loaded."""
    names = []
    monkeypatch.setattr(
        scoring, "load_model", lambda name, dtype: names.append(name) or ColourModel()
    )
    monkeypatch.setattr(curation, "_screeners", {})
    return names


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, loads):
    """Gives a command's JSON, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("prompts.csv").write_text("label,prompt\ninside,red\ninside,green\noutside,blue\n")

    def command(line, fails=False):
        prompts = "--prompts" if line.startswith("screen") else "--screen_prompts"
        code = main([*line.split(), f"{prompts}=prompts.csv", "--json"])
        printed = capsys.readouterr()
        assert code == 2 * fails, printed.err
        return printed.err if fails else json.loads(printed.out)

    return command


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def spans(stretches):
    return [(float(each["start"]), float(each["end"])) for each in stretches]


def black_seconds(video, count):
    frames = read_frames(video, 1000 * np.arange(count) + 500)
    return [second for second, frame in enumerate(frames) if frame.max() < 8]


def test_one_video_is_screened_and_then_blanked_in_rounds(run, loads, tmp_path):
    write_spliced(tmp_path / "<b>.mp4", 100, range(20, 30), black=range(90, 100))
    result = run("screen <b>.mp4 --out out")
    assert spans(result["outside"]) == spans(table("out/outside.csv")) == [(4, 6)]
    assert spans(result["no_signal"]) == [(18, 20)] and result == read_json("out/screening.json")
    page = Path("out/contact_sheet.html").read_text()
    assert "00:04 to 00:06" in page and "no guarantee of de-identification" in page
    assert "<b>" not in page and str(tmp_path) not in page
    assert "--overwrite" in run("screen <b>.mp4 --out out --blank", fails=True)

    Path("missed.csv").write_text("Start;End\n0:12;0:13\n")
    run("screen <b>.mp4 --out out --blank --also missed.csv --overwrite")
    assert black_seconds("out/blanked.mp4", 20) == [3, 4, 5, 6, 11, 12, 13, 17, 18, 19]
    Path("missed.csv").write_text("start,end,left,top,right,bottom\n8,9,,,,\n0,1,0,0,0.5,0.5\n")
    run("screen <b>.mp4 --out out --blank --also missed.csv --region 0.75,0,1,0.25 --overwrite")
    assert black_seconds("out/blanked.mp4", 20) == [*range(3, 10), 11, 12, 13, 17, 18, 19]
    first, last = read_frames("out/blanked.mp4", [0, 15_000])
    assert first[:30, :46].max() < 16 < last[:30, :46].min() and last[:14, 74:].max() < 16
    assert loads == ["siglip"] * 2  # For the first copy, and not for the next.
    assert "never changed" in run("screen out/blanked.mp4 --out out --overwrite", fails=True)
    run("screen <b>.mp4 --out out --overwrite")
    assert not Path("out/blanked.mp4").exists()


@pytest.mark.parametrize(
    ("flags", "rows", "message"),
    [
        ("--margin 2", "", "Add --blank"),
        ("--region 0,0,1,1", "", "Add --blank"),
        ("--blank --region 0,0,200,40", "", "fractions of the picture"),
        ("--blank --also t.csv", "start,end,left\n1,2,0.5", "t.csv, line 2: a region"),
        ("--blank --margin -1", "", "0 or more"),
        ("--blank --also t.csv", "start,end\n3,2", "t.csv, line 2"),
        ("--blank --also t.csv", "start,end\n1:00,1:02", "lasts 00:04"),
        ("--blank --also t.csv", "operation,start,end\nb,1,2", "'b', which is not among"),
    ],
)
def test_mistakes_cost_no_time(run, loads, tmp_path, flags, rows, message):
    write_spliced(tmp_path / "a.mp4", 20)
    Path("t.csv").write_text(rows)
    assert message in run(f"screen a.mp4 --out out {flags}", fails=True)
    assert not loads and not Path("out").exists()


def test_an_archive_of_cases_in_parts(run, loads, tmp_path):
    for part in range(2):
        write_spliced(tmp_path / f"all/one/{part}.mp4", 30, range(35, 45), first=30 * part)
    write_spliced(tmp_path / "all/two/0.mp4", 30)
    (tmp_path / "all/three").mkdir()
    (tmp_path / "all/three/0.mp4").write_bytes(b"not a video")
    line = "screen all --cases folders --out all/review --blank --margin 0"
    result = run(line)
    assert [each["source"] for each in result["skipped"]] == ["three"]
    assert {x["operation"]: spans(x["outside"]) for x in result["operations"]} == {
        "one": [(7, 9)],
        "two": [],
    }
    [row] = table("all/review/outside.csv")
    assert (row["operation"], Path(row["file"]).name, row["file_start"]) == ("one", "1.mp4", "1.0")
    assert black_seconds("all/review/one/blanked.mp4", 12) == [7, 8]
    assert "Not screened" in Path("all/review/report.html").read_text() and len(loads) == 1

    shutil.rmtree("all/three")
    assert (run(line)["kept"], len(loads)) == (["one", "two"], 1)
    assert "threshold 0.5" in run(f"{line} --threshold 0.3", fails=True)
    assert "holds the videos" in run("screen all/one --out all --overwrite", fails=True)


def write_lecture(folder):
    """Of three clips, the second ends with a slide."""
    stretches = ("red", 88), ("blue", 2), ("red", 45)
    write_transcript(write_colour_video(folder / "talk.mp4", *stretches), SENTENCES[:3])
    write_transcript(write_colour_video(folder / "mute.mp4", ("blue", 20)), ["Yes."])


def test_curate_drops_a_clip_with_a_slide(run, loads, tmp_path):
    write_lecture(tmp_path / "videos")
    line = "curate videos --out out --workers 1 --max_frames 2 --validation_share 0 --screen"
    result = run(line)
    left = {stage["name"]: stage["left"] for stage in result["funnel"]}
    assert (left["past the filters"], left["inside the body"], result["written"]) == (3, 2, 2)
    assert spans(table("out/manifest.csv")) == [(0, 45), (90, 135)]
    [row] = [row for row in table("out/rejected.csv") if row["stage"] == "screen"]
    assert (row["reason"], row["detail"]) == ("outside the body", "from 01:28 to 01:30")
    assert len(list(Path("out/cache/screening/views").iterdir())) == 1  # One video has no clip.
    curation._screeners.clear()
    assert run(line) == result and len(loads) == 1


def test_curate_blames_a_video_only_for_its_own_faults(run, tmp_path, monkeypatch):
    def refuse(*_):
        raise UserError("It is broken.")

    write_lecture(tmp_path / "videos")
    line = "curate videos --out out --workers 1 --dry_run --screen"
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "load_model", refuse)
        assert "It is broken." in run(line, fails=True)
    monkeypatch.setattr(finding, "encode", refuse)
    assert run(line)["reasons"]["unreadable video"] == 1


def test_a_cluster_finds_the_same(tmp_path):
    write_lecture(tmp_path / "videos")
    with dask_cluster(tmp_path, workers=1) as (address, _):
        options = {"cache": False, "scheduler": address}
        batch = screen_archive(tmp_path / "videos", tmp_path / "a", colour_screener(), **options)
        screen = curation.ClipScreen(colour_screener())
        options = {"scheduler": address, "dry_run": True, "screen": screen}
        summary = curate(tmp_path / "videos", tmp_path / "b", Settings(), **options)
    assert [spans(each["outside"]) for each in results_of(batch).values()] == [
        [(0, 20)],
        [(88, 90)],
    ]
    assert summary.reasons["outside the body"] == 1


def test_a_timeline_marks_the_stretch_and_gives_it_no_phase(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 40, range(12, 22), black=range(30, 40), fps=4)
    shares, options = [], {"cache": False, "screen": colour_screener()}
    timeline = ColourModel().phases(video, {"cut": "red"}, progress=shares.append, **options)
    assert shares == sorted(shares) and shares[-1] > 0.9
    assert [(x.start, x.end, x.label or x.note) for x in timeline.segments] == [
        (0, 3, "cut"),
        (3, 5.5, "outside the body"),
        (5.5, 8, "cut"),
        (8, 10, "no signal"),
    ]
    timeline.write(tmp_path / "out")
    notes = [row["note"] for row in table(tmp_path / "out/timeline.csv")]
    assert notes == ["", "outside the body", "", "no signal"]
    assert "00:00:05.500\noutside the body" in (tmp_path / "out/timeline.vtt").read_text()
    stored = read_json(tmp_path / "out/timeline.json")
    assert spans(stored["outside"]) == [(3, 5.5)] and stored["screen"]["threshold"] == 0.5
    with pytest.raises(UserError, match="Screener"):
        ColourModel().phases(video, ["red"], screen=True)


def test_a_phase_model_gives_neither_phase_nor_instrument_there(tmp_path):
    towers.dinov2().save_pretrained(tmp_path / "tower")
    records = write_labelled_operations(
        tmp_path, {"a": in_order(15, 15, 9), "b": in_order(12, 20, 9)}
    )
    fit(records, tmp_path / "model", tmp_path / "tower", cache=False)
    video = write_colour_video(tmp_path / "c.mp4", ("red", 5), ("blue", 13), ("red", 6))
    model = vidlpro_jax.load(tmp_path / "model")
    for causal in (False, True):
        screen = colour_screener(threshold=0.9)
        timeline = model.phases(video, causal=causal, step=4, cache=False, screen=screen)
        assert timeline.edges.tolist() == [0, 4, 5, 8, 12, 16, 18, 20, 24]
        for values in (timeline.probabilities[:, 0], timeline.instruments["probe"]):
            assert np.flatnonzero(np.isnan(values)).tolist() == [2, 3, 4, 5]

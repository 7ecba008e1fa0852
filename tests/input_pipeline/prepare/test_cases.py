import json

import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from tests.support.numbered_videos import number_of, numbered_frame, write_video
from vidlpro_jax.commands import main


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Two frames a second, numbered straight through parts of 4, 3 and 5 s and two sizes."""
    folder = tmp_path_factory.mktemp("archive")
    for part, numbers in enumerate([range(8), range(8, 14), range(14, 24)], 1):
        frames = (numbered_frame(n).repeat(1 + part % 2, 1) for n in numbers)
        write_video(folder / f"op7/part{part}.mp4", frames, fps=2)
    for name in ("start", "end"):
        write_video(folder / f"muddle/{name}.mp4", 4, fps=2)
    (folder / "cases.csv").write_text("case,file\nop7,part1\nop7,part2\nop7,part3\n")
    return folder


IN_THE_CASE = "video,start,end,label\nop7,0,5,a\nop7,5,12,b\n"


@pytest.mark.parametrize(
    ("labels", "cases"),
    [
        (IN_THE_CASE, "files"),
        (IN_THE_CASE, "folders"),
        (IN_THE_CASE, "cases.csv"),
        (IN_THE_CASE.replace("op7", "C:\\joined\\op7.mp4"), "folders"),
        (IN_THE_CASE.replace("op7", "part1.mp4"), "folders"),
        ("video,start_frame,end_frame,label\nop7,0,9,a\nop7,10,23,b\n", "folders"),
        ("video,start,label\npart1,0,a\npart2,0,a\npart2,1,b\npart3,0,b\n", "cases.csv"),
        ("video,start,end,label\npart3,0,5,b\npart1,0,4.6,a\npart2,0,1,a\npart2,1,3,b", "folders"),
    ],
)
def test_labels_in_the_case_or_in_its_files_make_one_sequence(archive, tmp_path, labels, cases):
    (tmp_path / "labels.csv").write_text(labels)
    (tmp_path / "tools.csv").write_text(
        "video,start,end,label\n" + ("op7,8,10,hook" if cases == "files" else "part3,1,3,hook")
    )
    prepare_clips(
        tmp_path / "labels.csv",
        tmp_path / "out",
        videos=archive,
        cases=archive / cases if "." in cases else cases,
        instruments=tmp_path / "tools.csv",
    )
    records = read_labelled_records(tmp_path / "out")
    [sequence] = records.sequences
    assert (sequence.operation, sequence.continuous) == ("op7", True)
    assert sequence.times_ms.tolist() == list(range(0, 12_000, 1000))
    assert list(map(number_of, sequence.jpegs())) == list(range(0, 24, 2))
    assert "".join(records.labels[phase] for phase in sequence.phases) == "aaaaabbbbbbb"
    assert sequence.instruments[:, 0].nonzero()[0].tolist() == [8, 9]


@pytest.mark.parametrize("column", ["caption", "label"])
def test_a_clip_runs_across_a_join_and_a_muddled_case_is_skipped(archive, tmp_path, capsys, column):
    rows = f"video,start,end,{column}\n{archive}/op7,2,6,cut\n{archive}/muddle,0,2,cut\n"
    (tmp_path / "rows.csv").write_text(rows)
    line = ["prepare", str(tmp_path / "rows.csv"), f"--out={tmp_path}/out", "--workers=1", "--json"]
    assert main(line) == 0
    [skipped] = json.loads(capsys.readouterr().out)["skipped"]
    assert "ambiguous" in skipped["reason"]
    [clip] = ClipRecords(tmp_path / "out", "train" if column == "caption" else "test")
    assert clip.operation == "op7"
    assert list(map(number_of, clip.frames)) == [time // 500 for time in clip.frame_times_ms]
    assert min(clip.frame_times_ms) < 4000 < max(clip.frame_times_ms)


def test_a_cases_timeline_is_scored_against_labels_of_its_files(archive, tmp_path, capsys):
    (tmp_path / "truth.csv").write_text("video,start,end,label\npart2,0,3,a\npart3,0,5,b\n")
    (tmp_path / "timeline.csv").write_text(IN_THE_CASE.replace("op7", str(archive / "op7")))
    flags = [f"--truth={tmp_path}/truth.csv", f"--predictions={tmp_path}/timeline.csv"]
    assert main(["score", *flags, f"--videos={archive}", "--cases=folders", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["count"], scores["accuracy"]) == (8, 6 / 8)

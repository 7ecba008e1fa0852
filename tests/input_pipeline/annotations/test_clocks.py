import datetime
import json
import subprocess

import av
import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from input_pipeline.clips.records import ClipRecords
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.media.video import read_frames
from surgical_jax.tables.quantities import NumberReader, clock_time
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import PHASES, of, phases_in, spans, tabs, write
from tests.support.numbered_videos import number_of, write_video

LATE = [(start + 2, end + 2, label) for start, end, label in PHASES]
IN_SECONDS = [{"start": a, "end": b, "labels": [x]} for a, b, x in LATE]
ON_A_PLAYERS_CLOCK = {
    "a.eaf": exports.eaf({"Phases": LATE}),
    "case 1.txt": tabs(["Phases", "", f"{a}.0", f"{b}.0", x] for a, b, x in LATE),
    "a.boris": exports.boris_project({"Phases": LATE}, {"case 1.mp4": 22}),
    "never stopped.tsv": tabs(exports.boris_table({"Phases": LATE}, False)[:-1]),
    "seconds.json": exports.studio(exports.studio_annotation({"phase": IN_SECONDS})),
    "frames.json": exports.studio(exports.studio_annotation({"a": exports.timeline_values(LATE)})),
}


def table(path, header, rows):
    return write(path, tabs([header.split(","), *rows]))


@pytest.mark.parametrize("name", ON_A_PLAYERS_CLOCK)
def test_a_player_counts_from_the_sound_that_comes_before_the_picture(tmp_path, name):
    exports.video_after_sound(tmp_path / "case 1.mp4", 2)
    assert phases_in(write(tmp_path / name, ON_A_PLAYERS_CLOCK[name])) == of(PHASES)


def test_frames_and_tables_count_from_the_first_picture(tmp_path):
    exports.video_after_sound(tmp_path / "case 1.mp4", 2)
    assert phases_in(write(tmp_path / "a.xml", exports.cvat(exports.cvat_images()))) == of(PHASES)
    assert phases_in(table(tmp_path / "case 1.tsv", "start,end,label", PHASES)) == of(PHASES)


@pytest.mark.parametrize("label_fps", [None, 25])
@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "50", "sc_threshold": "0"}),
        ("libx264", {"g": "50", "sc_threshold": "0", "x264-params": "open-gop=1:b-adapt=0"}),
        ("mpeg2video", {"g": "30", "bf": "2", "sc_threshold": "1000000000"}),
    ],
)
def test_frames_are_numbered_from_the_first_that_decodes(tmp_path, codec, options, label_fps):
    whole = write_video(tmp_path / "whole.ts", 200, 25, codec, options=options)
    part = tmp_path / "a.ts"
    part.write_bytes(whole.read_bytes()[188 * 30 :])
    with av.open(part) as container:
        shown = [number_of(each.to_ndarray(format="rgb24")) for each in container.decode(video=0)]
    rows = [(0, 40, "a"), (40, len(shown), "b")]
    path = table(tmp_path / "a.tsv", "start_frame,end_frame,label", rows)
    starts = [1000 * start for _, start, *_ in phases_in(path, label_fps=label_fps)]
    assert starts[0] > 0
    assert list(map(number_of, read_frames(part, starts))) == [shown[0], shown[40]]


@pytest.mark.parametrize(("name", "fps"), [("a.mp4", 30), ("a.mkv", 60), ("a.mp4", 24)])
def test_every_stored_frame_has_its_own_label(tmp_path, name, fps):
    write_video(tmp_path / name, 12, fps)
    path = table(tmp_path / "a.tsv", "start_frame,end_frame,label", [(n, n, n) for n in range(12)])
    prepare_clips(path, tmp_path / "out", fps=fps)
    stored = [
        (number_of(f), x.label) for x in ClipRecords(tmp_path / "out", "test") for f in x.frames
    ]
    assert stored == [(n, str(n)) for n in range(12)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("own", "first"), [("00:00:08:00", 8), ("10:00:00:00", 36_000), ("01:00:00:00", 0)]
)
def test_timecodes_count_from_the_files_own(tmp_path, video, own, first):
    copy = ["-i", video, "-c", "copy", "-timecode", own, tmp_path / "case 1.mov"]
    subprocess.run(["ffmpeg", "-v", "error", *copy], check=True)

    def labels(first):
        def timecode(seconds):
            return f"{datetime.timedelta(seconds=first + seconds)}:00"

        rows = [(timecode(a), timecode(b), x) for a, b, x in PHASES]
        return table(tmp_path / "case 1.tsv", "start,end,label", rows)

    assert phases_in(labels(first)) == of(PHASES, "case 1.mov")
    with pytest.raises(UserError, match=f"timecodes before {own[:-1]}"):
        phases_in(labels(5))


@pytest.mark.parametrize(
    ("fps", "counted", "seconds"),
    [(30, 25, 20), (30, 25, 17), (60, 50, 18), (30, 24, 19), (25, 24, 20), (25, 30, 20)],
)
@pytest.mark.parametrize(
    "header", ["start_frame,end_frame,label", "start_frame,length (frames),label"]
)
def test_frames_at_a_nearby_rate_are_refused(tmp_path, fps, counted, seconds, header):
    write_video(tmp_path / "a.mp4", 20 * fps, fps, "mpeg4")
    last = (seconds - 4 * ("length" in header)) * counted
    path = table(tmp_path / "a.tsv", header, [(0, 4 * counted, "a"), (4 * counted, last, "b")])
    with pytest.raises(UserError, match=f"At the {fps} a second of a.mp4.*--label_fps"):
        phases_in(path)
    assert phases_in(path, label_fps=counted) == of([(0, 4, "a"), (4, seconds, "b")], "a.mp4")


def test_one_video_at_another_rate_is_noticed_and_labels_may_stop_early(tmp_path):
    for name, fps in (("a", 25), ("b", 30)):
        write_video(tmp_path / f"{name}.mp4", 20 * fps, fps, "mpeg4")
    header, first = "video,start_frame,end_frame,label", ("a.mp4", 0, 400, "x")
    with pytest.raises(UserError, match="At the 30 a second of b.mp4"):
        phases_in(table(tmp_path / "x.tsv", header, [first, ("b.mp4", 0, 450, "x")]))
    rest = [("b.mp4", 0, 450, "x"), ("b.mp4", 450, 600, "")]
    found = phases_in(table(tmp_path / "x.tsv", header, [first, *rest]))
    assert found[:2] == [("a.mp4", 0, 16, "x"), ("b.mp4", 0, 15, "x")]


def test_a_cvat_task_of_a_copy_at_another_rate_is_refused(tmp_path):
    write_video(tmp_path / "a.mp4", 120, 30, "mpeg4")
    with pytest.raises(UserError, match="--label_fps"):
        phases_in(write(tmp_path / "a.xml", exports.cvat(exports.cvat_images())))


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("start,end,label", [("0:00", "21:35", "a"), ("21:35", "25:10:00", "b")]),
        ("time,label", [("0:00", "a"), ("25:10:00", "b")]),
        ("start,end,caption", [("25:10:00", "25:40:00", "a clip")]),
    ],
)
def test_minutes_that_excel_saved_as_hours_are_refused_without_the_video(tmp_path, header, rows):
    path = table(tmp_path / "a.tsv", f"video,{header}", [("a.mp4", *row) for row in rows])
    with pytest.raises(UserError, match="Excel makes of a typed 25:10.*Write 0:25:10 or seconds"):
        phases_in(path)


def test_a_time_after_a_whole_day_is_written_so_that_it_reads_back():
    assert NumberReader().milliseconds(clock_time(90_600_000)) == 90_600_000


@pytest.mark.parametrize(
    ("start", "cause"),
    [("04:00:00", "takes 12:30 for hours"), (30, "labels are of this video"), (12_000, "start_ms")],
)
def test_a_video_with_labels_after_its_end_is_skipped_with_the_cause(tmp_path, start, cause):
    write_video(tmp_path / "a.mp4", 300 if ":" in str(start) else 20, 1)
    write_video(tmp_path / "b.mp4", 20, 1)
    rows = [("a.mp4", 0, "x"), ("a.mp4", start, "y")]
    with pytest.raises(UserError, match=f"line 3 starts at .* a.mp4 ends at .*{cause}"):
        phases_in(table(tmp_path / "x.tsv", "video,start,label", rows))
    path, footage = (
        table(tmp_path / "x.tsv", "video,start,label", [*rows, ("b.mp4", 5, "x")]),
        Footage(),
    )
    assert spans(read_labels(path, footage).rows) == [("b.mp4", 5, None, "x")]
    assert [cause in each.reason for each in footage.skipped] == [True]


def test_a_hole_in_a_row_for_each_second_has_no_label(folder):
    rows = [(second, "a") for second in (*range(6), *range(12, 20))]
    path = table(folder / "case 1.tsv", "time,label", rows)
    assert phases_in(path) == of([(0, 6, "a"), (12, 20, "a")])


def studio_tasks(folder, *tasks):
    """Each is its video's rate, the fields of its data, and its controls."""
    entries = []
    for number, (fps, fields, controls) in enumerate(tasks, 1):
        write_video(folder / f"{number}.mp4", 20 * fps, fps, "mpeg4")
        data = {"video": f"{number}.mp4", **fields}
        entries.append(
            {"id": number, "data": data, "annotations": [exports.studio_annotation(controls)]}
        )
    return write(folder / "export.json", json.dumps(entries))


def at(fps, labelled=PHASES, box=False):
    boxes = {"tools": exports.box_values(fps=fps)} if box else {}
    return {"phase": exports.timeline_values(labelled, fps), **boxes}


@pytest.mark.parametrize(
    "tasks",
    [
        [(5, {"fps": 5}, at(5, box=True)), (10, {"fps": "10"}, at(10))],
        [(5, {}, at(5, box=True)), (10, {}, at(10))],
        [(5, {}, at(5, box=True)), (10, {}, at(5))],
        [(5, {"fps": 5}, at(24, box=True)), (10, {"fps": 10}, at(24))],
        [(5, {"Frame rate": 30}, at(30)), (10, {"Frame rate": 12}, at(12))],
    ],
    ids=["field", "own rates", "one rate", "unused field", "no box"],
)
def test_each_label_studio_task_may_have_its_own_rate(tmp_path, tasks):
    assert phases_in(studio_tasks(tmp_path, *tasks)) == of(PHASES, "1.mp4") + of(PHASES, "2.mp4")


def test_a_field_that_may_only_describe_the_video_is_not_believed_blindly(tmp_path):
    early = [(0, 8, "a"), (8, 16, "b")]  # At 24 a second, these would end with the video.
    with pytest.raises(UserError, match="give each a field label_fps"):
        phases_in(studio_tasks(tmp_path, (30, {"fps": 30}, at(30, early))))
    path = studio_tasks(tmp_path, (30, {"label_fps": 30}, at(30, early)))
    assert phases_in(path) == of(early, "1.mp4")

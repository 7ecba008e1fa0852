import datetime
import shutil

import openpyxl
import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from input_pipeline.clips.manifest import read_span
from surgical_jax.errors import UserError
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import PHASES, TOOLS, of, phases_in, spans, tabs, write
from tests.support.numbered_videos import write_frames, write_video

VIDEO = "videos/case 1.mp4"
HEADER = ["video", "start", "end", "label"]
FORMS = {
    "from,to": lambda a, b: (a, b),
    "Begin,Stop (s)": lambda a, b: (a, b),
    "start_time,end_time": lambda a, b: (f"0:{a:02}", f"0m{b}s"),
    "onset,offset": lambda a, b: (a, b),
    "t0,t1": lambda a, b: (a, b),
    "Anfang,Ende": lambda a, b: (a, b),
    "start,duration": lambda a, b: (a, b - a),
    "time,length (ms)": lambda a, b: (a, 1000 * (b - a)),
    "startMs,End [ms]": lambda a, b: (1000 * a, 1000 * b),
    "start (min),end (min)": lambda a, b: (a / 60, b / 60),
    "start_frame,end_frame": lambda a, b: (5 * a, 5 * b),
    "first frame,last frame": lambda a, b: (5 * a, 5 * b - 1),
    "TC in,TC out": lambda a, b: (f"00:00:{a:02}:00", f"00:00:{b:02}:00"),
    "start_frame,start,end,end_frame": lambda a, b: (999, a, b, 999),
}


def table(folder, times, form, text="label"):
    rows = [[VIDEO, *form(a, b), label] for a, b, label in PHASES]
    return write(folder / "a.tsv", tabs([["video", *times.split(","), text], *rows]))


@pytest.mark.parametrize("text", ["label", "caption"])
@pytest.mark.parametrize("times", FORMS)
def test_times_are_read_under_any_usual_name_and_unit(folder, times, text):
    rows = read_labels(table(folder, times, FORMS[times], text), Footage()).rows
    assert [read_span(row) for row in rows] == [(1000 * a, 1000 * b) for a, b, _ in PHASES]


@pytest.mark.parametrize(
    ("times", "form", "message"),
    [
        ("alku,loppu", lambda a, b: (a, b), "'alku' and 'loppu' may hold times"),
        ("start,loppu", lambda a, b: (a, b), "'loppu' may hold times"),
        ("when", lambda a, b: (f"0:{a:02}",), "'when' may hold times"),
        ("start_ms,end_ms", lambda a, b: (a and f"{a}.000", f"{b}.000"), "'4.000' is ambiguous"),
        ("time", lambda a, b: (a,), "needs both a start and an end"),
        ("begin,from,end", lambda a, b: (a, a, b), "start is named twice"),
    ],
)
def test_times_that_cannot_be_read_are_refused(folder, times, form, message):
    with pytest.raises(UserError, match=message):
        spans(read_labels(table(folder, times, form, "caption"), Footage()).rows)


def test_a_pasted_table_with_a_total_under_it(folder):
    rows = "".join(f"{VIDEO};{a} s;{1000 * b} ms;{label}\n" for a, b, label in PHASES)
    text = f"```csv\nVideo;Start（s）;End;Phase\n{rows}Total;16;36;\n```\n"
    assert phases_in(write(folder / "a.csv", text)) == of(PHASES)


def test_other_numbers_and_dates_are_no_times(folder):
    def form(a, b):
        return a, b + 100, b, "2024-03-01"

    path = table(folder, "clip_id,width,duration,timestamp", form, "caption")
    assert {read_span(row) for row in read_labels(path, Footage()).rows} == {(0, None)}


@pytest.mark.parametrize("fps", [1, 25])
def test_frames_at_another_rate_than_the_videos_need_that_rate(folder, fps):
    path = table(folder, "start_frame,end_frame", lambda a, b: (fps * a, fps * b))
    with pytest.raises(UserError, match="At the 5 a second of case 1.mp4 .* --label_fps"):
        phases_in(path)
    assert phases_in(path, label_fps=fps) == of(PHASES)


@pytest.mark.parametrize("scale", [5, 1000])
def test_frames_and_milliseconds_are_not_taken_for_seconds(folder, scale):
    with pytest.raises(UserError, match="start_frame and end_frame, or start_ms"):
        phases_in(table(folder, "start,end", lambda a, b: (scale * a, scale * b)))


@pytest.mark.parametrize(
    ("timecode", "frame"), [("00:10:00:00", 18_000), ("00:10:00;00", 17_982), ("00:01:00;02", 1800)]
)
def test_ntsc_timecodes(tmp_path, timecode, frame):
    path = write(tmp_path / "a.csv", f"video,start,label\na.mp4,{timecode},x")
    [(_, start, *_)] = phases_in(path, label_fps=30_000 / 1001)
    assert start == pytest.approx(frame * 1.001 / 30, abs=1e-3)


def test_frames_of_a_variable_rate_start_when_they_are_shown(tmp_path):
    write_video(tmp_path / "a.mp4", 20, times_ms=[*range(0, 1000, 100), *range(1000, 11_000, 1000)])
    path = write(tmp_path / "a.csv", "video,start_frame,label\na.mp4,0,a\na.mp4,10,b\na.mp4,15,c")
    assert [start for _, start, *_ in phases_in(path)] == [0, 1, 6]


def test_a_folders_frames_go_by_their_own_numbers(tmp_path):
    write_frames(tmp_path / "op", {f"{25 * n}.png": n for n in range(4)})
    path = write(tmp_path / "a.csv", "video,start_frame,end_frame,label\nop,0,50,a\nop,50,100,b")
    assert phases_in(path) == of([(0, 2, "a"), (2, 4, "b")], "op")


def test_a_row_for_each_frame_in_a_file_named_after_its_video(folder):
    rows = [[n, label] for a, b, label in PHASES for n in range(5 * a, 5 * b)]
    path = write(folder / "case 1-phase.txt", tabs([["Frame", "Phase"], *rows]))
    assert phases_in(path) == of([(0, None, "préparation"), (4, None, "clip & cut"), PHASES[2]])


def test_a_workbook_with_a_title_merged_cells_times_and_a_sheet_of_instruments(folder):
    def rows(labelled):
        return [
            ["Case 1" * (n == 0), datetime.time(0, 0, a), datetime.timedelta(seconds=b), label]
            for n, (a, b, label) in enumerate(labelled)
        ]

    path = exports.workbook(
        folder / "labels.xlsx",
        {
            "Read me": [["Video", "who labelled it"], ["Case 1", "model"]],
            "Sheet1": [["Our study"], [], ["File name", "Start", "End", "Phase"], *rows(PHASES)],
            "Tools": [HEADER, *([VIDEO, *each] for each in TOOLS)],
        },
    )
    book = openpyxl.load_workbook(path)
    book["Sheet1"].merge_cells("A4:A6")
    book.save(path)
    labels = read_labels(path, Footage())
    assert (spans(labels.rows), spans(labels.instruments)) == (of(PHASES), of(TOOLS))
    assert labels.rows[1].where == f"{path}, sheet Sheet1, row 5"


def test_sheets_are_videos_or_else_one_must_be_named(folder):
    by_video = {f"case {n}": [HEADER[1:], *PHASES] for n in (1, 2)}
    path = exports.workbook(folder / "a.xlsx", by_video)
    assert phases_in(path) == of(PHASES) + of(PHASES, "case 2.mp4")
    exports.workbook(path, {name: [HEADER, [VIDEO, 0, 20, name]] for name in "AB"})
    with pytest.raises(UserError, match="several sheets: A, B.*'a.xlsx#A'"):
        phases_in(path)
    assert phases_in(folder / "a.xlsx#b") == of([(0, 20, "B")])


def test_minutes_that_excel_took_for_hours_and_a_damaged_workbook_are_refused(folder):
    rows = [HEADER, [VIDEO, datetime.time(0, 0), datetime.time(12, 30), "a"]]
    path = exports.workbook(folder / "a.xlsx", {"A": rows})
    with pytest.raises(UserError, match="Excel takes 12:30 for hours"):
        phases_in(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match="cannot be opened as a workbook"):
        phases_in(path)


def test_a_folder_of_exports_and_tables_skips_a_bad_file(folder):
    write(folder / "labels/1.eaf", exports.eaf({"Phase": PHASES, "Notes": PHASES[:1]}))
    write(folder / "labels/case 2.csv", "start,end,label\n0,20,closure")
    write(folder / "labels/bad.eaf", exports.eaf({"Phase": PHASES})[:400])
    write(folder / "labels/transcript.csv", "start,end,text\n0,1,hello")
    footage = Footage(folder / "videos")
    rows = read_labels(folder / "labels", footage).rows
    assert spans(rows) == of(PHASES) + of([(0, 20, "closure")], "case 2.mp4")
    assert [each.source for each in footage.skipped] == [str(folder / "labels/bad.eaf")]
    assert footage.notes == [
        "Labels are from 3 files: 1.eaf, bad.eaf, case 2.csv.",
        "Phases are from the track Phase. The others are Notes.",
    ]


def test_a_video_is_never_mistaken_for_another_of_its_name(folder, video):
    for case in ("a", "b"):
        (folder / case).mkdir()
        shutil.copy(video, folder / case / "part.mp4")
    footage, labels = Footage(), folder / "labels.csv"
    assert footage.find(["D:\\study\\B\\part.mp4"], labels) == folder / "b/part.mp4"
    assert not footage.find(["c/part.mp4"], labels, whole_path=True).exists()
    with pytest.raises(UserError, match="can be for .*a/part.mp4, .*b/part.mp4"):
        footage.find(["part.mp4"], labels)
    footage.find(["/x/one/case 1.mp4"], labels)
    with pytest.raises(UserError, match="name both /x/one/case 1.mp4 and /x/two"):
        footage.find(["/x/two/case 1.mp4"], labels)

"""Two LabelFolders on one path stand for two viewers, or for one before and after a restart."""

import concurrent.futures
import contextlib
import csv
import itertools
import math
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.media.cases import as_case
from surgical_jax.media.spans import Segment
from surgical_jax.storage.files import WriteError, read_json, write_json
from surgical_viewer.catalogue import ListedCase
from tests.support.full_disk import files_limited_to
from vidlpro_jax.labels import folder as folders
from vidlpro_jax.labels.corrections import Corrections, checked_corrections
from vidlpro_jax.labels.folder import LabelFolder, StaleRevision
from vidlpro_jax.labels.stored import LabelledCase, read_cases, table_text

FIRST = [(0, 12.5, "Préparation"), (12.5, 30, "=1+1"), (31, 40, 'cut, "clip"')]
SECOND = [(0, 40, "closure")]


def video(path, content=None, uploaded=False):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes((content or path.name).encode())
    return ListedCase(path.name, as_case(path), uploaded)


def made(spans, reviewed=False, seconds=40):
    segments = spans and [dict(zip(("start", "end", "label"), s[:3], strict=True)) for s in spans]
    return checked_corrections(segments, reviewed, seconds)


def save(labels, case, spans, reviewed=False):
    labels.save(case, labels.corrections(case).revision, made(spans, reviewed))


def rows(labels):
    return list(csv.reader((labels.path / "labels.csv").read_text("utf-8").splitlines()))[1:]


@pytest.fixture
def a(tmp_path):
    return video(tmp_path / "videos" / "a.mp4")


@pytest.fixture
def b(tmp_path):
    return video(tmp_path / "videos" / "b.mp4")


@pytest.fixture
def labels(tmp_path):
    return LabelFolder(tmp_path / "labels")


def test_only_reviewed_cases_are_in_the_table_and_all_survive_a_restart(labels, a, b):
    save(labels, a, FIRST, reviewed=True)
    save(labels, b, SECOND)
    labels.name_phases(["one", " one ", "two"])
    assert [row[1:] for row in rows(labels)] == [
        ["0", "12.5", "Préparation"],
        ["12.5", "30", "'=1+1"],
        ["31", "40", 'cut, "clip"'],
    ]
    again = LabelFolder(labels.path)
    assert [again.corrections(case) for case in (a, b)] == [made(FIRST, True), made(SECOND)]
    assert again.corrections(a).revision == labels.corrections(a).revision
    assert again.naming.phases == ["one", "two"]

    save(again, a, FIRST)
    save(again, b, None)
    assert rows(again) == [] and len(list(again.path.glob("drafts/*"))) == 1
    assert LabelFolder(labels.path).corrections(a) == made(FIRST)
    assert not list(labels.path.glob("*.bak"))


@pytest.mark.parametrize("reviewed", [False, True])
def test_a_stale_write_is_refused_and_another_case_s_is_not(labels, a, b, reviewed):
    other = LabelFolder(labels.path)
    save(labels, a, FIRST, reviewed)
    with pytest.raises(StaleRevision):
        other.save(a, Corrections().revision, made(SECOND, reviewed))
    save(other, b, SECOND, reviewed)
    labels.refresh()
    assert [labels.corrections(c) for c in (a, b)] == [
        made(FIRST, reviewed),
        made(SECOND, reviewed),
    ]


def test_viewers_that_write_at_once_lose_nothing(labels, a):
    def add_ten(label):
        own, added = LabelFolder(labels.path), 0
        while added < 10:
            before = own.corrections(a)
            spans = [*(before.stretches or ())]
            with contextlib.suppress(StaleRevision):
                new = made([*spans, (len(spans), len(spans) + 1, label)], True)
                own.save(a, before.revision, new)
                added += 1

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(add_ten, "xyz"))
    assert sorted(row[3] for row in rows(labels)) == sorted("xyz" * 10)


def test_a_table_saved_by_a_spreadsheet_is_taken_in_and_kept(labels, a, b):
    save(labels, a, FIRST, reviewed=True)
    before = labels.corrections(a).revision
    edited = (
        f"Video;Start;End;Label;Split;Notes\r\n{a.path};0:20;;Clôture;test;ask Dr X\r\n"
        f"{a.path};0;12,5;Préparation;;\r\n{a.path};12,5;20;;;\r\n;;;;;\r\n"
    ).encode("utf-16")
    (labels.path / "labels.csv").write_bytes(edited)
    with pytest.raises(StaleRevision):
        labels.save(a, before, made(SECOND, True))
    expected = Corrections(
        (Segment(0, 12.5, "Préparation"), Segment(20, math.inf, "Clôture")), True
    )
    assert labels.corrections(a) == expected
    assert labels.corrections(a).within(40)[-1] == Segment(20, 40, "Clôture")

    save(labels, b, SECOND, reviewed=True)
    assert LabelFolder(labels.path).corrections(a) == expected
    assert [row[4:] for row in rows(labels)] == [["test", ""], ["test", "ask Dr X"], ["", ""]]
    assert [path.read_bytes() for path in labels.path.glob("*.bak")] == [edited]


def test_a_case_whose_rows_are_deleted_is_only_no_longer_reviewed(labels, a):
    save(labels, a, FIRST, reviewed=True)
    (labels.path / "labels.csv").write_text("video,start,end,label\n")
    labels.refresh()
    assert labels.corrections(a) == made(FIRST)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("video,start,end\na.mp4,0,5\n", "no 'label' column"),
        ("video,start,end,label\na.mp4,0,soon,x\n", "line 2"),
        ("video,start,end,label\na.mp4,0,9,x\na.mp4,5,12,y\n", "one label only"),
        ("video,start_frame,end_frame,label\na.mp4,0,9,x\n", "Give it in seconds"),
    ],
)
def test_a_table_that_cannot_be_read_is_never_written_over(labels, a, b, text, message):
    save(labels, a, FIRST, reviewed=True)
    table = labels.path / "labels.csv"
    good = table.read_bytes()
    table.write_text(text)
    for attempt in (lambda: save(labels, b, SECOND, True), lambda: LabelFolder(labels.path)):
        with pytest.raises(UserError, match=message):
            attempt()
    assert table.read_text() == text and message in labels.problem
    assert labels.corrections(a) == made(FIRST, True)
    table.write_bytes(good)
    save(labels, b, SECOND, reviewed=True)
    assert (labels.problem, len(rows(labels))) == ("", 4)


@pytest.mark.parametrize("reviewed", [False, True])
def test_a_full_disk_leaves_the_last_save(labels, a, reviewed):
    save(labels, a, SECOND, reviewed)
    with files_limited_to(100), pytest.raises(WriteError):
        save(labels, a, FIRST, reviewed)
    assert (
        labels.corrections(a) == LabelFolder(labels.path).corrections(a) == made(SECOND, reviewed)
    )


def test_labels_follow_a_moved_video_and_not_its_namesake(labels, a, tmp_path):
    save(labels, a, FIRST, reviewed=True)
    shutil.rmtree(a.path.parent)
    moved, namesake = video(tmp_path / "x" / "a.mp4"), video(tmp_path / "y" / "a.mp4", "other")
    assert [labels.corrections(c) for c in (moved, namesake)] == [made(FIRST, True), Corrections()]
    save(labels, moved, SECOND, reviewed=True)
    assert rows(labels) == [["../x/a.mp4", "0", "40", "closure"]]
    assert len(list(labels.path.glob("drafts/*"))) == 1


def test_a_copied_study_with_absolute_paths_opens_and_is_put_right(labels, a, tmp_path):
    (labels.path / "labels.csv").write_text(f"video,start,end,label\n{a.path},0,40,closure")
    draft = {"video": str(a.path), "content": a.content(), "segments": SECOND}
    write_json(labels.path / "drafts/a.json", {"format_version": 1, **draft})
    shutil.copytree(labels.path, tmp_path / "copy/labels")
    copied = video(tmp_path / "copy/videos/a.mp4")
    assert LabelFolder(labels.path, [a, copied]).corrections(copied) == Corrections()
    again = LabelFolder(tmp_path / "copy/labels", [copied])
    assert again.corrections(copied) == made(SECOND, True)
    assert rows(again) == [["../videos/a.mp4", "0", "40", "closure"]]


def test_neither_an_old_table_nor_other_capitals_bring_a_typo_back(labels, a, b):
    table = labels.path / "labels.csv"
    table.write_text(f"video,start,end,label\n{a.path},0,9,Cliping\n{b.path},5,,cliping")
    opened = table.read_bytes()
    labels.refresh()
    assert labels.used == ["Cliping"]
    labels.rename("Cliping", "Clipping", labels.used)
    assert [row[3] for row in rows(labels)] == ["Clipping"] * 2
    table.write_bytes(opened)
    labels.refresh()
    assert labels.used == ["Clipping"]


def test_undoing_a_merge_leaves_later_edits(labels, a, b):
    both = [(0, 9, "one"), (9, 40, "two")]
    for case in (a, b):
        save(labels, case, both)
    labels.rename("one", "two", labels.used, merge=True)
    save(labels, b, [(0, 30, "two")])
    labels.undo_merge()
    assert [labels.corrections(c) for c in (a, b)] == [made(both), made([(0, 30, "two")])]
    with pytest.raises(UserError, match="no merge"):
        labels.undo_merge()


def test_notes_outlast_a_discard_and_a_draft(labels, a):
    (labels.path / "labels.csv").write_text(
        f"video,start,end,label,n\n{a.path},0,9,x,\n{a.path},9,,y,!"
    )
    labels.refresh()
    for spans in (None, [(0, 30, "x"), (30, 40, "y")]):
        save(labels, a, spans)
    save(LabelFolder(labels.path), a, [(0, 30, "x"), (30, 40, "y")], reviewed=True)
    assert [row[3:] for row in rows(labels)] == [["x", ""], ["y", "!"]]


def test_an_upload_is_named_without_its_folder_and_known_by_its_content(labels, tmp_path):
    first, second = (video(tmp_path / n / "op.mp4", n, uploaded=True) for n in ("one", "two"))
    save(labels, first, FIRST[:1], reviewed=True)
    save(labels, second, SECOND, reviewed=True)
    assert [row[0] for row in rows(labels)] == ["op.mp4", "op (2).mp4"]
    again = LabelFolder(labels.path)
    renamed = video(tmp_path / "three" / "renamed.mp4", "two", uploaded=True)
    for case in (renamed, video(tmp_path / "archive" / "op.mp4", "two")):
        assert again.corrections(case) == made(SECOND, True)


def test_the_user_s_own_table_finds_its_videos_by_name(tmp_path, a):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "labels.csv").write_text(
        "video,start,end,label\nD:\\ops\\a.mp4,0,40,closure"
    )
    assert LabelFolder(tmp_path / "mine").corrections(a) == made(SECOND, True)


def test_folders_that_are_refused(labels, a, tmp_path, monkeypatch):
    (tmp_path / "theirs" / "model").mkdir(parents=True)
    for path, message in ((tmp_path / "theirs", "not made by the viewer"), (a.path, "is a file")):
        with pytest.raises(UserError, match=message):
            LabelFolder(path)
    save(labels, a, FIRST, reviewed=True)
    for path in (*labels.path.glob("drafts/*"), labels.path / "viewer.json"):
        write_json(path, read_json(path) | {"format_version": 3})
        with pytest.raises(UserError, match=f"{path.name} has format version 3"):
            LabelFolder(labels.path)
    write_json(path, {"format_version": 1, "phases": []})
    monkeypatch.setattr(folders, "MAX_TABLE_MB", 0)
    with pytest.raises(UserError, match="over the limit"):
        LabelFolder(labels.path)


NAMES = st.text("aé é=+-@'\",;|\\<#1.\N{COMBINING ACUTE ACCENT}\xa0漢", min_size=1).filter(
    str.strip
)


@given(st.lists(st.floats(0, 90_000), min_size=2, max_size=9, unique=True), st.data())
def test_corrections_come_back_from_the_table_as_they_were(tmp_path_factory, times, data):
    times.sort()
    spans = [(*pair, data.draw(NAMES)) for pair in itertools.pairwise(times)]
    saved = made([*spans, (90_000, 90_001, "end")], True, seconds=90_001)
    table = tmp_path_factory.getbasetemp() / "round-trip.csv"
    table.write_bytes(table_text([LabelledCase("=a.mp4", saved)]).encode())
    [case] = read_cases(table).values()
    assert (case.video, case.corrections.revision) == ("=a.mp4", saved.revision)


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 9, "a"), (8, 12, "b")], "overlap"),
        ([(5, 4, "a")], "backwards"),
        ([(-1, 4, "a")], "from 0 to 40"),
        ([(0, 42, "a")], "from 0 to 40"),
        ([(0, "9", "a")], "from 0 to 40"),
        ([(0, 9, " ")], "needs a name"),
        ([(0, 9, "a" * 201)], "at most 200"),
        ([(0, 9, "a\0")], "not text"),
        ([(0, 9, None)], "Label some"),
        ([(0, 0, "a")] * 20_001, "up to 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrections_that_are_refused(spans, message):
    with pytest.raises(UserError, match=message):
        made(spans, reviewed=True)

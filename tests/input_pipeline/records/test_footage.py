"""The same footage is one operation, whatever its name."""

import shutil

import pytest

from input_pipeline.clips.summary import summarize_clips
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.records.footage import FootageSurvey, Use
from surgical_jax.errors import UserError
from tests.support.mottled_videos import COPIES, copy_of, mottled_video
from tests.support.numbered_videos import write_frames

KINDS = {
    "clips": (prepare_clips, "start,end,caption", "0,4,A hook.", {"validation_share": 0.5}),
    "labels": (prepare_clips, "start,end,label", "0,4,cut", {"validation_share": 0.5}),
    "questions": (prepare_questions, "time,question,answer", "1,What?,A hook.", {}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    mottled_video(folder / "b.mp4", 1)
    original = mottled_video(folder / "a.mp4", 0)
    for name in COPIES:
        copy_of(original, name)
    return folder


def prepare(kind, folder, out, splits, **more):
    function, columns, cells, options = KINDS[kind]
    rows = "".join(f"{folder / name},{split},{cells}\n" for name, split in splits.items())
    out.with_suffix(".csv").write_text(f"video,split,{columns}\n{rows}")
    return function(out.with_suffix(".csv"), out, **options | more)


@pytest.mark.integration
@pytest.mark.parametrize("kind", KINDS)
def test_copies_are_drawn_into_one_split_and_refused_in_two(kind, folder, tmp_path):
    info = prepare(kind, folder, tmp_path / "out", dict.fromkeys(["a.mp4", "b.mp4", *COPIES], ""))
    assert sorted(info.operations.values()) == [["a", "copied", "encoded", "remuxed"], ["b"]]
    assert "a, copied, encoded, remuxed" in (tmp_path / "out/contact_sheet.html").read_text()
    for copy in COPIES:
        with pytest.raises(UserError, match=rf"a \(train\) and {copy[:-4]} \(test\)"):
            prepare(kind, folder, tmp_path / "two", {"a.mp4": "train", copy: "test"})


@pytest.mark.integration
def test_holding_out_an_operation_by_name_holds_out_its_copy(folder, tmp_path):
    files = dict.fromkeys(["a.mp4", "b.mp4", "encoded.avi"], "")
    info = prepare("questions", folder, tmp_path / "out", files, validation=["a"])
    assert info.operations == {"train": ["b"], "validation": ["a", "encoded"]}


def test_one_name_in_two_splits_is_refused(tmp_path):
    mottled_video(tmp_path / "a.mp4", 0)
    table = tmp_path / "clips.csv"
    table.write_text("video,start,end,caption,split\na.mp4,0,4,x,train\na.mp4,9,12,y,test")
    with pytest.raises(UserError, match=r"a \(test\) and a \(train\)"):
        prepare_clips(table, tmp_path / "out")


def test_one_recording_may_hold_an_operation_after_another_but_not_both_at_once(tmp_path):
    video = mottled_video(tmp_path / "day.mp4", 0)
    for start, expected in ((9000, "b"), (8000, "a")):
        uses = Use("a", video, 0, 9000), Use("b", video, start, None)
        assert FootageSurvey().relate(uses)["b"] == expected


def test_a_copied_folder_of_pictures_is_the_same_operation(tmp_path):
    write_frames(tmp_path / "a", {f"{n}.png": n for n in range(8)})
    write_frames(tmp_path / "b", {f"{n}.png": 8 + n for n in range(8)})
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    uses = (Use(path.parent.name, path) for path in tmp_path.glob("*/*.png"))
    assert FootageSurvey().relate(uses) == {"a": "a", "b": "b", "c": "a"}


def test_records_that_train_are_not_called_test(tmp_path):
    mottled_video(tmp_path / "a.mp4", 0)
    prepare("labels", tmp_path, tmp_path / "out", {"a.mp4": ""}, validation_share=None)
    said = summarize_clips(tmp_path / "out")
    assert "  all " in said.text and "  test " not in said.text and said.data["all_train"]
    assert ">test<" not in (tmp_path / "out/contact_sheet.html").read_text().lower()
    prepare("labels", tmp_path, tmp_path / "held", {"a.mp4": "test"})
    assert "  test " in summarize_clips(tmp_path / "held").text

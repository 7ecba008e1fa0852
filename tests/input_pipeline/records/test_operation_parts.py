import pytest

from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.records.splits import parts_in_several_splits
from tests.support.numbered_videos import write_frames


@pytest.mark.parametrize(
    "names",
    [
        ("case7_part1", "case7_part2"),
        ("Smith part 1 of 3", "Smith part 3 of 3"),
        ("op12a", "op12b"),
        ("case_7_001", "case_7_002"),
        ("case7", "case7 (2)"),
        ("GH010042", "GH020042"),
    ],
)
def test_parts_are_reported_only_across_splits(names):
    [warning] = parts_in_several_splits({"train": [names[0], "other"], "test": [names[1]]})
    assert all(name in warning for name in names)
    assert not parts_in_several_splits({"train": names, "test": ["other"]})


@pytest.mark.parametrize(
    "names",
    [
        ("video01", "video02"),
        ("case_1", "case_2"),
        ("2024-03-01", "2024-03-02"),
        ("op1a", "op2b"),
        ("cholec80_video01", "cholec80_video02"),
    ],
)
def test_numbered_and_dated_operations_are_not_parts(names):
    assert not parts_in_several_splits({"train": names[:1], "test": names[1:]})


def test_prepare_warns(tmp_path, caplog):
    for part in (1, 2):
        write_frames(tmp_path / f"case7_part{part}", {"1.png": 1})
    (tmp_path / "a.csv").write_text("video,caption\ncase7_part1,x\ncase7_part2,y")
    prepare_clips(tmp_path / "a.csv", tmp_path / "out")
    assert "look like parts of one operation" in caplog.text

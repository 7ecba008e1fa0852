import pytest

from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.operations import same_operations
from surgical_jax.weights.provenance import Provenance, find_leaks
from tests.support.numbered_videos import write_frames


def is_leak(trained, tested):
    return bool(find_leaks(Provenance().trained_on([trained]), [tested]).operations)


@pytest.mark.parametrize(
    "names",
    [
        ("case7_part1", "case7_part2"),
        ("case7_part2", "case7_part3"),
        ("Hernia part 1 of 3", "Hernia part 3 of 3"),
        ("op12a", "op12b"),
        ("case_7_001", "case_7_002"),
        ("case7", "case7 (2)"),
        ("GH010042", "GH020042"),
        ("VID68", "video68"),
    ],
)
def test_parts_are_one_operation(names):
    expected = dict.fromkeys(names, names[0]) | {"other": "other"}
    assert same_operations(dict.fromkeys(expected, ())) == expected
    assert is_leak(*names)


@pytest.mark.parametrize(
    "names",
    [
        ("video01", "video02"),
        ("case_1", "case_2"),
        ("2024-03-01", "2024-03-02"),
        ("2024_17", "2024_18"),
        ("op1a", "op2b"),
        ("cholec80_video01", "cholec80_video02"),
        ("site1_case01", "site1_case02"),
    ],
)
def test_numbered_and_dated_operations_are_not_parts(names):
    assert len(set(same_operations(dict.fromkeys(names, ())).values())) == 2
    assert not is_leak(*names) and not is_leak(*names[::-1])


def test_parts_are_drawn_together_and_refused_apart(tmp_path):
    names = "case7_part1", "case7_part2", "case8"
    for number, name in enumerate(names):
        write_frames(tmp_path / name, {"1.png": number})
    table = tmp_path / "a.csv"
    table.write_text("video,caption\n" + "".join(f"{name},x\n" for name in names))
    drawn = prepare_clips(table, tmp_path / "drawn").operations
    assert sorted(drawn.values()) == [["case7_part1", "case7_part2"], ["case8"]]
    table.write_text("video,caption,split\ncase7_part1,x,train\ncase7_part2,y,test")
    with pytest.raises(UserError, match=r"case7_part1 \(train\) and case7_part2 \(test\)"):
        prepare_clips(table, tmp_path / "stated")
    assert not (tmp_path / "stated").exists()

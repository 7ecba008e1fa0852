import json
import random

import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.cases import find_cases


def make(root, *names):
    """No video is opened, so each file only holds its name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode(errors="replace"))
    return root


def listed(root, *arguments, **options):
    return {
        case.name: [str(part.relative_to(root)) for part in case.parts]
        for case in find_cases(root, *arguments, **options)
    }


@pytest.mark.parametrize(
    "names",
    [
        [f"Part{n}.mp4" for n in range(1, 12)],
        ["op 09.MP4", "Op_10.avi", "op-11.mkv"],
        ["00012.MTS", "00013.MTS"],
        ["GH010042.MP4", "GH020042.MP4", "GH010043.MP4"],
        ["GOPR0042.MP4", "GP010042.MP4", "GOPR0044.MP4"],
        ["op.mkv", "op (2).mkv", "op (3).mkv"],
        ["op7.mp4", "op7_001.mp4", "op7_002.mp4"],
        ["op7a.mp4", "op7B.mp4", "op7c.mp4"],
        ["2021-12-31 23-50-00.mp4", "2022-01-01 00-05-00.mp4", "2022-01-01 00-20-00.mp4"],
        ["VID_20210304_095500_001.mp4", "VID_20210304_101000_002.mp4"],
        ["ch1_video_001.mpg", "ch1_video_002.mpg"],
        ["0930.mp4", "0945.mp4", "1000.mp4"],
        ["op 1 of 2.mp4", "op 2 of 2.mp4"],
    ],
)
def test_parts_come_in_the_order_of_recording(tmp_path, names):
    make(tmp_path / "op", *random.Random(0).sample(names, len(names)))
    assert listed(tmp_path, "folders") == {"op": [f"op/{name}" for name in names]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["start.mp4", "end.mp4"], "ambiguous: end.mp4 and start.mp4 differ in more than"),
        (["1.mp4", "2.mp4", "2.avi"], "ambiguous: 2.avi and 2.mp4 have the same name"),
        (["p1.mp4", "p01.mp4"], "ambiguous.*same number"),
        (["p1.mp4", "p2.mp4", "p2 (1).mp4"], "ambiguous"),
        (["p1.mp4", "p2.mp4", "p_joined.mp4"], "ambiguous"),
        (["a1_p1.mp4", "a1_p2.mp4", "a2_p1.mp4"], "ambiguous.*do not rise together"),
        (["31-12-2021.mp4", "01-01-2022.mp4"], "ambiguous"),
        (["ch1_001.mp4", "ch2_001.mp4"], "ambiguous.*two cameras"),
        (["1.mp4", "3.mp4"], "Part 2 seems to be missing .* after 1.mp4"),
        (["0007.mp4", "0008.mp4", "0040.mp4"], "Part 9 seems to be missing"),
        (["part2.mp4", "part3.mp4"], "Part 1 seems to be missing"),
        (["op.mp4", "op (3).mp4"], "Part 2 seems to be missing"),
        (["1 of 3.mp4", "2 of 3.mp4"], "Part 3 seems to be missing"),
        (["GH010042.MP4", "GH030042.MP4"], "Part 2 seems to be missing"),
        (["1.mp4", "000001.png", "000002.png"], "mixes 2 frames, such as 000001.png, with 1 video"),
    ],
)
def test_a_doubtful_case_is_refused_or_skipped_with_its_reason(tmp_path, names, message):
    make(tmp_path / "bad", *names)
    skipped = []
    with pytest.raises(UserError, match=message):
        find_cases(tmp_path / "bad", "folders", skipped=[])
    make(tmp_path, "good/1.mp4")
    with pytest.raises(UserError, match=message) as raised:
        find_cases(tmp_path, "folders")
    assert listed(tmp_path, "folders", skipped=skipped) == {"good": ["good/1.mp4"]}
    assert skipped == [{"source": str(tmp_path / "bad"), "reason": str(raised.value)}]
    assert "table" in str(raised.value)


def test_a_copy_is_not_taken_for_a_continuation(tmp_path):
    for name in ("op.mp4", "op (1).mp4"):
        (tmp_path / name).write_text("the same")
    with pytest.raises(UserError, match="copies of one file"):
        find_cases(tmp_path, "folders")


def test_stills_are_passed_over_and_explain_a_missing_number(tmp_path, caplog):
    make(tmp_path, "op/DSC_11.mp4", "op/DSC_11.jpg", "op/DSC_12.jpg", "op/DSC_13.mp4")
    make(tmp_path, "op/images/IMG_01.jpg", "op/images/IMG_02.jpg", "op/._DSC_11.mp4")
    assert listed(tmp_path, "folders") == {"op": ["op/DSC_11.mp4", "op/DSC_13.mp4"]}
    assert "DSC_12.jpg, are not read" in caplog.text


def test_empty_folders_are_named(tmp_path):
    for cases in ("files", "folders"):
        with pytest.raises(UserError, match="holds no videos"):
            find_cases(tmp_path, cases, skipped=[])
    make(tmp_path, "a/1.mp4")
    (tmp_path / "b").mkdir()
    skipped = []
    assert list(listed(tmp_path, "folders", skipped=skipped)) == ["a"]
    assert "b is empty" in skipped[0]["reason"]
    with pytest.raises(UserError, match="Give files, folders, or a table"):
        find_cases(tmp_path, "folder")


def test_names_are_distinct_and_in_natural_order(tmp_path):
    make(tmp_path, "op10.mp4", "op2.mp4", "Op2.avi", "x/op1.mp4", "y/op1.mp4", "y_op1.mp4")
    make(tmp_path, "frames/000001.png", "frames/000002.png", "caf\udce9.mp4")
    skipped = []
    assert list(listed(tmp_path, skipped=skipped).items()) == [
        ("frames", ["frames"]),
        ("Op2.avi", ["Op2.avi"]),
        ("op2.mp4", ["op2.mp4"]),
        ("op10", ["op10.mp4"]),
        ("x_op1", ["x/op1.mp4"]),
        ("y_op1.mp4", ["y/op1.mp4"]),
        ("y_op1.mp4 (2)", ["y_op1.mp4"]),
    ]
    assert "UTF-8" in json.dumps(skipped, ensure_ascii=False).encode().decode()
    assert "frames" not in listed(tmp_path, skipped=[], frames=False)
    assert listed(tmp_path / "frames") == {"frames": ["."]}


def test_each_folder_of_videos_is_a_case_at_any_depth(tmp_path):
    make(tmp_path, "2021/a/VIDEO/1.mp4", "2021/a/VIDEO/2.mp4", "2022/a/1.mp4", "b.mp4", "c.mp4")
    assert listed(tmp_path, "folders") == {
        "2021_a": ["2021/a/VIDEO/1.mp4", "2021/a/VIDEO/2.mp4"],
        "2022_a": ["2022/a/1.mp4"],
        "b": ["b.mp4"],
        "c": ["c.mp4"],
    }
    [case] = find_cases(tmp_path / "2021/a", "folders")
    assert (case.name, case.path) == ("a", tmp_path / "2021/a/VIDEO")


@pytest.mark.parametrize(
    "text",
    [
        "operation,video\n7/21,v/x/z.mp4\n8,v/c.mp4\n7/21,v/x/a.mp4\n",
        "Case ID;File name;Order\n7/21;a.mp4;2\n7/21;z.mp4;1\n8;c;1\n",
        "case\tpath\n7/21\tD:\\old\\x\\z.mp4\n\tx\\a.mp4\n8\tc.mp4\n",
        "operation,files\n7/21,z.mp4; a.mp4\n8,c.mp4\n",
        '[{"operation": "7/21", "video": ["z.mp4", "a.mp4"]}, {"operation": 8, "video": "c.mp4"}]',
    ],
)
def test_a_table_gives_the_cases_and_their_order(tmp_path, text):
    make(tmp_path / "v", "x/z.mp4", "x/a.mp4", "c.mp4", "unlisted.mp4")
    (tmp_path / "cases.txt").write_text(text)
    found = listed(tmp_path / "v", tmp_path / "cases.txt")
    assert found == {"7_21": ["x/z.mp4", "x/a.mp4"], "8": ["c.mp4"]}


def test_rows_that_a_spreadsheet_sorted_are_put_in_natural_order(tmp_path, caplog):
    names = [f"p{n}.mp4" for n in range(1, 12)]
    table = make(tmp_path, *names) / "cases.csv"
    table.write_text("operation,video\n" + "".join(f"a,{name}\n" for name in sorted(names)))
    assert listed(tmp_path, table) == {"a": names} and not caplog.text
    table.write_text("operation,video\na,p2.mp4\na,p1.mp4\n")
    assert listed(tmp_path, table) == {"a": ["p2.mp4", "p1.mp4"]}
    assert "order of their rows" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1.mp4,\na,gone.mp4,", "line 4: gone.mp4 is neither beside the table nor in"),
        ("a,1.mp4,1\na,2.mp4,1", "line 4: the order is ambiguous, as line 3"),
        ("a,1.mp4,1\na,2.mp4,3", "part 2 of this operation is missing"),
        ("a,1.mp4,1\na,2.mp4,", "line 4: part is empty"),
        ("a,1.mp4,\na,1.mp4,", "twice"),
        ("a,1.mp4,\nA,2.mp4,", "is too like"),
        ("a,twin.mp4,", "could be"),
    ],
)
def test_a_bad_row_costs_only_its_own_case(tmp_path, rows, message):
    table = make(tmp_path, "1.mp4", "2.mp4", "3.mp4", "x/twin.mp4", "y/twin.mp4") / "cases.csv"
    table.write_text(f"operation,video,part\ngood,3.mp4,\n{rows}\n")
    skipped = []
    assert listed(tmp_path, table, skipped=skipped) == {"good": ["3.mp4"]}
    assert message in skipped[0]["reason"]

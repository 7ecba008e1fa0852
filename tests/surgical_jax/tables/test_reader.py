import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.tables.quantities import NumberReader, clock_time
from surgical_jax.tables.reader import read_table, write_csv
from surgical_jax.tables.text_files import read_lines

CLEAN = 'video,start,caption\nsub/a.mp4,1.5,"Clip, then cut"\nb.mp4,62,Côlon – 5 €\n'
OBJECTS = [
    {"video": "sub/a.mp4", "start": 1.5, "caption": "Clip, then cut"},
    {"Caption": "Côlon – 5 €", "video": "b.mp4", "start": "1:02", "other": {"a": [1]}},
]
SEMICOLONS = "video;start;caption\nsub/a.mp4;1,500;Clip, then cut\nb.mp4;62,0;Côlon – 5 €\n"
FILES = {
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "semicolons": SEMICOLONS.encode(),
    "sep line": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs": SEMICOLONS.replace(";", "\t").replace("1,500", "1,5").encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "header spelling": CLEAN.replace("video,start,caption", " Video , START (s),Caption:").encode(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n  \n").encode(),
    "title": f'Our "best" clips, 2025\nVideo\n\n{CLEAN}'.encode(),
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "repeated header": CLEAN.replace("b.mp4", "\ufeffvideo,start,caption\nb.mp4").encode(),
    "backslashes": CLEAN.replace("sub/a", ".\\sub\\a").encode(),
    "spaces": CLEAN.replace(",1.5,", " , 00:01.5 , ").replace('cut"', 'cut" ').encode(),
    "json lines": "\n\n".join(map(json.dumps, OBJECTS)).encode(),
    "json list": json.dumps(OBJECTS, indent=2, ensure_ascii=False).encode("utf-16"),
}


def read(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(folder / name, ["video", "caption"], ["start"])
    return [(row.path("video"), row.milliseconds("start"), row.text("caption")) for row in rows]


@pytest.mark.parametrize("form", FILES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, FILES[form]) == [
        (tmp_path / "sub/a.mp4", 1500, "Clip, then cut"),
        (tmp_path / "b.mp4", 62000, "Côlon – 5 €"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("video,text\na,b", "no 'caption' column.*'text'"),
        ("video,caption,Caption\na,b,c", "caption is named twice"),
        ("title\nvideo,start,caption\n\na,1,clip, cut", "line 4 has 4 cells"),
        ('video,start,caption\na,1,"two\nlines"\nb,2,"open\nc,3,d', "line 4.*quotes"),
        ("video,start,caption\na,1,", "line 2: caption is empty"),
        ("video,start,caption\na,soon,b", "line 2, start: 'soon' is not a time"),
        ("video,start,caption\na,-1,b", "not between 0"),
        ("video,start,caption\na,1:75,b", "not a time"),
        ("video,start,caption\na,1e999,b", "not a number"),
        ('video,start,caption\na,"1,234",b', "'1,234' is ambiguous"),
        ("video;start;caption\na;1.234;b\na;2,5;b", "'1.234' is ambiguous"),
        ('{"video": "a", "start": 1, "caption": "b"}\n{"video": "a"}', "line 2 has no 'caption'"),
        ('{"video": "a", "start": 1, "caption": "b"}\n\n{"video": }', "line 3.*not valid JSON"),
        ('[{"video": "a", "start": 1, "caption": "b"},', "cut short"),
        ('{"video": "a", "start": 1, "caption": {"en": "b"}}', "one text"),
        ('{"video": "a", "start": 1, "caption": "\\ud83d"}', "half of"),
        ('{"video": ' + "[" * 100_000, "not valid JSON"),
        ("video,start,caption\n" + "x" * 1_100_000, "line 2 is longer than the limit"),
        (b"PK\x03\x04workbook", "Save it as CSV"),
        (bytes(range(256)), "not a text file"),
        (CLEAN.encode("utf-16")[:-1], "not valid utf-16"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


def test_guesses_are_announced(tmp_path, caplog):
    path = tmp_path / "a.csv"
    path.write_bytes("video,start_time,caption\na,1,côlon".encode("cp1252"))
    assert not next(read_table(path, ["video", "caption"], ["start"])).has("start")
    assert "Windows-1252" in caplog.text
    assert "'start_time' is ignored" in caplog.text


def test_a_long_json_list_streams_with_true_line_numbers(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps([{"n": n, "text": "x" * 50} for n in range(3000)], indent=1))
    rows = [(row.integer("n"), row.line) for row in read_table(path, ["n"])]
    assert rows == [(n, 2 + 4 * n) for n in range(3000)]


@pytest.mark.parametrize(
    "text", ["0\t3\n25\t4", "Frame\tPhase\n0\t3\n25\t4", "0 3\n25  4\n", "0,3,\n25,4,"]
)
def test_an_optional_header(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    rows = read_table(tmp_path / "a.txt", ["frame", "phase"], header_optional=True)
    assert [(row.integer("frame"), row.text("phase")) for row in rows] == [(0, "3"), (25, "4")]


def test_lines_keep_blanks_and_lose_their_ends(tmp_path):
    (tmp_path / "a.txt").write_bytes("é\r\n\r\nb".encode("utf-16"))
    assert list(read_lines(tmp_path / "a.txt")) == ["é", "", "b"]


@given(st.lists(st.text("='+-@\",;\n\t <>aé1", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_written_text_round_trips_and_no_cell_is_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    write_csv(path, ["text", "n"], [{"text": text, "n": -1} for text in texts])
    rows = [(row.text("text"), row.number("n")) for row in read_table(path, ["text", "n"])]
    assert rows == [(text, -1) for text in texts]
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(cells[0].startswith(tuple("=+-@")) for cells in csv.reader(file))


@given(st.integers(0, 10**9))
def test_times_round_trip(milliseconds):
    seconds = f"{milliseconds / 1000:.3f}"
    assert NumberReader().milliseconds(clock_time(milliseconds)) == milliseconds
    assert NumberReader().milliseconds(seconds) == milliseconds
    assert NumberReader(True).milliseconds(seconds.replace(".", ",")) == milliseconds


@pytest.mark.parametrize(
    "text", ["1.234,5", "1,234.5", "1 234,5", "1'234.5", "1.2345e3", "+1234,50"]
)
def test_grouped_numbers(text):
    assert NumberReader().number(text) == 1234.5


@given(st.text('video,caption;"\n\t{}[]:1\\', max_size=40), st.sampled_from(["", CLEAN, '{"']))
def test_any_text_gives_rows_or_a_user_error(tmp_path_factory, text, start):
    try:
        rows = read(tmp_path_factory.mktemp("any"), start + text)
    except UserError as error:
        assert "table.csv" in str(error)
    else:
        assert all(caption for _, _, caption in rows)

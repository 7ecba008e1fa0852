import pytest

from surgical_jax import cli
from surgical_jax.errors import UserError
from surgical_jax.jobs.workers import map_jobs
from surgical_jax.tables.reader import read_table
from surgical_jax.tables.text_files import find_encoding, read_lines, use_encoding

SENTENCES = {
    "cp1251": "Мы поднимаем дно желчного пузыря и вскрываем брюшину над треугольником",
    "koi8-r": "Мы поднимаем дно желчного пузыря и вскрываем брюшину над треугольником",
    "cp1253": "Σηκώνουμε τον πυθμένα της χοληδόχου κύστης και ανοίγουμε το περιτόναιο",
    "gbk": "我们先把胆囊底部向右上方提起，然后用电钩打开胆囊三角的腹膜",
    "big5": "我們先把膽囊底部向右上方提起然後用電鉤打開膽囊三角的腹膜",
    "cp932": "胆嚢の底部を持ち上げて、フックで腹膜を切開します",
    "iso2022_jp": "胆嚢の底部を持ち上げて、フックで腹膜を切開します",
    "cp949": "담낭의 바닥을 들어 올리고 훅으로 복막을 엽니다",
    "cp1250": "Unosimy dno pęcherzyka żółciowego i otwieramy otrzewną haczykiem",
    "cp1252": "On soulève la vésicule, à côté du canal, avec l’optique de 30°",
}
RUSSIAN = SENTENCES["cp1251"]


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_legacy_encoding_is_found_and_announced_once(tmp_path, caplog, encoding):
    lines = ["00:00:01,000 --> 00:00:02,000"] * 2000 + [SENTENCES[encoding]]
    (tmp_path / "a").write_bytes("\r\n".join(lines).encode(encoding))
    assert list(read_lines(tmp_path / "a")) == list(read_lines(tmp_path / "a")) == lines
    (message,) = caplog.messages
    assert find_encoding(tmp_path / "a").name in message and "--encoding" in message
    assert SENTENCES[encoding][:8] in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("last", ["plain", RUSSIAN])
def test_unicode_is_read_in_silence_whatever_is_named(tmp_path, caplog, encoding, last):
    lines = ["", *["x" * 999] * 1100, last]
    (tmp_path / "a").write_bytes("\n".join(lines).encode(encoding))
    with use_encoding("cp1251"):
        assert list(read_lines(tmp_path / "a")) == lines
    assert not caplog.messages


def test_damaged_utf_8_is_not_taken_for_another_script(tmp_path):
    (tmp_path / "a").write_bytes(f"{RUSSIAN}\n".encode() + b"\xd0\nend\n")
    with pytest.raises(UserError, match="not valid UTF-8.*--encoding"):
        list(read_lines(tmp_path / "a"))


@pytest.mark.parametrize("stray", ["\0", "\b", "\x1b[32m"])
def test_a_stray_control_character_does_not_make_a_file_binary(tmp_path, stray):
    lines = ["a.mp4,1,cut"] * 200 + [f"a.mp4,2,{stray}clip"]
    (tmp_path / "a").write_text("\n".join(lines))
    assert list(read_lines(tmp_path / "a")) == lines


def test_a_letter_past_the_examined_bytes_asks_for_the_flag(tmp_path):
    (tmp_path / "a").write_bytes((b"x" * 999 + b"\n") * 10_001 + RUSSIAN.encode("cp1251"))
    with pytest.raises(UserError, match="not valid utf-8.*--encoding"):
        list(read_lines(tmp_path / "a"))
    with use_encoding("cp1251"):
        assert list(read_lines(tmp_path / "a"))[-1] == RUSSIAN


def test_a_named_encoding_is_taken_in_silence_and_ends_with_its_block(tmp_path, caplog):
    (tmp_path / "a").write_bytes("Côlon".encode("cp850"))
    with use_encoding("cp850"):
        assert list(read_lines(tmp_path / "a")) == ["Côlon"]
    assert not caplog.messages
    assert find_encoding(tmp_path / "a").name != "cp850"


@pytest.mark.integration
def test_a_named_encoding_reaches_worker_processes(tmp_path):
    (tmp_path / "a").write_bytes("Côlon".encode("cp850"))
    with use_encoding("cp850"):
        found = map_jobs(find_encoding, [tmp_path / "a"] * 2, workers=2)
        assert [encoding.name for encoding in found] == ["cp850"] * 2


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding_is_refused_before_any_work(capsys, name):
    words = ["score", "absent.csv", "--encoding", name]
    assert cli.main("pitvqa", "pitvqa_jax.commands", words) == 2
    assert f"Unknown encoding {name!r}" in capsys.readouterr().err


def test_wide_digits_and_no_break_spaces_read_as_plain_ones(tmp_path):
    (tmp_path / "a.csv").write_text("time,text\n０１：０２．５,cystic\xa0duct\n", encoding="utf-8")
    (row,) = read_table(tmp_path / "a.csv", ["time", "text"])
    assert (row.milliseconds("time"), row.text("text")) == (62_500, "cystic duct")


def test_points_that_group_thousands_are_not_also_decimal_points(tmp_path):
    (tmp_path / "a.csv").write_text("time;text\n3.500;a\n1.234.500;b\n")
    with pytest.raises(UserError, match="'3.500' is ambiguous"):
        [row.number("time") for row in read_table(tmp_path / "a.csv", ["time", "text"])]

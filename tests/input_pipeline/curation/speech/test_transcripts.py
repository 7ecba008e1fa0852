import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.curation.speech.narration import Speech, spoken_text
from input_pipeline.curation.speech.transcripts import load_transcript
from input_pipeline.curation.videos import list_videos
from surgical_jax.errors import UserError

SRT = "1\n00:00:01,000 --> 00:00:03,500\nThe duct\nis clipped.\n\n2\n01:00:00,000 --> 01:00:02,000\nCut.\n"  # noqa: E501
SAME_SPEECH = {
    "plain.srt": SRT,
    "marked up.SRT": SRT.replace("duct", '{\\an8}<font color="red">duct</font>'),
    "no blank lines.srt": SRT.replace("\n\n", "\n"),
    "double spaced.srt": SRT.replace("\n", "\n\n"),
    "points.srt": SRT.replace(",", ".").replace(",500", ".5"),
    "named cues.vtt": (
        "WEBVTT - a lecture\n\nSTYLE\n::cue { color: red }\n\nintro\n00:01.000 --> 00:03.500 "
        "line:0\n<v Surgeon>The duct&nbsp;is clipped.</v>\n\nNOTE check\nthis\n\nsecond cue\n"
        "01:00:00.000 --> 01:00:02.000\nCut.\n\nNOTE the end\n"
    ),
    "table.csv": "start,end,text\n3600,3602,Cut.\n1,3.5,The duct is clipped.\n4,5,\n",
    "sheet.csv": "Start;End;Text\n0:01;3,5;The duct is clipped.\n1:00:00;1:00:02;Cut.\n",
    "whisper.json": json.dumps(
        {
            "segments": [
                {"start": 1, "end": 3.5, "text": " The duct is clipped."},
                {"start": 3600, "end": 3602, "text": " Cut."},
            ]
        }
    ),
}
ROLLING = """WEBVTT
Kind: captions
Language: en

00:00:00.500 --> 00:00:02.000 align:start position:0%
\x20
we<00:00:01.000><c> lift</c><00:00:01.500><c> it</c>

00:00:02.000 --> 00:00:02.010 align:start position:0%
we lift it
\x20

00:00:02.010 --> 00:00:04.000 align:start position:0%
we lift it
and<00:00:03.000><c> cut</c>

00:00:04.000 --> 00:00:04.010 align:start position:0%
and cut
\x20

00:00:04.010 --> 00:00:06.000 align:start position:0%
and cut
and<00:00:05.000><c> cut</c>
"""


def read(folder, name, text, **encoding):
    (folder / name).write_text(text, **{"encoding": "utf-8", **encoding})
    return load_transcript(folder / name).speech


@pytest.mark.parametrize("name", SAME_SPEECH)
@pytest.mark.parametrize(
    "saved", [{}, {"encoding": "utf-8-sig"}, {"encoding": "utf-16", "newline": "\r\n"}]
)
def test_every_format_gives_the_same_speech(tmp_path, name, saved):
    speech = read(tmp_path, name, SAME_SPEECH[name], **saved)
    assert spoken_text(speech) == "The duct is clipped. Cut."
    assert {piece[:2] for piece in speech} == {(1_000, 3_500), (3_600_000, 3_602_000)}


def test_rolling_captions_give_each_word_once_at_its_own_time(tmp_path):
    speech = read(tmp_path, "a.vtt", ROLLING)
    assert spoken_text(speech) == "we lift it and cut and cut"
    assert [word.start_ms for word in speech] == [500, 1000, 1500, 2010, 3000, 4010, 5000]


def cues(texts):
    timed = (f"00:{i:02}.000 --> 00:{i + 1:02}.000\n{text}\n" for i, text in enumerate(texts))
    return "\n".join(["WEBVTT\n", *timed])


@given(st.lists(st.integers(1, 4), min_size=2, max_size=12), st.integers(2, 3))
def test_any_roll_up_is_undone(tmp_path_factory, lengths, shown):
    lines = [" ".join(f"w{row}x{i}" for i in range(count)) for row, count in enumerate(lengths)]
    screens = ["\n".join(lines[max(end - shown, 0) : end]) for end in range(1, len(lines) + 1)]
    speech = read(tmp_path_factory.getbasetemp(), "roll.vtt", cues(screens))
    assert spoken_text(speech) == " ".join(lines)


@pytest.mark.parametrize(
    "texts", [["Hold it there."] * 10, ["A cut.", "The duct", "The duct is open.", "5", "Done."]]
)
def test_a_speaker_who_repeats_is_not_a_roll_up(tmp_path, texts):
    assert spoken_text(read(tmp_path, "a.vtt", cues(texts))) == " ".join(texts)


@given(st.text(alphabet='0123456789:.,-> \n<>{}[]"aWEBVTT', max_size=80), st.integers(0, len(SRT)))
def test_damaged_subtitles_are_read_or_explained(tmp_path_factory, junk, place):
    try:
        speech = read(tmp_path_factory.getbasetemp(), "a.srt", SRT[:place] + junk + SRT[place:])
    except UserError as error:
        assert "a.srt" in str(error)
    else:
        assert all(0 <= piece.start_ms <= piece.end_ms for piece in speech)


@pytest.mark.parametrize(
    ("text", "spellings", "expected"),
    [
        (" Cut it.", [" Cut", " it."], [(0, 1000, " Cut"), (1000, 2000, " it.")]),
        ("Cut it.", ["Cut", "it."], [(0, 1000, " Cut"), (1000, 2000, " it.")]),
        ("胆嚢管", ["胆嚢", "管"], [(0, 1000, " 胆嚢"), (1000, 2000, "管")]),
        (" Clip it.", [" Cut", " it."], [(0, 2000, " Clip it.")]),
    ],
)
def test_word_times_are_used_unless_the_text_was_corrected(tmp_path, text, spellings, expected):
    timed = [{"word": word, "start": i, "end": i + 1} for i, word in enumerate(spellings)]
    stored = {"segments": [{"start": 0, "end": 2, "text": text, "words": timed}]}
    assert read(tmp_path, "a.json", json.dumps(stored)) == [Speech(*each) for each in expected]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", "Just some notes.", "has no line such as"),
        ("a.csv", "start,end,text\n0,4000,a\n4000,9000,b\n", "look like milliseconds"),
        ("a.csv", "from,to,text\n0,4,a\n", "start"),
        ("a.json", '{"title": "a"}', 'no "segments"'),
        ("a.json", '{"segments": [{"start": NaN, "end": 1, "text": "a"}]}', "segment 1"),
        ("a.json", '{"segments": [', "not valid JSON"),
    ],
)
def test_a_bad_transcript_is_explained(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SRT.replace("00:00:03,500", "soon"), "line 2: write the times"),
        (SRT.replace("01:00:02", "00:00:02"), "line 7: the end comes before"),
    ],
)
def test_one_bad_cue_of_two_is_explained_and_costs_no_words(tmp_path, text, message):
    clean = spoken_text(read(tmp_path, "a.srt", SRT))
    assert spoken_text(read(tmp_path, "a.srt", text)) == clean
    [remark] = load_transcript(tmp_path / "a.srt").remarks
    assert message in remark.detail


def test_each_video_finds_its_own_transcript(tmp_path):
    pairs = {
        "-a [x1].mp4": "-a [x1].en-US.vtt",
        "b.1.mkv": "B.1.SRT",
        "b.mp4": None,
        "c.mp4": "c.json",
        "d.de.mp4": "d.de.srt",
        "d.mp4": None,
        "e.mov": None,
        "e.webm": "e.webm.csv",
    }
    for name in [*pairs, *filter(None, pairs.values()), "-a [x1].de.vtt", "b.info.json", "c.srt"]:
        (tmp_path / name).touch()
    videos = list_videos(tmp_path)
    assert {v.path.name: v.transcript and v.transcript.name for v in videos} == pairs
    assert len({video.operation for video in videos}) == len(pairs)
    assert list_videos(tmp_path, "de")[0].transcript.name == "-a [x1].de.vtt"


@pytest.mark.parametrize(
    "words", [["胆嚢", "を", "剥離", "します。"], ["ตัด", "ท่อ", " now", " cut"]]
)
def test_a_time_for_each_word_adds_no_space(tmp_path, words):
    timed = "".join(f"<00:00:0{n}.000><c>{word}</c>" for n, word in enumerate(words))
    speech = read(tmp_path, "a.vtt", f"WEBVTT\n\n00:00.000 --> 00:05.000\n{timed}\n")
    assert spoken_text(speech) == "".join(words)
    assert [each.start_ms for each in speech] == [0, 1000, 2000, 3000]

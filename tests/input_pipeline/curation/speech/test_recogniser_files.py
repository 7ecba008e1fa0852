"""Whatever wrote a transcript, and with whatever options, it gives the words once and in order."""

import importlib.util
import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from input_pipeline.curation.speech.cues import NotATranscriptError
from input_pipeline.curation.speech.narration import spoken_text
from input_pipeline.curation.speech.transcripts import (
    first_usable,
    load_transcript,
)
from input_pipeline.curation.videos import list_videos
from surgical_jax.errors import UserError
from surgical_jax.tables.text_files import use_encoding
from tests.support.recogniser_files import srt, whisper_cpp_files, whisperx_files

SAID = [
    '"Critical view, we call it, of 2 ducts.',
    "Now the the hook opens Calot's triangle & the peritoneum.",
    "Hold it.",
    "Hold it.",
    "Yes.",
    "5 clips go onto the cystic duct, which is < 3 mm wide.",
]
TEXT = " ".join(SAID)
RUSSIAN = ["Мы поднимаем дно желчного пузыря.", "Затем крючком вскрываем брюшину."]
CHINESE = ["我们先把胆囊底部向右上方提起", "然后用电钩打开胆囊三角的腹膜"]


def timed(sentences, split=lambda text: re.findall(r" \S+", f" {text}"), pause=0):
    """A piece every 400 ms, each followed by `pause`, and a second between sentences."""
    result, now = [], 1000
    for sentence in sentences:
        result.append([])
        for piece in split(sentence):
            result[-1].append((now, now + 400 - pause, piece))
            now += 400
        now += 1000
    return result


def load(folder, suffix, data, duration_ms=120_000):
    (folder / f"a{suffix}").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_transcript(folder / f"a{suffix}", duration_ms)


@pytest.fixture(scope="module")
def whisper_writers():
    """Whisper's own writers. Importing its package would take seconds, for torch."""
    folder = Path(importlib.util.find_spec("whisper").origin).parent
    spec = importlib.util.spec_from_file_location("whisper_writers", folder / "utils.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("pause", [0, 100, -60], ids=["fluent", "pauses", "overlaps"])
@pytest.mark.parametrize("word_times", [False, True])
def test_whisper_with_every_option(tmp_path, whisper_writers, pause, word_times):
    sentences, segments = timed(SAID, pause=pause), []
    for sentence in sentences:
        words = [{"word": w, "start": a / 1000, "end": b / 1000} for a, b, w in sentence]
        text = "".join(word["word"] for word in words)
        segment = {"start": words[0]["start"], "end": words[-1]["end"], "text": text}
        segments.append(segment | ({"words": words} if word_times else {}))
    names = ("highlight_words", "max_line_width", "max_line_count", "max_words_per_line")
    for values in itertools.product([False, True], [None, 12, 42], [None, 1, 2], [None, 1, 3]):
        options = dict(zip(names, values, strict=True))
        whisper_writers.get_writer("all", tmp_path)({"segments": segments}, "a.mp4", options)
        for suffix in (".srt", ".vtt") if any(values) else (".srt", ".vtt", ".tsv", ".json"):
            transcript = load_transcript(tmp_path / f"a{suffix}")
            assert (spoken_text(transcript.speech), transcript.remarks) == (TEXT, ()), options
            assert (transcript.speech[0].start_ms, transcript.speech[-1].end_ms) == (
                1000,
                sentences[-1][-1][1],
            )
            if word_times and options["highlight_words"]:
                assert transcript.speech == [word for sentence in sentences for word in sentence]
        if not word_times:  # Whisper then ignores the options.
            break


@pytest.mark.parametrize(("speakers", "highlight"), [*itertools.product([False, True], repeat=2)])
@pytest.mark.parametrize(
    ("sentences", "expected"),
    [(timed(SAID, pause=80), TEXT), (timed(CHINESE, list, pause=80), " ".join(CHINESE))],
    ids=["English", "Chinese"],
)
def test_whisperx_with_every_option(tmp_path, sentences, expected, speakers, highlight):
    for suffix, data in whisperx_files(sentences, speakers, highlight).items():
        transcript = load(tmp_path, suffix, data)
        assert (spoken_text(transcript.speech), transcript.remarks) == (expected, ()), suffix


def tokens(text):
    return re.findall(r" ?\w{1,4}| ?\S", f" {text}")


@pytest.mark.parametrize(
    ("speakers", "token_each", "full"), [*itertools.product([False, True], repeat=3)]
)
@pytest.mark.parametrize("said", [SAID, RUSSIAN], ids=["English", "Russian"])
def test_whisper_cpp_with_every_option(tmp_path, said, speakers, token_each, full):
    sentences = timed([*said, "[BLANK_AUDIO]"], tokens)
    for suffix, data in whisper_cpp_files(sentences, speakers, token_each, full).items():
        transcript = load(tmp_path, suffix, data)
        assert (spoken_text(transcript.speech), transcript.remarks) == (" ".join(said), ()), suffix
        assert transcript.speech[0].start_ms == 1000 and transcript.speech[-1].end_ms < 40_000


@pytest.mark.parametrize("said", [[f" {text}" for text in RUSSIAN], CHINESE], ids=["ru", "zh"])
def test_letters_that_whisper_cpp_cut_in_half_are_put_together(tmp_path, said):
    def five_bytes(text):
        data = text.encode()
        return [data[i : i + 5].decode(errors="surrogateescape") for i in range(0, len(data), 5)]

    def by_word(text):
        return [piece for word in re.findall(r" ?\S+", text) for piece in five_bytes(word)]

    for suffix, data in whisper_cpp_files(timed(said, by_word), token_each=True).items():
        with use_encoding(None if suffix == ".json" else "utf-8"):
            speech = load(tmp_path, suffix, data).speech
        # LRC has no ends, so it shows no pause between two Chinese sentences.
        space = "" if (said, suffix) == (CHINESE, ".lrc") else " "
        assert spoken_text(speech) == space.join(map(str.strip, said)), suffix


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".csv", '0, 2000, " Say \\"cut\\","\n2000, 4000, " then cut."\n'),
        (".csv", 'Start;End;Text\n0;2000;"Say ""cut"","\n2000;4000;then cut.\n'),
        (".csv", 'start,end,text\n0,2," Say ""cut"","\n2,4, then cut.\n'),
        (".csv", 'start,end,text\n0.0,2e3,"Say ""cut"","\n2000.0,4000.0,then cut.\n'),
        (".tsv", 'start\tend\ttext\n0\t2\tSay "cut",\n2\t4\tthen cut.\n'),
        (
            ".json",
            '{\n\t"systeminfo": "",\n\t"transcription": [\n\t\t{"offsets": {"from": 0, "to": 4000},'
            '\n\t\t\t"text": "[_BEG_] Say \\"cut\\",\tthen cut.[_TT_200]<|endoftext|>",\n\t\t}]}',
        ),
    ],
)
def test_older_and_resaved_files(tmp_path, suffix, text):
    speech = load(tmp_path, suffix, text).speech
    assert (spoken_text(speech), speech[-1].end_ms) == ('Say "cut", then cut.', 4000)


def test_broken_json_is_refused_and_the_next_file_is_used(tmp_path):
    text = '{\n\t"systeminfo": "",\n\t"transcription": [\n\t\t{"text": "Cut.",\n'
    with pytest.raises(UserError, match="a.json is not valid JSON"):
        load(tmp_path, ".json", text)
    (tmp_path / "a.srt").write_text(GOOD)
    assert first_usable([tmp_path / "a.json", tmp_path / "a.srt"], 20_000).path.name == "a.srt"


def test_a_spreadsheet_s_quotes_are_not_whisper_s(tmp_path):
    text = 'start\tend\ttext\n0\t4000\t"Say ""clip""."\n4000\t9000\t"Now," he said, "cut"\n'
    assert spoken_text(load(tmp_path, ".tsv", text).speech) == 'Say "clip". "Now," he said, "cut"'


def test_long_quiet_stretches_in_seconds_stay_seconds(tmp_path):
    table = 'start,end,text\n0,300,"Preparation"\n300,700,"Dissection"\n'
    assert load(tmp_path, ".csv", table, duration_ms=700_000).speech[-1].end_ms == 700_000


@pytest.mark.parametrize(
    "tags", [("<b>", "</b>"), ('<font color="#0f0">', "</font>"), ("{\\c&HFF&}", "{\\r}")]
)
@pytest.mark.parametrize("fills", [False, True])
@pytest.mark.parametrize("around", ["{}", "<i>{}</i>"])
def test_other_styles_of_highlighting(tmp_path, tags, fills, around):
    cues = []
    for sentence in timed(SAID[:4]):
        words = [word for _, _, word in sentence]
        for n, (start, end, _) in enumerate(sentence):
            first = 0 if fills else n
            parts = (*words[:first], tags[0], *words[first : n + 1], tags[1], *words[n + 1 :])
            cues.append((start, end, around.format("".join(parts).strip())))
    assert spoken_text(load(tmp_path, ".srt", srt(cues)).speech) == " ".join(SAID[:4])


GOOD = srt([(1000, 4000, "One."), (5000, 8000, "Two."), (9000, 12_000, "Three.")])


@pytest.mark.parametrize(
    ("suffix", "text", "expected", "remark"),
    [
        (".srt", GOOD.replace("08,000", "04,500"), "One. Two. Three.", "line 6: the end comes"),
        (".srt", GOOD.replace("00:00:08,000", "soon"), "One. Two. Three.", "words are kept"),
        (".srt", GOOD.replace("00:00:05", "00:00:O5"), "One. Three.", "line 6.*left out"),
        (".csv", "start,end,text\n1,4,One.\n?,8,Two.\n9,12,Three.", "One. Three.", "line 3"),
        (
            ".json",
            json.dumps([{"start": s, "end": 9, "text": f"At {s}."} for s in (1, None, 5)]),
            "At 1. At 5.",
            "segment 2",
        ),
    ],
)
def test_a_bad_cue_costs_at_most_itself_and_is_reported(tmp_path, suffix, text, expected, remark):
    transcript = load(tmp_path, suffix, text)
    assert spoken_text(transcript.speech) == expected
    (only,) = transcript.remarks
    assert re.search(remark, only.detail)


def test_a_file_cut_off_anywhere_gives_only_what_was_said(tmp_path):
    for length in range(GOOD.index("Three"), GOOD.index("\n3\n") - 6, -1):
        speech = load(tmp_path, ".srt", GOOD[:length]).speech
        assert "One. Two.".startswith(spoken_text(speech)), GOOD[:length]


@given(st.lists(st.integers(-450, 450), min_size=12, max_size=12), st.booleans())
def test_times_that_step_back_never_reorder_words(tmp_path_factory, errors, word_each):
    starts = [1000 + 400 * n + error for n, error in enumerate(errors)]
    words = [{"word": f" w{n}", "start": s / 1000, "end": s / 1000} for n, s in enumerate(starts)]
    text = "".join(word["word"] for word in words)
    segments = [{"start": 0.5, "end": 7, "text": text, "words": words}]
    if word_each:
        segments = [word | {"text": word["word"]} for word in words]
    stored = json.dumps({"segments": segments})
    assert spoken_text(load(tmp_path_factory.getbasetemp(), ".json", stored).speech) == text[1:]


SAMPLES = [
    *whisper_cpp_files(timed(SAID[:2] + RUSSIAN[:1], tokens), speakers=True, full=True).items(),
    *whisperx_files(timed(SAID[2:], pause=80), speakers=True, highlight=True).items(),
    (".tsv", b"start\tend\ttext\n0\t2000\tOne\n2000\t4000\tTwo\n4000\t6000\tThree\n"),
]
DAMAGE = st.binary(max_size=6) | st.sampled_from(
    [
        *(b"\n", b"\n\n", b"-->", b"<u>", b"</u>", b"<00:01.000>", b'"', b"null", b"1e999", b"-"),
        *(
            b"&#" + b"9" * 5000,
            b"9" * 5000,
            b"\\ud800",
            b"[" * 5000,
            "²٣".encode(),
            b"\xef\xbb\xbf",
        ),
    ]
)


@settings(max_examples=300)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), DAMAGE), min_size=1, max_size=4),
    st.sampled_from([None, "utf-8"]),
)
def test_any_damage_gives_speech_or_a_message(tmp_path_factory, sample, edits, encoding):
    suffix, data = sample
    for share, lost, junk in edits:
        place = int(share * len(data))
        data = data[:place] + junk + data[place + lost :]
    try:
        with use_encoding(encoding):
            transcript = load(tmp_path_factory.getbasetemp(), suffix, data)
    except UserError as error:
        assert f"a{suffix}" in str(error)
    else:
        assert all(0 <= piece.start_ms <= piece.end_ms for piece in transcript.speech)
        json.dumps([transcript.speech, transcript.remarks], ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"surgeon": "A", "segments": [{"start": 0, "end": 5, "label": "Prep"}]}'),
        ("a.json", '{"a": 1}\n{"a": 2}\n'),
        ("a.json", "[]"),
        ("a.csv", "frame,phase\n0,Preparation\n"),
        ("a.tsv", ""),
        ("a.csv", "\0\1\2\3\4\0\0\7" * 50),
    ],
)
def test_an_unrelated_file_gives_way(tmp_path, name, text):
    other, good = tmp_path / name, tmp_path / "a.srt"
    other.write_text(text), good.write_text(GOOD)
    transcript = first_usable([other, good], 20_000)
    assert (transcript.path, transcript.speech) == (good, load_transcript(good).speech)
    assert [name in remark.detail for remark in transcript.remarks] == [True]
    with pytest.raises(NotATranscriptError):
        first_usable([other], 20_000)


def test_whisper_cpp_names_its_files_after_the_sound(tmp_path):
    for name in ("a.mp4", "a.wav", "a.wav.srt", "a.de.srt", "a.wav.json"):
        (tmp_path / name).touch()
    (video,) = list_videos(tmp_path)
    names = [file.name for file in (video.transcript, *video.other_transcripts)]
    assert names == ["a.wav.json", "a.wav.srt", "a.de.srt"]

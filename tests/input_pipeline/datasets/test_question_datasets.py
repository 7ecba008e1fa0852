import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.datasets.question_files import read_question_file
from input_pipeline.prepare.questions import read_source
from input_pipeline.questions.pairs import Pair
from surgical_jax.errors import UserError
from tests.support.question_samples import picture, pitvqa_json, text_file


def listing(source):
    return [
        (frame.name, frame.split, [pair.answer for pair in frame.pairs]) for frame in source.frames
    ]


@given(
    pairs=st.lists(st.tuples(*[st.text("ab é?,", min_size=1).map(str.strip).filter(bool)] * 2)),
    end=st.sampled_from(["\n", "\r\n", "\r", "\r\n \r\n"]),
    extra=st.sampled_from(["", "|", " | 3 | spare"]),
    quote=st.sampled_from(["", '"']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_question_files_read_alike_however_saved(
    tmp_path_factory, pairs, end, extra, quote, encoding
):
    content = end.join("|".join(quote + text + quote for text in pair) + extra for pair in pairs)
    path = text_file(tmp_path_factory.mktemp("qa") / "1.txt", content.encode(encoding))
    assert read_question_file(path) == ([Pair(*pair) for pair in pairs], [])


def test_a_line_without_an_answer_is_reported_with_its_file_and_number(tmp_path):
    path = text_file(
        tmp_path / "1.txt", "How many?|two\n\nWhere?\nWhich?| \n|lost\nWhich step?|end"
    )
    pairs, skipped = read_question_file(path)
    assert pairs == [Pair("How many?", "two", "quantity"), Pair("Which step?", "end", "step")]
    assert [item.source for item in skipped] == [f"{path}, line {n}" for n in (3, 4, 5)]
    assert "has no answer" in skipped[0].reason and "has no question" in skipped[2].reason


@pytest.mark.parametrize("place", ["QA/{}", "QA/open/{}", "QA/{}/open"])
def test_pitvqa_is_joined_by_number_with_orphans_reported(tmp_path, capsys, place):
    first, second, third = (tmp_path / place.format(f"video_0{n}") for n in (1, 2, 3))
    for name in (
        "video_01/00003.png",
        "video_01/00005.png",
        "video_01/00009.png",
        "video_02/00123 (1).png",
    ):
        picture(tmp_path / "images" / name)
    text_file(first / "00004.txt", "What?|no picture")
    text_file(first / "00005.txt", "In the centre?|suction\nIn the centre?|drill\n")
    text_file(first / "00009.txt", "")
    text_file(second / "00123.txt", "What?|held out")
    text_file(third / "00001.txt", "What?|no folder")
    assert listing(read_source(tmp_path)) == [
        ("video_01/00005.png", "train", ["suction", "drill"]),
        ("video_02/00123 (1).png", "validation", ["held out"]),
    ]
    result = pitvqa_json(capsys, "prepare", tmp_path, "--out", tmp_path / "out", "--workers", 1)
    assert (result["dataset"], result["written"], result["orphans"], result["several_answers"]) == (
        "PitVQA",
        3,
        2,
        1,
    )
    assert [item["source"] for item in result["skipped"]] == [
        str(first / "00004.txt"),
        str(tmp_path / "images/video_03"),
    ]


def test_endovis18_takes_the_sentences_unless_another_set_is_named(tmp_path):
    for sequence, pictures in (("seq_16", "left_fr"), ("seq_2", "left_frames")):
        for number in range(3):
            picture(tmp_path / sequence / pictures / f"frame00{number}.png")
        for name, answer in (("Sentence", "tools are hook , clip"), ("Classification", "hook")):
            text_file(
                tmp_path / sequence / "vqa" / name / "frame001_QA.txt", f"what tools?|{answer}"
            )
    source = read_source(tmp_path)
    assert listing(source) == [
        ("seq_16/frame001.png", "validation", ["tools are hook , clip"]),
        ("seq_2/frame001.png", "train", ["tools are hook , clip"]),
    ]
    assert source.orphans == 4
    assert read_source(tmp_path, "classification").frames[0].pairs == (
        Pair("what tools?", "hook", "instrument"),
    )
    with pytest.raises(UserError, match="Choose from: Classification, Sentence"):
        read_source(tmp_path, "Words")


def triplet(instrument, verb, box=(-1,) * 4, phase=1):
    return [0, instrument, 1, *box, verb, 0, 1, -1, -1, -1, -1, phase]


def test_cholect50_labels_become_questions_in_the_published_splits(tmp_path):
    categories = {
        "instrument": {"0": "grasper", "2": "hook"},
        "verb": {"1": "retract", "9": "null_verb"},
        "phase": {"1": "gallbladder-dissection"},
    }
    annotations = {
        "16": [triplet(2, 9), triplet(0, 1, (0.4, 0.1, 0.4, 0.2))],
        "17": [triplet(-1, -1)],
    }
    for name in ("VID01", "VID06", "VID08"):
        text_file(
            tmp_path / f"labels/{name}.json",
            json.dumps({"categories": categories, "annotations": annotations}),
        )
        for number in (16, 17):
            picture(tmp_path / f"videos/{name}/{number:06d}.png")
    text_file(tmp_path / "labels/VID02.json", '{"annotations": []}')
    source = read_source(tmp_path)
    assert [frame.split for frame in source.frames[::2]] == ["train", "test", "validation"]
    assert [(pair.type, pair.key) for pair in source.frames[0].pairs] == [
        ("phase", "gallbladder dissection"),
        ("instrument", "grasper and hook"),
        ("activity", "retracting"),
        ("position", "top right"),
        ("activity", "idle"),
    ]
    assert [pair.key for pair in source.frames[1].pairs] == [
        "gallbladder dissection",
        "no instrument",
    ]
    assert "VID02.json is not a CholecT50 label file" in source.skipped[0].reason


def test_real_cholect50_states_the_facts_of_an_independent_manifest(real_data):
    def facts(source):
        return {
            (frame.path, frame.split, pair.type, frozenset(pair.key.split(" and ")))
            for frame in read_source(source).frames
            for pair in frame.pairs
            if pair.type != "phase"
        }

    assert facts(real_data / "cholect50/questions.jsonl") <= facts(real_data / "cholect50")

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions import manifest as question_manifest
from input_pipeline.questions.manifest import read_manifest
from input_pipeline.questions.pairs import Pair, Question, group_references
from input_pipeline.questions.records import QuestionRecords
from surgical_jax.errors import UserError
from surgical_jax.media.images import decode_jpeg
from surgical_jax.tables.reader import write_csv
from tests.support.question_samples import (
    film,
    json_lines,
    picture,
    pitvqa_error,
    pitvqa_json,
    text_file,
)


def asking(image, question="What?", answer="This.", **more):
    return {"image": image, "question": question, "answer": answer, **more}


def shade(frame):
    return pytest.approx(decode_jpeg(frame.image).mean(), abs=3)


def test_a_frame_is_stored_once_with_all_its_questions(tmp_path, capsys):
    for name, level in (("a/1.png", 40), ("a/2.png", 90), ("b/1.png", 200)):
        picture(tmp_path / name, level)
    rows = [
        asking("a/1.png", "Centre?", "Drill.", type="Instrument", key="drill", split="train"),
        asking("b/1.png", split="val"),
        asking("a/2.png"),
        asking("./b/../a/1.png", "Centre?", "Suction.", type="instrument", key="suction"),
    ]
    manifest = json_lines(tmp_path / "q.jsonl", rows)
    result = pitvqa_json(capsys, "prepare", manifest, "--out", tmp_path / "out", "--workers", 1)
    assert (result["written"], result["skipped"], result["several_answers"]) == (4, [], 1)
    assert result["operations"] == {"train": ["a"], "validation": ["b"]}
    assert "Centre? → Drill. / Suction." in (tmp_path / "out/contact_sheet.html").read_text("utf-8")

    records = pickle.loads(pickle.dumps(QuestionRecords(tmp_path / "out", "train")))
    assert [(frame.name, shade(frame)) for frame in records] == [("a/1.png", 40), ("a/2.png", 90)]
    assert list(map(len, records.pairs_by_frame())) == [2, 1]
    assert list(records.all_pairs()) == records[0].pairs + records.pairs(1)
    assert group_references(records[0].pairs) == [
        Question("Centre?", ("Drill.", "Suction."), "instrument", ("drill", "suction"))
    ]


def test_moments_of_a_video_are_read_by_time_and_one_past_its_end_shifts_nothing(tmp_path):
    film(tmp_path / "op 1.mp4", [np.full((32, 48, 3), 50 * n, np.uint8) for n in range(5)])
    lines = [
        "Video;Time;Question;Answer",
        *(f"op 1.mp4;{t};When?;{t}" for t in ("0:03", "1,5", "60", "0")),
    ]
    info = prepare_questions(text_file(tmp_path / "q.csv", "\r\n".join(lines)), tmp_path / "out")
    seen = [
        (frame.pairs[0].answer, shade(frame))
        for frame in QuestionRecords(tmp_path / "out", "train")
    ]
    assert seen == [("0", 0), ("1,5", 50), ("0:03", 150)]
    assert info.operations == {"train": ["op 1"]}
    assert "Frames left out: 1 of 4" in info.skipped[0]["reason"]


def test_odd_pictures_are_stored_upright_in_colour_and_broken_ones_skipped(tmp_path):
    Image.fromarray(np.full((12, 16), 32896, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (64, 48), (128, 128, 128, 255)).save(tmp_path / "alpha.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (16, 12), 128).save(tmp_path / "turned.jpg", exif=exif)
    text_file(tmp_path / "broken.png", "not a picture")
    names = ("deep.png", "broken.png", "alpha.png", "absent.png", "turned.jpg")
    info = prepare_questions(
        json_lines(tmp_path / "q.jsonl", map(asking, names)), tmp_path / "out", short_side=24
    )
    frames = list(QuestionRecords(tmp_path / "out", "train"))
    assert [decode_jpeg(frame.image).shape for frame in frames] == [
        (12, 16, 3),
        (24, 32, 3),
        (16, 12, 3),
    ]
    assert [shade(frame) for frame in frames] == [128] * 3
    assert [item["source"] for item in info.skipped] == [
        str(tmp_path / name) for name in names[1::2]
    ]


def test_splits_are_drawn_by_operation_unless_validation_is_named(tmp_path):
    rows = [asking(str(picture(tmp_path / f"op{n % 5}" / f"{n}.png"))) for n in range(15)]
    manifest = json_lines(tmp_path / "questions.jsonl", rows)
    assert prepare_questions(manifest, tmp_path / "drawn").counts == {"train": 12, "validation": 3}
    named = prepare_questions(tmp_path, tmp_path / "named", validation=["op0", "op3"])
    assert named.operations == {"train": ["op1", "op2", "op4"], "validation": ["op0", "op3"]}
    with pytest.raises(UserError, match="Unknown operation 'op9'"):
        prepare_questions(manifest, tmp_path / "wrong", validation=["op9"])


def test_changed_questions_never_pass_for_the_records_already_there(tmp_path):
    picture(tmp_path / "1.png")
    manifest, out = json_lines(tmp_path / "q.jsonl", [asking("1.png")]), tmp_path / "out"
    assert prepare_questions(manifest, out) == prepare_questions(manifest, out)
    json_lines(manifest, [asking("1.png", answer=["One.", "Two."], key=["one", "two"])])
    with pytest.raises(UserError, match="--overwrite"):
        prepare_questions(manifest, out)
    prepare_questions(manifest, out, overwrite=True)
    assert QuestionRecords(out, "train").pairs(0) == [
        Pair("What?", "One.", "", "one"),
        Pair("What?", "Two.", "", "two"),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (asking("1.png", answer=" "), "answer is empty"),
        (asking("1.png", answer=["Yes.", ""]), "one of the answers is empty"),
        (asking("1.png", question=""), "question is empty"),
        (asking("1.png", question="x" * 4001), "over the limit of 4,000"),
        (asking("1.png", key=["a", "b"]), "one key"),
        (asking("1.png", split="holdout"), "Unknown split"),
        (asking("1.png", operation="other"), "belongs to one operation"),
        (asking(""), "names no frame"),
        (asking("", video="a.mp4"), "no time"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(tmp_path, capsys, row, message):
    manifest = json_lines(tmp_path / "q.jsonl", [asking("1.png", operation="first"), row])
    error = pitvqa_error(capsys, "prepare", manifest, "--out", tmp_path / "out")
    assert "q.jsonl, line 2" in error and message in error
    assert not (tmp_path / "out").exists()


def test_an_unknown_folder_and_too_many_pairs_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="not a dataset that is known"):
        prepare_questions(tmp_path, tmp_path / "out")
    monkeypatch.setattr(question_manifest, "MAX_PAIRS", 2)
    with pytest.raises(UserError, match="limit of 2 pairs"):
        read_manifest(json_lines(tmp_path / "q.jsonl", [asking("1.png")] * 3))


texts = st.text(st.sampled_from("ab é=,;|\"'{}\n"), min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a/1.png", "a/2.png", "b/1.png"]), texts, texts), min_size=1
    )
)
def test_csv_and_json_manifests_keep_every_pair_with_its_frame(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("manifest")
    write_csv(folder / "q.csv", ("image", "question", "answer"), rows)
    for manifest in (
        folder / "q.csv",
        json_lines(folder / "q.jsonl", (asking(*row) for row in rows)),
    ):
        frames = read_manifest(manifest).frames
        assert len(frames) == len({row[0] for row in rows})
        assert sorted(
            (frame.name, *pair[:2]) for frame in frames for pair in frame.pairs
        ) == sorted(rows)

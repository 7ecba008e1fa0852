import collections
import json

import av
import numpy as np
import pytest
from PIL import Image

from input_pipeline.synthetic import write_clips, write_operation, write_questions
from input_pipeline.synthetic.render import load_domain
from pitvqa_jax.evaluation.text_metrics import blind_answer, blind_table
from surgical_jax.errors import UserError
from surgical_jax.media.video import probe, read_frames
from surgical_jax.tables.reader import read_table


def rows_of(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def nearest(colour, looks):
    """The name whose colour points the same way, whatever the brightness."""
    return max(
        looks, key=lambda name: np.dot(colour, looks[name][0]) / np.hypot.reduce(looks[name][0])
    )


def phase_seen(frame):
    tissue = np.median(frame[22:34, 88:104].reshape(-1, 3), axis=0)
    return nearest(tissue, load_domain("endoscopic").tissues)


@pytest.fixture(scope="module")
def questions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    return folder, rows_of(write_questions(folder, operations=8, frames_per_operation=48))


def test_clips_are_h264_and_show_the_phase_that_label_and_caption_name(tmp_path):
    rows = rows_of(write_clips(tmp_path, operations=2, clips_per_operation=12, clip_seconds=2))
    assert [row["split"] for row in rows] == ["train"] * 12 + ["validation"] * 12
    with av.open(str(tmp_path / rows[0]["video"])) as container:
        assert container.streams.video[0].codec_context.name == "h264"
    for row in rows:
        first, last = read_frames(
            tmp_path / row["video"], [1000 * row["start"], 1000 * row["end"] - 1]
        )
        assert phase_seen(first) == phase_seen(last) == row["label"]
        assert row["label"] in row["caption"]
        assert not np.array_equal(first, last)
        assert 0 < first[:8, :8].mean() < 30
    prompts = read_table(tmp_path / "prompts.csv", ("label", "prompt"))
    assert {row.text("label") for row in prompts} == {row["label"] for row in rows}


def test_a_whole_operation_matches_its_table(tmp_path):
    video = write_operation(tmp_path, fps=1)
    table = list(read_table(tmp_path / "phases.csv", ("video", "start", "end", "label")))
    assert table[-1].milliseconds("end") == probe(video).duration_ms
    for row in table:
        frames = read_frames(
            row.path("video"), [row.milliseconds("start"), row.milliseconds("end") - 1]
        )
        assert [phase_seen(frame) for frame in frames] == [row.text("label")] * 2


def test_questions_cover_six_categories_and_defeat_the_blind_lookup(questions):
    _, rows = questions
    assert {row["type"] for row in rows} == {
        "phase",
        "step",
        "instrument",
        "quantity",
        "position",
        "activity",
        "absent",
    }
    assert all(row["key"] in row["answer"] for row in rows)
    splits = collections.Counter({row["operation"]: row["split"] for row in rows}.values())
    assert splits == {"train": 4, "validation": 2, "test": 2}
    table = blind_table((row["question"], row["answer"]) for row in rows if row["split"] == "train")
    held_out = [row for row in rows if row["split"] != "train"]
    assert (
        np.mean([blind_answer(table, row["question"]) == row["answer"] for row in held_out]) < 0.35
    )


def test_an_instrument_is_drawn_where_the_answer_says(questions):
    folder, rows = questions
    for row in (row for row in rows if row["type"] == "position"):
        y, x = (43 if "top" in row["key"] else 117), (54 if "left" in row["key"] else 138)
        around = np.asarray(Image.open(folder / row["image"]), float)[
            y - 20 : y + 20, x - 20 : x + 20
        ]
        colour, _ = load_domain("endoscopic").instruments[row["question"].split()[-1][:-1]]
        distance = np.linalg.norm(around - 0.85 * np.array(colour), axis=-1)
        assert (distance < 0.2 * np.linalg.norm(colour)).mean() > 0.2, row


def test_what_is_said_to_be_absent_is_not_drawn(questions):
    _, rows = questions
    absent = [row for row in rows if row["type"] == "absent"]
    assert len(absent) == 2 * len({row["image"] for row in rows})
    drawn = [row for row in rows if row["type"] == "position"]
    for row in absent:
        here = (each for each in drawn if each["image"] == row["image"])
        names = [name for x in here for name in (x["key"], x["question"].split()[-1][:-1])]
        assert not any(name in row["question"] for name in names)


def test_the_second_domain_shares_no_sentence_or_operation_with_the_first(questions, tmp_path):
    other = rows_of(
        write_questions(tmp_path, operations=2, frames_per_operation=16, domain="robotic")
    )
    other = [row for row in other if row["type"] != "absent"]
    for column in ("question", "answer", "operation"):
        assert not {row[column] for row in other} & {row[column] for row in questions[1]}


def test_the_seed_decides_every_byte(tmp_path):
    def content(name, seed):
        write_clips(tmp_path / name, operations=2, clips_per_operation=2, seed=seed)
        write_questions(tmp_path / name, operations=2, frames_per_operation=2, seed=seed)
        return [file.read_bytes() for file in sorted((tmp_path / name).rglob("*.*"))]

    assert content("a", 1) == content("b", 1) != content("c", 2)


def test_holding_out_every_operation_is_refused(tmp_path):
    with pytest.raises(UserError, match="none for training"):
        write_questions(tmp_path, operations=4, validation=2, test=2)

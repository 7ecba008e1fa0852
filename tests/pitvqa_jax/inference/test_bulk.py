import csv
import dataclasses
import itertools
import json
import shutil

import pytest

import pitvqa_jax
from pitvqa_jax.inference import bulk
from pitvqa_jax.inference import model as model_module
from surgical_jax.media.images import read_image
from surgical_jax.media.video import read_frames
from tests.support.question_samples import film, json_lines, text_file

pytestmark = pytest.mark.integration
QUESTIONS = ["Which phase is this?", "where is the knife", "=Which organ is this?"]


@pytest.fixture(scope="module")
def model(workdir):
    return pitvqa_jax.load(workdir)


@pytest.fixture(scope="module")
def pictures(questions):
    return sorted((questions.parent / "images").glob("*/*.jpg"))[:41]


def read_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


def assert_same(rows, answers):
    for row, answer in zip(rows, answers, strict=True):
        expected = dataclasses.asdict(answer)
        scores = "confidence", "entropy", "max_entropy"
        expected |= {name: pytest.approx(expected[name], rel=1e-3) for name in scores}
        assert {key: row[key] for key in expected} == expected


def test_a_list_of_images_is_answered_as_each_is_alone(model, pictures):
    images = [pictures[0].read_bytes(), read_image(pictures[1]), *pictures[2:]]
    for image, answers in zip(images, model.ask(images, QUESTIONS), strict=True):
        assert_same(map(vars, answers), [model.ask(image, text)[0] for text in QUESTIONS])
    assert model.ask([], QUESTIONS) == [] and model.ask(pictures[:2], []) == [[], []]
    assert model.ask(images[1].tolist(), QUESTIONS) == model.ask(images[1], QUESTIONS)


def test_an_endless_stream_is_read_one_batch_ahead(model, pictures):
    drawn = itertools.count()
    next(model.ask_each((pictures[0], QUESTIONS) for _ in drawn))
    assert next(drawn) == 32


def test_a_table_of_pictures_and_moments_in_any_order(model, workdir, pictures, pitvqa, tmp_path):
    video = film(tmp_path / "case.mp4", [read_image(path) for path in pictures[:5]])
    rows = [
        {"image": str(path), "question": question}
        for number, path in enumerate(pictures)
        for question in (QUESTIONS * 4)[: 1 + number % 11]
    ]
    rows += [{"video": "case.mp4", "time": time, "question": QUESTIONS[0]} for time in (3, 1, 4)]
    rows = [row | {"id": str(number)} for number, row in enumerate(rows)]
    lost = [{"image": "absent.png"}, {"video": "case.mp4", "time": "9:00"}]
    first, last = (row | {"question": "Why?"} for row in lost)
    table = json_lines(tmp_path / "q.jsonl", [first, *rows, last])
    found, _ = pitvqa("ask", "--table", table, "--model", workdir, "--out", tmp_path / "a.jsonl")
    written = read_lines(tmp_path / "a.jsonl")
    assert [{key: out[key] for key in row} for row, out in zip(rows, written, strict=True)] == rows
    frames = (row.get("image") or next(read_frames(video, [1000 * row["time"]])) for row in rows)
    assert_same(
        written, (model.ask(f, r["question"])[0] for f, r in zip(frames, rows, strict=True))
    )
    assert found["written"] == len(rows)
    assert found["referred"]["unfamiliar_question"] == sum(
        r["reason"] == "unfamiliar_question" for r in written
    )
    assert [item["source"] for item in found["skipped"]] == [
        str(tmp_path / "absent.png"),
        f"{video} at 09:00",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "case.mp4", "q.jsonl"]


def test_a_folder_and_a_video_every_two_seconds(model, workdir, pictures, pitvqa, tmp_path):
    names = ["2.jpg", "10.JPG", "case/1.jpg"]
    for name, path in zip([*names, ".hidden/1.jpg", "._2.jpg"], pictures, strict=False):
        text_file(tmp_path / "frames" / name, path.read_bytes())
    out = tmp_path / "a.csv"
    pitvqa("ask", tmp_path / "frames", "--model", workdir, *QUESTIONS, "--out", out)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["image"] for row in rows[::3]] == names and rows[2]["question"].startswith("'=")
    expected = [each.answer for path in pictures[:3] for each in model.ask(path, QUESTIONS)]
    assert [row["answer"] for row in rows] == expected

    video = film(tmp_path / "case.mp4", [read_image(path) for path in pictures[:5]])
    rows, _ = pitvqa("ask", video, QUESTIONS[0], "--every", 2, "--model", workdir)
    assert [row["time"] for row in rows] == [0, 2, 4]
    assert_same(rows, (model.ask(f, QUESTIONS[0])[0] for f in read_frames(video, [0, 2000, 4000])))


def test_a_stopped_job_resumes_and_keeps_no_stale_answer(
    workdir, pictures, pitvqa, tmp_path, monkeypatch
):
    folder, out, journal = (tmp_path / name for name in ("frames", "a.jsonl", "a.jsonl.unfinished"))
    for number, path in enumerate(pictures):
        text_file(folder / f"{number}.jpg", path.read_bytes())
    command = "ask", folder, *QUESTIONS, "--model", workdir, "--out", out
    pitvqa(*command)
    whole, read = out.read_bytes(), []
    out.unlink()

    def reading(path, stop=None):
        if path.name == stop:
            raise OSError("Unplugged.")
        read.append(path.name)
        return read_image(path)

    monkeypatch.setattr(bulk, "read_image", lambda path: reading(path, stop="35.jpg"))
    assert "Unplugged" in pitvqa(*command, fails=True) and not out.exists()
    stopped = journal.read_bytes()[:-9]  # The last line is torn.
    journal.write_bytes(stopped)
    monkeypatch.setattr(bulk, "read_image", reading)
    for other in (["--no_adapters"], ["--no_crop"]):
        assert "another model" in pitvqa(*command, *other, fails=True)
    read.clear()
    assert "Resuming: 93 of 123" in pitvqa(*command)[1]
    assert read == [f"{n}.jpg" for n in range(31, 41)]
    assert out.read_bytes() == whole and not journal.exists()

    journal.write_bytes(stopped)
    shutil.copy(pictures[0], folder / "20.jpg")
    assert "Resuming: 60 of 123" in pitvqa(*command, "--overwrite")[1]
    assert read_lines(out)[60]["entropy"] == pytest.approx(read_lines(out)[0]["entropy"], rel=1e-3)


def test_mistakes_are_named_before_any_work(workdir, pictures, pitvqa, tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "encode", None)
    table = text_file(
        tmp_path / "q.csv", f"image;question\n{pictures[0]};Why?\na.png;{'why ' * 200}"
    )
    taken, out = text_file(tmp_path / "mine.csv", "kept"), ("--out", tmp_path / "a.csv")
    for words, message in [
        (("--table", table, *out), "line 3: The question 'why why"),
        (("--table", table, "--out", table, "--overwrite"), "is the table of questions"),
        (("--table", table, "--out", taken), "--overwrite"),
        (("--table", table, "--out", tmp_path / "a.txt"), ".jsonl or .csv"),
        (("--table", table, "a.png"), "no others beside --table"),
        (("--table", text_file(tmp_path / "e.csv", "image,question\n"), *out), "has no rows"),
        ((pictures[0],), "Give a picture and a question"),
        ((tmp_path, "Why?", *out), "holds no pictures"),
        (("a.mp4", "Why?", "--every", 0), "--every is 0"),
        ((tmp_path / "absent.png", "Why?", *out), "No frame could be read"),
    ]:
        assert message in pitvqa("ask", *words, "--model", workdir, fails=True)
    assert not list(tmp_path.glob("a.*")) and taken.read_text() == "kept"

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

import vidlpro_jax
from surgical_jax.media.images import read_image
from surgical_jax.storage import files
from tests.support import towers
from tests.support.colour_model import ColourModel, colour_frame, write_colour_video
from vidlpro_jax.commands import main
from vidlpro_jax.inference import search
from vidlpro_jax.inference.search.index import only_indexer, open_index
from vidlpro_jax.inference.search.indexing import update_index
from vidlpro_jax.weights.kinds import load_model


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has two videos. Returns its JSON, or its error message."""
    write_colour_video(tmp_path / "videos/a.mp4", ("red", 20), ("green", 3), (None, 20))
    write_colour_video(tmp_path / "videos/more/b.mp4", ("blue", 4))
    monkeypatch.chdir(tmp_path)

    def load(name, dtype):
        command.model = ColourModel(name)
        return command.model

    def command(line):
        code, output = main([*line.split(), "--json"]), capsys.readouterr()
        assert code in (0, 2)
        return output.err if code else json.loads(output.out)

    monkeypatch.setattr(vidlpro_jax, "load", load)
    return command


INDEX = "index videos --model first --out library"


def test_search_finds_distinct_moments_with_their_thumbnails(run, tmp_path):
    run(INDEX)
    best, *others = run("search library <i>green")
    assert (best["video"], best["time"] in (20, 21, 22)) == (str(tmp_path / "videos/a.mp4"), True)
    assert read_image(best["thumbnail"]).mean(axis=(0, 1)).argmax() == 1
    assert all(moment["score"] < 0.5 and moment["time"] <= best["time"] - 10 for moment in others)
    assert "&lt;i&gt;green" in (tmp_path / "library/last-search/search.html").read_text()
    [blue] = run("search library blue --top 1")
    assert blue["video"].endswith("b.mp4")


def test_search_by_picture_or_by_a_moment(run, tmp_path):
    run(INDEX)
    Image.fromarray(colour_frame("green")).save("green.png")
    for query in ("--like green.png", "green.png", "--like videos/a.mp4 --time 0:21"):
        best = run(f"search library {query}")[0]
        assert (best["operation"], best["time"] in (20, 21, 22)) == ("a", True)
    own, other = run("search library --like videos/a.mp4 --time 5")
    assert (own["operation"], other["operation"]) == ("a", "more_b")
    for query, message in {
        "missing.png": "does not exist",
        "--like videos/a.mp4": "with --time",
        "--like videos/a.mp4 --time 99": "no such time",
        "--like videos/a.mp4 --time 30": "shows nothing at 00:30",
        "red --like green.png": "either",
    }.items():
        assert message in run(f"search library {query}")


def test_an_image_tower_serves_pictures_and_refuses_text(run, monkeypatch):
    monkeypatch.setattr(vidlpro_jax, "load", load_model)
    towers.dinov2().save_pretrained("tower")
    for added in (2, 0):
        assert len(run("index videos --model ./tower --out library --step 2")["added"]) == added
    Image.fromarray(colour_frame("green")).save("green.png")
    best = run("search library --like green.png")[0]
    assert (best["operation"], best["time"] in (20, 22)) == ("a", True)
    assert "Search by picture with --like" in run("search library green")


def test_only_new_and_changed_videos_are_read(run, tmp_path):
    run(INDEX)
    write_colour_video(tmp_path / "videos/c.mp4", ("green", 2))
    shutil.move(tmp_path / "videos/a.mp4", tmp_path / "videos/renamed.mp4")
    (tmp_path / "videos/broken.mp4").write_text("junk")
    result = run(INDEX)
    assert len(run.model.shapes_seen) == 2
    assert [len(result[key]) for key in ("added", "kept", "removed", "skipped")] == [1, 2, 1, 1]
    write_colour_video(tmp_path / "videos/c.mp4", ("blue", 3))
    assert run("index videos/c.mp4 --model first --out library")["videos"] == 3
    assert len(run.model.shapes_seen) == len(list(tmp_path.glob("library/embeddings/*"))) == 3


def test_an_interrupted_index_keeps_its_finished_videos(run, monkeypatch):
    embed = ColourModel.embed_videos

    def stop_at_the_second_video(self, clips):
        if self.shapes_seen:
            raise KeyboardInterrupt
        return embed(self, clips)

    with monkeypatch.context() as patch:
        patch.setattr(ColourModel, "embed_videos", stop_at_the_second_video)
        assert main(INDEX.split()) == 130
    result = run(INDEX)
    assert (len(result["added"]), len(result["kept"])) == (1, 1)


def test_another_model_or_other_windows_are_refused(run):
    run(f"{INDEX} --window 3")
    assert "another model" in run("search library red --model second")
    assert "another model" in run(INDEX.replace("first", "second"))
    assert "made with --window 3" in run(f"{INDEX} --window 5")
    assert run(INDEX)["added"] == []
    assert len(run(f"{INDEX.replace('first', 'second')} --overwrite")["added"]) == 2


def test_missing_things_are_explained(run, tmp_path):
    assert "not an index" in run("search videos red")
    assert "already exists" in run("index videos --model first --out videos")
    (tmp_path / "junk.mp4").write_text("junk")
    assert "No video was usable" in run("index junk.mp4 --model first --out library")
    run(INDEX)
    (tmp_path / "videos/more/b.mp4").unlink()
    assert {Path(each["video"]).name for each in run("search library blue")} == {"a.mp4"}
    shutil.move("videos", "unplugged")
    assert run("search library blue")[0]["thumbnail"] is None
    shutil.rmtree(tmp_path / "library/embeddings")
    assert "missing or damaged" in run("search library blue")


def test_a_moved_library_is_found_at_its_new_place(run, tmp_path):
    run(INDEX)
    shutil.move("videos", "archive")
    assert run("index archive --model first --out library")["videos"] == 2
    assert run("search library green")[0]["video"] == str(tmp_path / "archive/a.mp4")


def test_a_name_that_is_not_text_is_skipped(run):
    shutil.copy("videos/a.mp4", "videos/chol\udce9.mp4")
    (skipped,) = run(INDEX)["skipped"]
    assert "chol?.mp4 is not valid UTF-8" in skipped["reason"]


def test_a_replaced_video_is_left_out_until_it_is_indexed_again(run, tmp_path, capsys):
    run(INDEX)
    (tmp_path / "videos/more/b.mp4").touch()
    assert run("search library blue --top 1")[0]["video"].endswith("b.mp4")
    write_colour_video(tmp_path / "videos/more/b.mp4", ("green", 4))
    assert main(["search", "library", "blue", "--json"]) == 0
    output = capsys.readouterr()
    assert "b.mp4" not in output.out and "b.mp4 has changed since it was indexed" in output.err
    write_colour_video(tmp_path / "videos/a.mp4", ("blue", 4))
    assert "Run `vidlpro index` again" in run("search library blue")
    run(INDEX)
    assert run("search library blue --top 1")[0]["video"].endswith("a.mp4")


def test_a_second_indexer_waits_and_then_adds_to_the_first(run, tmp_path):
    write_colour_video(tmp_path / "others/c.mp4", ("green", 2))
    folder, model, waits = tmp_path / "library", ColourModel("first"), threading.Event()

    def second():
        with only_indexer(folder):
            update_index(open_index(folder, model, "first"), model, "others")

    with mock.patch.object(files.log, "info", lambda *_: waits.set()), ThreadPoolExecutor() as pool:
        with only_indexer(folder):
            index, other = open_index(folder, model, "first"), pool.submit(second)
            assert waits.wait(60)
            update_index(index, model, "videos")
        other.result()
    assert len(search.read_index(folder).videos) == len(list(folder.glob("embeddings/*"))) == 3


def test_a_folder_of_the_user_s_is_not_taken_for_an_index(run, tmp_path):
    assert "already exists" in run("index videos --model first --out videos")
    assert not (tmp_path / "videos/.lock").exists()


@pytest.mark.parametrize("cases", ["folders", "cases.csv"])
def test_a_case_is_indexed_as_one_recording(run, tmp_path, capsys, cases):
    write_colour_video(tmp_path / "archive/op/part1.mp4", ("red", 12))
    second = write_colour_video(tmp_path / "archive/op/part2.mp4", ("red", 3), ("green", 1))
    for name in ("start", "end"):
        shutil.copy(second, tmp_path / "videos" / f"{name}.mp4")
    shutil.move(tmp_path / "videos", tmp_path / "archive/muddle")
    shutil.rmtree(tmp_path / "archive/muddle/more")
    (tmp_path / "cases.csv").write_text("case,file\nop,part1.mp4\nop,part2.mp4\nlost,gone.mp4\n")
    line = "index archive --model first --out library"
    result = run(f"{line} --cases {cases}")
    assert (result["videos"], len(result["skipped"])) == (1, 1)
    [best] = run("search library green --top 1")
    found = [best[key] for key in ("operation", "time", "file", "file_time")]
    assert found == ["op", 15, str(second), 3]
    assert read_image(best["thumbnail"]).mean(axis=(0, 1)).argmax() == 1
    assert main(["search", "library", "green"]) == 0
    assert f"0:15  op: 0:03 in {second}" in capsys.readouterr().out.replace("00:", "0:")

    assert run(line)["kept"] == result["added"]
    write_colour_video(second, ("blue", 2))
    assert "has changed since" in run("search library blue")
    assert run(line)["added"] == result["added"]
    assert len(run(f"{line} --cases files")["added"]) == 4

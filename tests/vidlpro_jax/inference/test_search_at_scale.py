import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.search.library import TRUTH_FILE, WEIGHTS, build
from surgical_jax.errors import UserError
from surgical_jax.media.cases import find_cases
from tests.support.colour_model import ColourModel, write_colour_video
from vidlpro_jax.inference import search
from vidlpro_jax.inference.search import landmarks, library
from vidlpro_jax.inference.search.index import Index, open_index
from vidlpro_jax.inference.search.indexing import update_index


class Asking:
    fingerprint = WEIGHTS

    def __init__(self, query):
        self.embed_texts = lambda texts: query[None]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    build(folder, videos=120, minutes=8, size=32, like=())
    with np.load(folder / TRUTH_FILE) as truth:
        return folder, truth["queries"], truth["best"]


@pytest.fixture
def reads(monkeypatch):
    """The embedding files that are read, with a shortlist of 10."""
    paths, read = [], Index.read_embeddings
    monkeypatch.setattr(library, "SHORTLIST", 10)
    monkeypatch.setattr(Index, "read_embeddings", lambda *x: paths.append(x[1]) or read(*x))
    return paths


def test_a_shortlist_finds_what_scoring_every_window_finds(made_up, reads):
    folder, queries, best = made_up
    index = search.read_index(folder)
    for number, query in enumerate(queries[:4]):
        reads.clear()
        moments = search.search(index, Asking(query), "text", 3, exact=False)
        assert len(reads) == 16
        assert moments[0].video == f"/archive/{best[:, number].argmax()}.mp4"
        assert moments[0].score == pytest.approx(best[:, number].max(), abs=1e-6)
        assert moments == search.search(index, Asking(query), "text", 3)
        assert len(reads) <= 16 + 3


def test_by_default_no_near_tie_is_missed(made_up, monkeypatch):
    folder, queries, best = made_up
    monkeypatch.setattr(library, "SHORTLIST", 0)
    for query, scores in zip(queries[:10], best.T, strict=False):
        moments = search.search(search.read_index(folder), Asking(query), "text", 8)
        videos = list(dict.fromkeys(int(Path(moment.video).stem) for moment in moments))
        assert videos == np.argsort(-scores)[: len(videos)].tolist()


def test_a_short_unusual_moment_is_a_landmark():
    vectors = np.random.default_rng(0).normal(size=(500, 16))
    vectors[[123, 400]] *= 5
    assert {123, 400} < set(landmarks.farthest_points(vectors, 4))


@pytest.mark.parametrize("kept", [0, 0.5, 0.97])
def test_landmarks_that_are_missing_or_cut_short_cost_only_time(made_up, reads, tmp_path, kept):
    folder, (query, *_), _ = made_up
    expected = search.search(search.read_index(folder), Asking(query), "text", 3)
    [pack] = shutil.copytree(folder, tmp_path / "copy").glob("landmarks*/*")
    pack.write_bytes(pack.read_bytes()[: int(kept * pack.stat().st_size) + 1])
    for _ in range(2):
        reads.clear()
        assert (
            search.search(search.read_index(tmp_path / "copy"), Asking(query), "", 3, exact=False)
            == expected
        )
    assert len(reads) <= 20


def update(folder, source, cases=None, overwrite=False, model=None):
    model = model or ColourModel()
    index = open_index(folder, model, "m", overwrite)
    return update_index(index, model, source, cases)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def videos(tmp_path):
    for number in range(1, 6):
        write_colour_video(tmp_path / f"videos/{number}.mp4", ("red", number))
    update(tmp_path / "index", tmp_path / "videos")
    write_colour_video(tmp_path / "videos/green.mp4", ("green", 2))
    return tmp_path / "videos"


def best_video(folder, text):
    return search.search(search.read_index(folder), ColourModel(), text)[0].video


def test_adding_a_video_only_appends_and_survives_a_kill_at_any_byte(videos, tmp_path):
    folder = tmp_path / "index"
    before = files_of(folder)
    update(folder, videos)
    after, changes = files_of(folder), folder / "changes.jsonl"
    assert all(after[path].startswith(data) for path, data in before.items())
    assert after[folder / "index.json"] == before[folder / "index.json"]
    assert best_video(folder, "green") == str(videos / "green.mp4")
    for size in range(len(after[changes]) - 1):
        changes.write_bytes(after[changes][:size])
        assert len(search.read_index(folder).videos) == 5
    assert update(folder, videos)["added"] == []
    assert best_video(folder, "green") == str(videos / "green.mp4")

    (videos / "green.mp4").unlink()
    assert update(folder, videos)["removed"] == [str(videos / "green.mp4")]
    keys = landmarks.landmark_scores(folder, np.ones(3))
    assert set(keys) == set(search.read_index(folder).videos.values()) and len(keys) == 5


def test_changes_that_a_kill_left_beside_a_new_list_are_void(videos, tmp_path):
    folder = tmp_path / "index"
    update(folder, videos)
    changes = (folder / "changes.jsonl").read_bytes()
    update(folder, videos / "1.mp4", overwrite=True, model=ColourModel("another"))
    (folder / "changes.jsonl").write_bytes(changes)
    assert list(search.read_index(folder).videos) == [str(videos / "1.mp4")]


def test_an_index_of_the_first_format_is_added_to(videos, tmp_path):
    folder = tmp_path / "index"
    stored = json.loads((folder / "index.json").read_text())
    old = {name: stored[name] for name in ("model", "weights", "windows", "videos")}
    (folder / "index.json").write_text(json.dumps({"format_version": 1, **old}))
    shutil.rmtree(folder / "landmarks-v1")
    result = update(folder, videos)
    assert (len(result["kept"]), result["added"]) == (5, [str(videos / "green.mp4")])
    assert json.loads((folder / "index.json").read_text())["format_version"] == 2
    assert len(landmarks.landmark_scores(folder, np.ones(3))) == 6
    assert best_video(folder, "green") == str(videos / "green.mp4")


def test_several_cases_are_searched_without_an_index(tmp_path):
    write_colour_video(tmp_path / "v/a/1.mp4", ("red", 12))
    second = write_colour_video(tmp_path / "v/a/2.mp4", ("red", 3), ("green", 1))
    write_colour_video(tmp_path / "v/b/1.mp4", ("blue", 2))
    (tmp_path / "v/junk.mp4").write_text("junk")
    cases, model, shares, skipped = find_cases(tmp_path / "v", "folders"), ColourModel(), [], []
    options = {"cache": tmp_path / "cache", "progress": shares.append}
    with pytest.raises(UserError, match="not been read"):
        search.search_recordings(model, cases, "green", only_cached=True, **options)
    [green] = search.search_recordings(model, cases, "green", 1, skipped=skipped, **options)
    assert (green.operation, green.time, green.file, green.file_time) == ("a", 15, str(second), 3)
    assert [each["source"] for each in skipped] == [str(tmp_path / "v/junk.mp4")]
    assert shares == sorted(shares) and {0, 1 / 3, 1 / 2} <= set(shares)
    blue, *_ = search.search_recordings(model, cases[:2], "blue", only_cached=True, **options)
    assert blue.file == blue.video == str(tmp_path / "v/b/1.mp4")

import asyncio
import shutil
import threading

import pytest
from starlette.testclient import TestClient

from surgical_jax.media.cases import Case
from surgical_jax.media.images import decode_jpeg
from surgical_viewer.playback import open_readers, segments
from surgical_viewer.playback.pictures import VideoPictures
from tests.support.numbered_videos import number_of, write_video
from tests.support.player_page import player_app


@pytest.fixture
def client(cases):
    with TestClient(player_app(cases), base_url="http://127.0.0.1/media/") as client:
        yield client


def test_a_playable_file_is_sent_as_it_is_in_ranges(client, cases):
    reply = client.get("plain.mp4/file", headers={"Range": "bytes=100-199"})
    assert (reply.status_code, reply.content) == (
        206,
        cases["plain.mp4"].path.read_bytes()[100:200],
    )
    assert reply.headers["Content-Type"] == "video/mp4"
    assert reply.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("unknown/plan", 404, "no such case"),
        ("frames/file", 404, "only when converted"),
        ("parts/file", 404, "only when converted"),
        ("plain.mp4/segments/4?codecs=h264", 404, "ends before"),
        ("plain.mp4/segments/0?codecs=x", 400, "h264, vp9"),
        *((f"plain.mp4/thumbnail?time={t}", 400, "time must") for t in ("", "nan", "-1", "1e99")),
        ("plain.mp4/thumbnail?time=1&within=inf", 400, "within must"),
        ("plain.mp4/frame?time=60", 422, "ends at 00:07"),
        ("damaged.mp4/frame?time=4.1", 422, "Name another time"),
    ],
)
def test_a_refusal_says_why(client, address, status, words):
    reply = client.get(address)
    assert reply.status_code == status
    assert words in reply.json()["error"]


@pytest.mark.parametrize("name", ["plain.mp4", "parts", "mpeg2.mpg"])
def test_pictures_are_exact_unless_a_near_keyframe_will_do(client, name):
    for time, number in [(6.5, 162), (0, 0), (3.1, 77), (3.07, 76)]:
        for kind in ("thumbnail", "frame"):
            assert number_of(client.get(f"{name}/{kind}?time={time}").content) == number
    assert number_of(client.get(f"{name}/thumbnail?time=2.82&within=0.1").content) in (70, 72)
    assert number_of(client.get(f"{name}/thumbnail?time=2.82&within=5").content) in range(0, 73, 12)
    assert number_of(client.get(f"{name}/thumbnail?time=99").content) == 174


def test_a_thumbnail_is_small_and_upright_and_holds_over_damage(client, monkeypatch):
    monkeypatch.setattr(open_readers, "SHORT_SIDE", 32)
    assert decode_jpeg(client.get("turned.mp4/thumbnail?time=1").content).shape == (48, 32, 3)
    assert 96 <= number_of(client.get("damaged.mp4/thumbnail?time=4.2").content) < 100


def test_few_thumbnails_are_kept_and_none_after_the_file_changed(tmp_path, cases, monkeypatch):
    path, made, near = write_video(tmp_path / "a.mp4", 20), [], VideoPictures.near
    monkeypatch.setattr(open_readers, "_MOST_KEPT", 2)
    monkeypatch.setattr(VideoPictures, "near", lambda *at: made.append(at[1]) or near(*at))
    with TestClient(player_app({"a": Case("a", (path,))}), "http://127.0.0.1/media/a/") as client:
        for time in (1, 1, 2, 1, 3, 2):
            assert number_of(client.get(f"thumbnail?time={time}").content) == 5 * time
        assert made == [1000, 2000, 3000, 2000]
        shutil.copy(cases["plain.mp4"].path, path)
        assert number_of(client.get("thumbnail?time=2").content) == 50
        path.unlink()
        assert "Cannot read" in client.get("thumbnail?time=2").json()["error"]


def test_conversion_is_told_when_the_browser_leaves(cases, monkeypatch):
    started, told = threading.Event(), []

    def convert(self, playable, number, codecs, abandoned):
        started.set()
        told.append(abandoned.wait(timeout=60))
        raise segments.AbandonedError

    async def leave():
        await asyncio.to_thread(started.wait, 60)
        return {"type": "http.disconnect"}

    monkeypatch.setattr(segments.Segments, "convert", convert)
    scope = {"type": "http", "method": "GET", "path": "/media/frames/segments/0", "headers": []}
    scope["query_string"] = b"codecs=h264"
    asyncio.run(player_app(cases)(scope, leave, lambda message: asyncio.sleep(0)))
    assert told == [True]

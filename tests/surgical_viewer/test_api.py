"""Corrections, uploads, search and questions over HTTP, and what the server refuses."""

import csv
import shutil
import tempfile

import numpy as np
import pytest

from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.media.video import Recording
from tests.support.colour_model import ColourModel, write_colour_video
from tests.support.viewer import FakePitVqa, SlowColourModel, eventually, running_viewer
from vidlpro_jax.inference.search import search_recordings

pytestmark = pytest.mark.integration
MINE = [(0, 15, "<b>opening</b>"), (15, 40, "=closing")]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def models():
    return {"vidlpro": SlowColourModel(), "pitvqa": FakePitVqa()}


@pytest.fixture
def viewer(tmp_path, colour_videos, models, scratch):
    with running_viewer(tmp_path, [colour_videos], labels=tmp_path / "labels", **models) as client:
        yield client


@pytest.fixture(scope="module")
def outsider(tmp_path_factory):
    path = tmp_path_factory.mktemp("elsewhere") / "outsider.mp4"
    return write_colour_video(path, ("blue", 25), ("green", 15))


def labelled(records):
    found = read_labelled_records(records)
    return {s.operation: [found.labels[n] for n in s.phases] for s in found.sequences}


def test_prepare_reads_the_reviewed_cases_and_no_others(viewer, tmp_path):
    assert viewer.correct("a.mp4", MINE, reviewed=True).status == 200
    assert viewer.correct("b.mp4", [(0, 10, "start"), (10, 20, "label")]).status == 200
    expected = {"a": ["<b>opening</b>"] * 15 + ["=closing"] * 25}
    for source in ("labels/labels.csv", "labels"):
        assert not prepare_clips(tmp_path / source, tmp_path / "records", overwrite=True).skipped
        assert labelled(tmp_path / "records") == expected


def test_a_prediction_never_replaces_corrections(viewer, models):
    models["vidlpro"].videos.hold(after=10)
    viewer.post(f"{viewer.url('a.mp4')}/read")
    models["vidlpro"].videos.wait_until_blocked()
    saved = viewer.correct("a.mp4", MINE).json()
    models["vidlpro"].videos.release()
    viewer.put("/api/settings", {"smooth": 5})
    case = viewer.settled("a.mp4")
    assert case["corrections"] == saved and case["ribbon"] == list(map(list, MINE))
    assert [each["label"] for each in case["prediction"]["segments"]] == ["red", "green"]
    table, chapters = (
        viewer.request("GET", f"{viewer.url('a.mp4')}/timeline.{kind}").body.decode()
        for kind in ("csv", "vtt")
    )
    assert [row["label"] for row in csv.DictReader(table.splitlines())] == [MINE[0][2], "'=closing"]
    assert "00:00:00.000 --> 00:00:15.000\n&lt;b&gt;opening&lt;/b&gt;" in chapters
    viewer.correct("a.mp4", None)
    assert viewer.row("a.mp4")["ribbon"] == [[0, 20, "red"], [20, 40, "green"]]


def test_a_poll_tells_of_an_edit_that_was_undone_since_the_last(tmp_path, colour_videos):
    with running_viewer(tmp_path, [colour_videos / "a.mp4"]) as viewer:
        first = viewer.correct("a.mp4", [(0, 5, "red")]).json()
        url, token = f"{viewer.url('a.mp4')}/corrections", viewer.get("/api/state")["token"]
        segments = [{"start": 0, "end": 9, "label": "red"}]
        edit = {"revision": first["revision"], "segments": segments, "reviewed": False}
        edited = viewer.request("PUT", url, edit).json()
        undo = edit | {"revision": edited["revision"], "segments": first["segments"]}
        assert viewer.request("PUT", url, undo).json() == first != edited
        assert [row["name"] for row in viewer.get(f"/api/state?since={token}")["cases"]] == [
            "a.mp4"
        ]


def test_a_second_viewer_sees_a_save_and_its_stale_write_is_refused(
    viewer, tmp_path, colour_videos
):
    with running_viewer(tmp_path, [colour_videos], labels=tmp_path / "labels") as second:
        before, token = second.row("a.mp4")["revision"], second.get("/api/state")["token"]
        saved = viewer.correct("a.mp4", MINE, reviewed=True).json()
        changed = second.get(f"/api/state?since={token}")
        assert [row["name"] for row in changed["cases"] if row["reviewed"]] == ["a.mp4"]
        assert changed["fit"]["reviewed"] == 1
        refused = second.correct("a.mp4", [(0, 5, "other")], revision=before)
        assert (refused.status, refused.json()["corrections"]) == (409, saved)
        assert viewer.case("a.mp4")["corrections"] == saved


def test_labelling_with_no_model(tmp_path, colour_videos, scratch):
    with running_viewer(tmp_path, [colour_videos]) as viewer:
        viewer.put("/api/phases", {"phases": ["second", "first"]})
        viewer.correct("a.mp4", [(0, 5, "first"), (5, 9, "another")])
        session, case = viewer.get("/api/state")["session"], viewer.read("a.mp4")
        assert (session["labels_folder"], session["sources"], case["prediction"]) == (
            str(tmp_path / "labels"),
            [],
            None,
        )
        assert session["phases"] == ["second", "first", "another"] and case["corrected"]
        assert viewer.request("POST", "/api/search", {"text": "red"}).status == 400
    assert list(scratch.iterdir()) == []


def test_an_upload_s_corrections_outlive_its_copy(tmp_path, outsider, colour_videos, scratch):
    options = {"labels": tmp_path / "labels", "vidlpro": ColourModel()}
    with running_viewer(tmp_path, [colour_videos], **options) as viewer:
        row = viewer.upload(outsider, "../op.mp4").json()
        assert (row["name"], row["uploaded"], row["seconds"]) == ("_op.mp4", True, 40)
        assert viewer.upload(outsider, "again.mp4").json()["id"] == row["id"]
        assert viewer.upload(colour_videos / "a.mp4", "copy.mp4").json()["name"] == "a.mp4"
        assert len(list(scratch.rglob("*.mp4"))) == 1
        viewer.read("_op.mp4")
        shown = [viewer.request("GET", f"{viewer.url('_op.mp4')}/timeline.csv").body]
        shown += [viewer.request("GET", f"/media/{row['id']}/frame?time=99").body]
        viewer.correct("_op.mp4", MINE, reviewed=True)
        shown += [path.read_bytes() for path in (tmp_path / "labels").rglob("[!.v]*.*")]
        assert len(shown) == 4
        assert all(b"_op.mp4" in text and b"scratch" not in text for text in shown)
    assert list(scratch.iterdir()) == []
    with running_viewer(tmp_path, **options) as viewer:
        again = viewer.upload(outsider).json()
        assert (again["id"], again["reviewed"]) == (row["id"], True)
    (tmp_path / "originals").mkdir()
    shutil.copy(outsider, tmp_path / "originals" / "_op.mp4")
    prepare_clips(tmp_path / "labels", tmp_path / "records", videos=tmp_path / "originals")
    assert [len(labels) for labels in labelled(tmp_path / "records").values()] == [40]


def test_uploads_that_are_refused_leave_nothing(viewer, outsider, scratch):
    def upload(body, **headers):
        reply = viewer.request("POST", "/api/uploads?name=new.mp4", body, **headers)
        return reply.status, reply.json()["error"]

    status, message = upload(b"not a video")
    assert status == 400 and message.startswith("new.mp4 is damaged or not a video")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:40\n#EXTINF:40,\n{outsider}\n#EXT-X-ENDLIST\n"
    assert "is a playlist" in upload(playlist.encode())[1]
    assert upload(None, Content_Length=str(2**21 + 1))[0] == 413
    status, message = upload(iter([bytes(2**21), b"0"]))
    assert status == 413 and "limit of 2 MB" in message
    assert list(scratch.glob("*/uploads/*")) == [] and len(viewer.get("/api/state")["cases"]) == 3


def test_a_search_in_one_case_reads_it_and_a_search_in_all_counts_the_rest(
    viewer, models, colour_videos
):
    asked, gate = {"text": "blue", "case": viewer.row("b.mp4")["id"]}, models["vidlpro"].videos
    gate.hold()
    assert viewer.post("/api/search", asked)["waiting"]
    gate.wait_until_blocked()
    viewer.delete("/api/read")
    found = viewer.post("/api/search", asked | {"again": True})
    assert (found["waiting"], found["unsearched"], found["moments"]) == (False, 1, [])
    gate.release()
    viewer.post("/api/search", asked)
    eventually(lambda: not viewer.post("/api/search", asked | {"again": True})["waiting"])
    viewer.read("c.mp4")

    for case, names in ((asked["case"], ["b.mp4"]), (None, ["b.mp4", "c.mp4"])):
        found = viewer.post("/api/search", {"text": "blue", "case": case})
        videos = [colour_videos / name for name in names]
        expected = search_recordings(ColourModel(), videos, "blue", 24, cache=False)
        assert [(m["name"], m["time"]) for m in found["moments"]] == [
            (f"{moment.operation}.mp4", moment.time) for moment in expected
        ]
        assert (found["case"], found["searched"]) == (case, len(names))
    assert found["unsearched"] == 1


def test_an_answer_is_about_exactly_the_frame_at_its_time(viewer, models, colour_videos):
    case = viewer.row("a.mp4")["id"]
    for time, question, expected in (
        (19.9, "Which colour is this?", ("red", False, None)),
        (20, "Is it safe?", ("green", True, "uncertain")),
        (0, "<script>", ("red", True, "unfamiliar_question")),
    ):
        reply = viewer.post("/api/ask", {"case": case, "time": time, "question": question})
        assert (reply["case"], reply["time"], reply["question"]) == (case, time, question)
        assert (reply["answer"], reply["referred"], reply["reason"]) == expected
        assert bool(reply["explanation"]) == reply["referred"]
        frame = Recording(colour_videos / "a.mp4").frame_at(1000 * time)
        np.testing.assert_array_equal(models["pitvqa"].frames[-1], frame)


def test_malformed_requests_get_a_message(viewer):
    case = viewer.row("a.mp4")
    asked = {"case": case["id"], "time": 1, "question": "Is it safe?"}
    saved = {"revision": case["revision"], "reviewed": False}
    corrections = f"/api/cases/{case['id']}/corrections"
    for status, method, path, body in (
        (400, "POST", "/api/ask", asked | {"time": 41}),
        (400, "POST", "/api/ask", asked | {"time": "1"}),
        (400, "POST", "/api/ask", asked | {"time": float("nan")}),
        (400, "POST", "/api/ask", asked | {"question": "\ud800"}),
        (404, "POST", "/api/ask", asked | {"case": "a.mp4"}),
        (400, "POST", "/api/search", {"text": " "}),
        (400, "POST", "/api/search", b"[" * 100_000),
        (400, "POST", "/api/search", b"[]"),
        (400, "PUT", corrections, saved),
        (400, "PUT", corrections, saved | {"segments": [[0, 1, "a"]]}),
        (400, "PUT", "/api/phases", {"phases": list(map(str, range(101)))}),
        (400, "POST", "/api/phases/rename", {"old": "absent", "new": "other"}),
        (400, "POST", "/api/phases/rename", {"old": "red", "new": " "}),
        (400, "POST", "/api/fit", None),
        (404, "GET", "/api/fit/report.html", None),
        (400, "GET", f"/api/cases/{case['id']}/instruments.csv", None),
        (405, "GET", "/api/fit", None),
    ):
        reply = viewer.request(method, path, body)
        assert (reply.status, bool(reply.json()["error"])) == (status, True), (path, body)
    assert not viewer.row("a.mp4")["corrected"]


def test_it_serves_only_its_own_page_and_the_cases_that_it_was_given(viewer, outsider):
    page = viewer.request("GET", "/static/player.js")
    assert page.status == 200 and page.headers["content-type"].startswith("text/javascript")
    assert viewer.request("GET", f"/media/{viewer.row('a.mp4')['id']}/frame?time=1").status == 200
    for path in (
        "/static/../app.py",
        "/static/%2e%2e/app.py",
        f"/static/{outsider}",
        f"/media/{str(outsider).replace('/', '%2F')}/file",
        "/media/a.mp4/file",
        "/api/cases/a.mp4/timeline.csv",
    ):
        assert viewer.request("GET", path).status == 404, path


def test_other_hosts_names_and_other_origins_are_refused(viewer):
    def status(method, **headers):
        body = {"phases": [str(headers)]} if method == "PUT" else None
        reply = viewer.request(method, "/api/phases" if body else "/api/state", body, **headers)
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert reply.headers["cache-control"] == "no-store"
        return reply.status

    for host in ("elsewhere.invalid", "localhost.elsewhere.invalid", "127.0.0.1@elsewhere.invalid"):
        assert status("GET", Host=host) == 400
    for origin in ("http://elsewhere.invalid", "null", f"http://127.0.0.1:{viewer.port + 1}"):
        assert status("PUT", Origin=origin) == 403
    assert {
        status(m, Sec_Fetch_Site=s) for m in ("GET", "PUT") for s in ("cross-site", "same-site")
    } == {403}
    assert viewer.get("/api/state")["session"]["own_phases"] == []
    assert status("PUT", Origin=viewer.origin, Sec_Fetch_Site="same-origin") == 200
    assert status("PUT", Host="localhost:9", Origin="http://localhost:9") == 200  # As by ssh -L.


def test_nothing_is_served_without_the_token(viewer):
    paths = (
        "/",
        "/api/state",
        "/static/main.js",
        f"/media/{viewer.get('/api/state')['cases'][0]['id']}/plan",
    )
    for wrong in ("", "api", viewer.token[:-1], "%C3%A9"):
        viewer.token = wrong
        assert {viewer.request("GET", path).status for path in paths} == {403}

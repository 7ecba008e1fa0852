"""Every command loses only the damaged stretch, says so, and trusts nothing that was misread."""

import json

import numpy as np
import pytest

from input_pipeline.clips.cutting import extract_frames
from input_pipeline.clips.records import ClipRecords
from input_pipeline.clips.settings import ClipSettings
from input_pipeline.curation import frame_cache
from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.records import writer
from surgical_jax.errors import UserError
from surgical_jax.media.reader_version import was_misread
from surgical_jax.storage.cache import Cache
from tests.support.colour_model import COLOURS, ColourModel
from tests.support.numbered_videos import number_of, write_truncated_video, write_video
from tests.support.recordings import break_frame, ffmpeg, join, record
from vidlpro_jax.inference import search
from vidlpro_jax.inference.search.index import open_index
from vidlpro_jax.inference.search.indexing import update_index


@pytest.fixture
def damaged(tmp_path):
    """Twenty seconds at 5 frames a second, of which 5.2 s to 8 s cannot be decoded."""
    keyframes = {"x264-params": "keyint=20:scenecut=0:bframes=0"}
    return break_frame(write_video(tmp_path / "bad.mp4", 100, options=keyframes), 27)


@pytest.fixture
def joined(tmp_path):
    part = record(tmp_path / "part.ts", range(50))
    return join(tmp_path / "joined.ts", part, part)


def table(folder, text):
    (folder / "table.csv").write_text(text)
    return folder / "table.csv"


def test_a_clip_keeps_its_intact_frames_if_they_are_most_of_it(tmp_path, damaged, caplog):
    rows = "bad.mp4,0,3,before\nbad.mp4,3,10,across\nbad.mp4,5,8,inside\nbad.mp4,17,19,after"
    manifest = table(tmp_path, f"video,start,end,caption\n{rows}")
    info = prepare_clips(manifest, tmp_path / "out", fps=1.0)
    clips = list(ClipRecords(tmp_path / "out", "train"))
    assert {clip.caption: [number_of(frame) for frame in clip.frames] for clip in clips} == {
        "before": [0, 5, 10],
        "across": [15, 20, 25, 40, 45],
        "after": [85, 90],
    }
    assert list(clips[1].frame_times_ms) == [3000, 4000, 5000, 8000, 9000]
    [reason] = [item["reason"] for item in info.skipped]
    assert "00:06, 00:07" in reason and "Kept 3 of its 4 clips" in reason
    assert "gap from 00:05.2 to 00:08" in caplog.text


def test_a_whole_video_that_was_cut_off_is_a_clip_until_the_cut(tmp_path):
    write_truncated_video(tmp_path / "cut.mp4", 100)
    info = prepare_clips(table(tmp_path, "video,caption\ncut.mp4,all"), tmp_path / "out")
    [clip] = ClipRecords(tmp_path / "out", "train")
    assert [number_of(frame) for frame in clip.frames][:10] == list(range(0, 50, 5))
    assert "was cut off" in info.skipped[0]["reason"]


def test_labelled_frames_keep_their_times_around_a_gap(tmp_path, damaged):
    labels = table(tmp_path, "video,start,end,label\nbad.mp4,4,7,a\nbad.mp4,7,10,b")
    info = prepare_clips(labels, tmp_path / "out")
    clips = [clip for split in info.counts for clip in ClipRecords(tmp_path / "out", split)]
    assert [(c.label, list(c.frame_times_ms), list(map(number_of, c.frames))) for c in clips] == [
        ("a", [4000, 5000], [20, 25]),
        ("b", [8000, 9000], [40, 45]),
    ]
    assert "gap from 00:05.2 to 00:08" in info.skipped[0]["reason"]


def test_questions_about_a_gap_are_left_out(tmp_path, damaged):
    rows = "".join(f"bad.mp4,{time},What?,That.\n" for time in (1, 6, 12))
    info = prepare_questions(table(tmp_path, f"video,time,question,answer\n{rows}"), tmp_path / "o")
    assert sum(info.counts.values()) == 2
    assert "gap from 00:05.2 to 00:08. Frames left out: 1 of 3" in info.skipped[0]["reason"]


def test_a_timeline_has_no_phase_in_a_gap_and_says_so_each_time(tmp_path, damaged, caplog):
    for _ in ("computed", "cached"):
        caplog.clear()
        timeline = ColourModel().phases(damaged, COLOURS, cache=tmp_path / "cache")
        spans = [(each.start, each.end, each.label) for each in timeline.segments]
        assert spans == [(0, 6, "red"), (6, 8, None), (8, 20, "red")]
        assert timeline.to_dict()["gaps"] == [{"start": 5.2, "end": 8.0, "cut_off": False}]
        assert caplog.text.count("gap from 00:05.2 to 00:08") == 1


def test_an_index_lists_gaps(tmp_path, damaged):
    model = ColourModel()
    result = update_index(open_index(tmp_path / "index", model, "m"), model, damaged)
    assert result["gaps"] == {str(damaged): [{"start": 5.2, "end": 8.0, "cut_off": False}]}


def test_which_recordings_the_first_reader_misread(tmp_path, joined):
    ffmpeg("-f lavfi -i color=s=1280x720 -frames 1 -preset ultrafast", tmp_path / "hd.mp4")
    turned = write_video(tmp_path / "turned.mp4", 2, rotation=90)
    assert was_misread(joined) and was_misread(tmp_path / "hd.mp4")
    assert not any(map(was_misread, [tmp_path / "part.ts", turned, tmp_path, tmp_path / "absent"]))
    assert not was_misread(joined, 2)


def test_old_embeddings_are_kept_unless_their_video_was_misread(tmp_path, joined, caplog):
    model, folder = ColourModel(), tmp_path / "index"
    update_index(open_index(folder, model, "m"), model, tmp_path)
    for file in folder.glob("embeddings/*"):  # Now as the last release wrote them.
        with np.load(file) as stored:
            arrays = {n: stored[n] for n in stored.files if n not in ("gaps", "reader_version")}
        np.savez(file, **arrays)
    listed = json.loads((folder / "index.json").read_text())
    del listed["stamps"]
    (folder / "index.json").write_text(json.dumps(listed))

    [moment] = search.search(search.read_index(folder), model, "red")
    assert moment.video.endswith("part.ts") and "joined.ts was indexed by an earlier" in caplog.text
    result = update_index(search.read_index(folder), model, tmp_path)
    assert (result["added"], result["kept"]) == ([str(joined)], [moment.video])


def test_old_records_are_not_up_to_date_if_a_video_was_misread(tmp_path, joined, monkeypatch):
    def prepare(name):
        return prepare_clips(table(tmp_path, f"video,caption\n{name}.ts,x"), tmp_path / name)

    digest = writer._digest
    with monkeypatch.context() as as_released:  # Its plan did not name the reader's version.
        as_released.setattr(writer, "_digest", lambda *p: p[0] if p[1:] == (2,) else digest(*p))
        old = prepare("part")
        prepare("joined")
    assert prepare("part") == old
    with pytest.raises(UserError, match="misread .*joined.ts. Pass --overwrite"):
        prepare("joined")


def test_old_frames_of_a_misread_video_are_cut_again(tmp_path, joined, monkeypatch):
    job = [(0, 4000)], ClipSettings(), None
    cache = Cache(tmp_path / "cache")
    with monkeypatch.context() as as_released:
        as_released.setattr(frame_cache, "was_misread", lambda video: False)
        as_released.setattr(frame_cache, "extract_frames", lambda *_: (x for x in [[b"wrong"]]))
        assert list(frame_cache.cached_frames(cache, joined, *job)) == [[b"wrong"]]
    again = frame_cache.cached_frames(cache, joined, *job)
    assert list(again) == list(extract_frames(joined, *job))

"""The rate at which `prepare` stores a manifest's clips when it is given none."""

import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.prepare.clips import prepare_clips
from tests.support.numbered_videos import number_of, write_video
from tests.support.runs import write_manifest


def manifest(folder, ends, frames=100):
    write_video(folder / "a.mp4", frames, fps=4)
    rows = [{"video": "a.mp4", "caption": "a", "start": 0, "end": end} for end in ends]
    return write_manifest(folder / "clips.jsonl", rows)


@pytest.mark.parametrize(
    ("ends", "fps"), [([20, 9], 1), ([20, 2], 4), ([0.3, 5], 8), ([1] + [8] * 100, 1)]
)
def test_it_follows_the_short_clips_but_not_a_stray(ends, fps, tmp_path):
    info = prepare_clips(manifest(tmp_path, ends), tmp_path / "out", short_side=16)
    assert info.settings["fps"] == fps


@pytest.mark.parametrize("end", [2, ""])
def test_a_two_second_clip_has_eight_frames_with_or_without_its_times(end, tmp_path):
    prepare_clips(manifest(tmp_path, [end], frames=8), tmp_path / "out")
    (clip,) = ClipRecords(tmp_path / "out", "train")
    assert list(map(number_of, clip.frames)) == list(range(8))


def test_records_keep_their_rate_until_they_are_overwritten(tmp_path):
    source, out = manifest(tmp_path, [2]), tmp_path / "out"
    earlier = prepare_clips(source, out, fps=1.0)
    assert prepare_clips(source, out) == earlier
    assert prepare_clips(source, out, overwrite=True).settings["fps"] == 4

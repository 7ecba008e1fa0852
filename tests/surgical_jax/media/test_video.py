from fractions import Fraction

import av
import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.frame_folders import frame_number, numbered_frames
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.sources import find_videos
from surgical_jax.media.video import probe, read_frames
from tests.support.numbered_videos import (
    number_of,
    numbered_frame,
    write_frames,
    write_truncated_video,
    write_video,
)


def numbers(source, times, **options):
    return [number_of(frame) for frame in read_frames(source, times, **options)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("a.flv", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.mp4", "libsvtav1"),
        ("a.avi", "mpeg4"),
        ("a.wmv", "wmv2"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_each_time_gives_the_frame_on_screen_with_and_without_seeking(tmp_path, name, codec):
    video = write_video(tmp_path / name, 410, fps=10 if codec != "mpeg2video" else 25, codec=codec)
    fps = probe(video).fps
    assert probe(video).duration_ms == pytest.approx(410_000 / fps, abs=1000 / fps)
    for wanted in ([0, 1, 1, 2, 3, 4, 5, 37, 409], [380, 381], [3, 190, 400]):
        assert numbers(video, [n * 1000 / fps for n in wanted]) == wanted
        assert numbers(video, [(n + 0.9) * 1000 / fps for n in wanted]) == wanted


def test_a_fractional_rate_does_not_drift(tmp_path):
    video = write_video(tmp_path / "ntsc.mp4", 2100, fps=Fraction(30000, 1001))
    seconds = [0, 1, 33, 34, 69]
    assert numbers(video, [1000 * s for s in seconds]) == [s * 30000 // 1001 for s in seconds]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("origin", [0, 7300])
def test_variable_rate_and_late_start(tmp_path, name, origin):
    times = [0, 40, 80, 900, 1000, 1040, 3500, 21000, 21040, 21080]
    video = write_video(tmp_path / name, 10, 25, times_ms=[origin + time for time in times])
    assert numbers(video, [0, 899, 1000, 2000, 20000, 21050]) == [0, 2, 4, 5, 6, 8]
    assert probe(video).duration_ms == pytest.approx(21120, abs=50)


def test_dropping_unseen_b_frames_changes_no_result(tmp_path):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.choice([20, 40, 700], 119)]).tolist()
    only_b = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    video = write_video(tmp_path / "a.mp4", 120, 25, times_ms=starts, options=only_b)
    for count in (3, 20, 200):
        times = np.sort([*rng.integers(starts[-1], size=count), *rng.choice(starts, count)])
        assert numbers(video, times) == (np.searchsorted(starts, times, "right") - 1).tolist()


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_is_undone(tmp_path, rotation):
    stored = np.rot90(numbered_frame(1234), -rotation // 90)
    video = write_video(tmp_path / "turned.mp4", [stored] * 2, rotation=rotation)
    [frame] = read_frames(video, [0])
    assert frame.shape == (64, 96, 3)
    assert number_of(frame) == 1234


def test_wide_pixels_are_stretched(tmp_path):
    video = write_video(tmp_path / "wide.ts", 3, options={"x264-params": "sar=2/1"})
    assert next(read_frames(video, [0])).shape == (64, 192, 3)


def test_crop_comes_before_resizing_and_keeps_colours(tmp_path):
    video = write_video(tmp_path / "a.mp4", 3)
    [frame] = read_frames(video, [0], 8, crop=(0, 0.75, 0.5, 1))
    assert frame.shape == (8, 24, 3)
    assert np.abs(frame.astype(int) - (200, 30, 30)).max() < 6


@pytest.mark.parametrize("name", ["-a b.c.mp4", "data:100%d.mp4", "手術.MP4"])
def test_awkward_names(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mp4", 3).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert numbers(name, [400]) == [2]


def test_a_truncated_file_gives_its_good_frames_and_then_an_error(tmp_path):
    frames = read_frames(write_truncated_video(tmp_path / "cut.mp4", 100), range(0, 20000, 1000))
    assert [number_of(next(frames)) for _ in range(5)] == [0, 5, 10, 15, 20]
    with pytest.raises(UserError, match="cut.mp4 (ends at|is damaged)"):
        list(frames)


def test_files_that_are_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>404</html>")
    (tmp_path / "notes.txt").write_text("words\n" * 500)
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 16000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode()])
    for name in ("empty.mp4", "page.mp4", "notes.txt", "sound.mp4", "absent.mp4", "absent.png"):
        with pytest.raises(UserError, match=name):
            probe(tmp_path / name)


def test_a_frame_folder_goes_by_number_and_a_gap_shifts_nothing(tmp_path):
    names = {f"op7_{n}.png": n for n in (8, 9, 10, 12, 13)} | {"op7_9 (1).png": 99, "cover.png": 0}
    folder = write_frames(tmp_path / "op7", names)
    assert probe(folder).duration_ms == 6000
    assert numbers(folder, range(0, 6000, 1000)) == [8, 9, 10, 10, 12, 13]
    assert numbers(folder, [2000], folder_fps=2) == [12]
    with pytest.raises(UserError, match="ends at 00:06"):
        numbers(folder, [9000])


def test_frames_named_after_their_source_frame_are_a_second_apart(tmp_path):
    folder = write_frames(tmp_path / "a", {f"{n}.png": n for n in (0, 25, 50, 100)})
    assert numbers(folder, [1000, 4000]) == [25, 100]


def test_two_videos_in_one_folder_are_refused(tmp_path):
    with pytest.raises(UserError, match="two frames numbered 1"):
        numbered_frames(write_frames(tmp_path, {"a_1.png": 1, "b_1.png": 1}))


def test_frame_numbers():
    names = ["video01_000030.png", "000030 (1).png", "30 - Copy (2).png", "frame (30).jpg"]
    assert [frame_number(name) for name in names] == [30] * 4


def test_finding_videos_and_noticing_changes(tmp_path):
    for name in ("b.MP4", "sub/a.webm", "._b.mp4", ".cache/c.mp4", "b.srt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_videos(tmp_path) == [tmp_path / "b.MP4", tmp_path / "sub/a.webm"]
    before = file_stamp(tmp_path / "sub")
    (tmp_path / "sub/a.webm").write_text("more")
    assert file_stamp(tmp_path / "sub") != before

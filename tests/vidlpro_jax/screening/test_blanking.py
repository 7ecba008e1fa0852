"""The `ffmpeg` and `ffprobe` programs say what is in a copy."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from surgical_jax.errors import UserError
from tests.support.numbered_videos import HEIGHT, WIDTH, number_of, write_video
from tests.support.recordings import break_frame, ffmpeg, join
from tests.support.screening import FAST, colour_screener, is_blue, spliced_frames, write_spliced
from vidlpro_jax.screening.blanking import write_blanked

pytestmark = pytest.mark.integration


def ffprobe(path, *words):
    ffmpeg("-version")
    command = ["ffprobe", "-v", "error", "-of", "json", *words, str(path)]
    return json.loads(subprocess.check_output(command))


def every_frame(path):
    """Each stored frame with its time, including any that an edit list hides."""
    found = ffprobe(path, "-select_streams", "v:0", "-show_entries", "frame=pts_time,width,height")
    shape = (-1, found["frames"][0]["height"], found["frames"][0]["width"], 3)
    output = "-fps_mode passthrough -f rawvideo -pix_fmt rgb24 -"
    frames = np.frombuffer(ffmpeg("-ignore_editlist 1 -i", path, output), np.uint8).reshape(shape)
    assert len(frames) == len(found["frames"])
    return frames, np.array([float(frame["pts_time"]) for frame in found["frames"]])


def blank(video, folder, margin=0):
    screening = colour_screener().screen(video, cache=False)
    assert screening.outside
    write_blanked(video, screening.to_blank(margin), folder / "copy.mp4")
    frames, times = every_frame(folder / "copy.mp4")
    assert not any(map(is_blue, frames))
    length = float(ffprobe(folder / "copy.mp4", "-show_format")["format"]["duration"])
    assert length == pytest.approx(screening.duration, abs=0.002)
    return frames, times


def numbers(frames):
    return [number_of(frame) if frame.any() else None for frame in frames]


def test_only_the_stretch_and_its_margin_are_black(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 250, range(103, 153), fps=25)
    original = video.read_bytes()
    frames, times = blank(video, tmp_path, margin=1)
    # The last frame judged inside is at 4 s, and the next one is at 6.25 s.
    assert numbers(frames) == [None if 75 <= n <= 181 else n for n in range(250)]
    assert times == pytest.approx(np.arange(250) / 25)
    assert frames[0, -8, 8] == pytest.approx(every_frame(video)[0][0, -8, 8], abs=4)
    assert video.read_bytes() == original


@pytest.mark.parametrize("seed", range(3))
def test_a_variable_rate_keeps_its_times(tmp_path, seed):
    lengths = np.random.default_rng(seed).choice([10, 33, 40, 250, 900], 70)
    starts = np.cumsum([0, *lengths]).tolist()
    outside = [n for n, start in enumerate(starts) if starts[20] <= start < starts[20] + 2000]
    video = write_spliced(tmp_path / "a.mkv", len(starts), outside, times_ms=starts)
    frames, times = blank(video, tmp_path)
    assert times == pytest.approx(np.array(starts) / 1000)
    shown = numbers(frames)
    assert all(number in (None, n) for n, number in enumerate(shown))
    assert shown[outside[0] - 1] is None and shown.count(None) < len(outside) + 12


def test_a_turned_video_comes_out_upright(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 40, range(15, 25), rotation=90)
    frames, _ = blank(video, tmp_path)
    upright = ffmpeg("-i", video, "-frames:v 1 -f rawvideo -pix_fmt rgb24 -")
    expected = np.frombuffer(upright, np.uint8).reshape(WIDTH, HEIGHT, 3)
    assert np.abs(frames[0].astype(int) - expected).mean() < 5


@pytest.mark.parametrize("broken", [45, 60, 97, 110])
def test_damage_lets_nothing_through(tmp_path, broken):
    options = {"g": "12", "sc_threshold": "0"}
    video = write_spliced(tmp_path / "a.mp4", 175, range(50, 100), fps=25, options=options)
    shown = numbers(blank(break_frame(video, broken), tmp_path)[0])
    assert shown[:30] == list(range(30)) and shown[130:] == list(range(130, 175))


def test_timestamps_that_start_again(tmp_path):
    halves = [
        write_spliced(tmp_path / f"{n}.ts", 100, range(120, 170), first=100 * n, fps=25)
        for n in range(2)
    ]
    shown = numbers(blank(join(tmp_path / "a.ts", *halves), tmp_path)[0])
    assert shown[:110] == list(range(110)) and shown[180:] == list(range(180, 200))


def test_parts_of_other_sizes_and_rates_become_one_copy(tmp_path):
    first = write_spliced(tmp_path / "1.mp4", 25, range(20, 35))
    large = (frame.repeat(2, 0).repeat(2, 1) for frame in spliced_frames(50, range(35), first=25))
    frames, times = blank(
        [first, write_video(tmp_path / "2.mkv", large, 10, options=FAST)], tmp_path
    )
    assert frames.shape[1:3] == (2 * HEIGHT, 2 * WIDTH)
    assert times == pytest.approx([*np.arange(25) / 5, *5 + np.arange(50) / 10])
    assert numbers(frames) == [None if 18 <= n <= 35 else n for n in range(75)]


def test_a_folder_of_frames_with_odd_sides(tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(spliced_frames(8, [4])):
        Image.fromarray(frame[:-1]).save(tmp_path / "frames" / f"{number}.png")
    assert numbers(blank(tmp_path / "frames", tmp_path)[0]) == [0, 1, 2, None, None, None, 6, 7]


def test_nothing_but_pictures_reaches_the_copy(tmp_path):
    plain = write_spliced(tmp_path / "plain.mp4", 40, range(15, 25))
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nSecret words\n")
    chapter = "[CHAPTER]\nTIMEBASE=1/1\nSTART=0\nEND=4\ntitle=Secret chapter\n"
    (tmp_path / "a.txt").write_text(f";FFMETADATA1\ntitle=Secret title\n{chapter}")
    Image.fromarray(next(spliced_frames(1, [0]))).save(tmp_path / "cover.png")
    inputs = [word for name in ("a.srt", "a.txt", "cover.png") for word in ("-i", tmp_path / name)]
    video = tmp_path / "Secret name.mp4"
    ffmpeg(
        *("-i", plain, *inputs, "-f lavfi -i sine=d=8 -map 0 -map 1 -map 3 -map 4 -c:v copy"),
        "-map_metadata 2 -map_chapters 2 -c:s mov_text -disposition:v:1 attached_pic",
        "-timecode 10:00:00:00 -metadata creation_time=2020-02-03T04:05:06Z",
        "-metadata:s:v:0 handler_name=Secret",
        "-bsf:v:0 h264_metadata=sei_user_data=086f3693-b7b3-4f2c-9653-21492feee5b8+SecretSei",
        video,
    )
    before = ffprobe(video, "-show_streams", "-show_chapters")
    assert {each["codec_type"] for each in before["streams"]} >= {"audio", "subtitle", "data"}
    assert before["chapters"] and b"SecretSei" in video.read_bytes()
    blank(video, tmp_path)
    after = ffprobe(tmp_path / "copy.mp4", "-show_streams", "-show_chapters", "-show_format")
    assert [each["codec_type"] for each in after["streams"]] == ["video"] and not after["chapters"]
    assert set(after["format"]["tags"]) <= {"major_brand", "minor_version", "compatible_brands"}
    assert "2020-02" not in str(after) and b"Secret" not in (tmp_path / "copy.mp4").read_bytes()


def test_the_original_is_never_the_output(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 5)
    (tmp_path / "link.mp4").symlink_to(video)
    for target in (video, tmp_path / "link.mp4"):
        with pytest.raises(UserError, match="is the original"):
            write_blanked(video, [(0, 1)], target, overwrite=True)
    with pytest.raises(UserError, match="Give its start first"):
        write_blanked(video, [(1, 0)], tmp_path / "copy.mp4")

"""Joined, damaged and oddly labelled recordings. The `ffmpeg` program makes them, and judges."""

import concurrent.futures
import functools
import random
import shutil
import struct
import threading

import numpy as np
import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.decoding import layout, packets, playback
from surgical_jax.media.gaps import gap_of
from surgical_jax.media.identity import file_stamp, sampled_hash
from surgical_jax.media.sources import find_videos
from surgical_jax.media.video import Recording, probe, read_frames
from tests.support.numbered_videos import number_of, numbered_frame, write_video
from tests.support.recordings import (
    GOP,
    STEP_MS,
    break_frame,
    ffmpeg,
    join,
    overwrite,
    packet_places,
    played,
    record,
)


@pytest.fixture(autouse=True)
def _seek_in_short_files(monkeypatch):
    monkeypatch.setattr(playback, "_SEEK_OVER_MS", 1000)


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    """`part("h264.ts", first number, count, where its clock starts)`, made once."""
    folder = tmp_path_factory.mktemp("parts")

    @functools.cache
    def made(kind, first=0, count=100, clock=0):
        path, codec = folder / f"{first}-{count}-{clock}-{kind}", kind.split(".")[0]
        # FFmpeg passes over the rest of a damaged Matroska cluster, so they are kept short.
        flags = f"-output_ts_offset {clock} -cluster_time_limit 400"
        return record(path, range(first, first + count), codec, flags)

    return made


def shown(recording, indexes):
    """Each frame's number, or None in a gap. A frame that is garbled fails the test."""
    numbers = []
    for frame in recording.frames([STEP_MS * index + 10 for index in indexes]):
        numbers.append(None if frame is None else number_of(frame))
        if frame is not None:
            assert np.abs(frame.astype(int) - numbered_frame(numbers[-1])).mean() < 8
    return numbers


def read_both_ways(path, rng):
    """Every frame in order, after checking that seeking gives the same."""
    recording = Recording(path)
    numbers = shown(recording, range(round(recording.info.duration_ms / STEP_MS)))
    for _ in range(2):
        some = sorted(rng.sample(range(len(numbers)), 3))
        assert shown(Recording(path), some) == [numbers[index] for index in some]
    return numbers, recording.gaps


def quick_and_slow(quick, slow):
    return [quick, *(pytest.param(kind, marks=pytest.mark.integration) for kind in slow.split())]


@pytest.mark.parametrize("kind", quick_and_slow("h264.ts", "hevc.ts mpeg2.mpg h264-open.m2ts"))
def test_random_joins_and_jumps_lose_and_shift_nothing(tmp_path, part, kind):
    choices = [(0, 100, 0), (200, 40, 0), (400, 60, 600), (600, 30, 90_000)]
    for seed in range(5):
        rng = random.Random(seed)
        chosen = rng.choices(choices, k=rng.randint(2, 4))
        path = join(tmp_path / f"{seed}-{kind}", *(part(kind, *each) for each in chosen))
        expected = [n for first, count, _ in chosen for n in range(first, first + count)]
        assert read_both_ways(path, rng) == (expected, []), chosen


@pytest.mark.parametrize(
    "kind", quick_and_slow("h264.ts", "h264.mp4 h264.mkv vp9.webm mpeg2.ts mpeg4.avi mjpeg.avi")
)
def test_random_damage_costs_only_its_stretch_and_is_reported(tmp_path, part, kind):
    places, harmed = packet_places(part(kind))[15:70], 0
    for seed in range(6):
        rng = random.Random(seed)
        path = shutil.copy(part(kind), tmp_path / f"{seed}-{kind}")
        overwrite(path, rng.choice(places)[0], rng.choice([bytes, rng.randbytes])(188))
        numbers, gaps = read_both_ways(path, rng)
        lost = [index for index, number in enumerate(numbers) if number is None]
        assert numbers == [None if index in lost else index for index in range(100)], seed
        assert len(lost) <= 3 * GOP
        assert lost == [
            i for i in range(100) for x in gaps if x.start <= (STEP_MS * i + 10) / 1000 < x.end
        ]
        harmed += bool(lost)
    assert harmed


@pytest.mark.parametrize("kind", ["mpeg2.mxf", "wmv.wmv"])
def test_frames_that_vanish_without_an_error_leave_a_gap(tmp_path, kind):
    path = record(tmp_path / kind, range(100), kind.split(".")[0], "-packet_size 256")
    places = packet_places(path)
    overwrite(path, places[40][0] - 20, bytes(places[44][0] - places[40][0]))
    numbers, gaps = read_both_ways(path, random.Random(0))
    assert all(number in (index, None) for index, number in enumerate(numbers))
    assert gaps and numbers[41] is None and numbers[-40:] == list(range(60, 100))


def test_damage_in_a_joined_file_shifts_nothing(tmp_path, part):
    parts = [part("h264.ts"), part("h264.ts", 400, 60, 600), part("h264.ts", 200, 40)]
    expected = [*range(100), *range(400, 460), *range(200, 240)]
    for seed in range(4):
        rng, path = random.Random(seed), join(tmp_path / f"{seed}.ts", *parts)
        place = packet_places(path)[rng.choice([*range(15, 70), *range(115, 135)])][0]
        data = path.read_bytes()
        path.write_bytes(data[:place] + data[place + 188 * rng.randint(1, 4) :])
        numbers, gaps = read_both_ways(path, rng)
        assert [e if n is None else n for n, e in zip(numbers, expected, strict=True)] == expected
        assert gaps and numbers.count(None) <= 3 * GOP


def test_joined_parts_play_as_in_ffmpeg(tmp_path, part):
    path = join(tmp_path / "a.ts", part("h264.ts", 200, 40), part("h264.ts", 400, 60, 600))
    assert read_both_ways(path, random.Random(0))[0] == played(path)


def test_a_player_holds_the_last_frame_over_a_gap(tmp_path, caplog):
    path = break_frame(record(tmp_path / "a.mp4", range(100), "h264-baseline"), 30)
    numbers = [number_of(frame) for frame in read_frames(path, [1000, 1300, 1440, 3900])]
    assert numbers == [25, 28, 36, 97]
    assert "a.mp4 is damaged, with a gap from 00:01" in caplog.text
    with pytest.raises(UserError, match="gap from 00:01.* another time"):
        Recording(path).frame_at(1300)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("h264.mp4", "-movflags faststart"), ("h264.mkv", ""), ("mpeg4.avi", ""), ("h264.ts", "")],
)
def test_a_recording_that_was_cut_off_is_read_to_the_cut(tmp_path, kind, flags):
    path = record(tmp_path / kind, range(100), kind.split(".")[0], flags)
    path.write_bytes(path.read_bytes()[: packet_places(path)[60][0] + 5])
    numbers, gaps = read_both_ways(path, random.Random(0))
    assert numbers[:56] == list(range(56)) and len(numbers) <= 62
    assert all(number in (index, None) for index, number in enumerate(numbers))
    if kind != "h264.ts":  # It has no header to say how long it was.
        assert gaps[-1].label == "cut off" and gaps[-1].end == 4


def test_a_large_file_is_surveyed_once(tmp_path, part, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(layout, "_KEEP_SURVEY_FROM_BYTES", 0)
    path = join(tmp_path / "a.ts", part("h264.ts"), part("h264.ts", 200, 40))
    first = layout.surveyed(path)
    monkeypatch.setattr(layout, "survey", None)
    assert layout.surveyed(path) == first and len(first.parts) == 2


def test_mp4_files_joined_by_their_bytes_are_refused(tmp_path, part):
    path = join(tmp_path / "a.mp4", part("h264.mp4"), part("h264.mp4"))
    with pytest.raises(UserError, match="ends at 00:04 .* another file was appended"):
        probe(path)


def test_parts_from_different_recorders_are_read_or_refused(tmp_path, part, caplog):
    other = record(tmp_path / "b.ts", range(40), "h264", "-mpegts_start_pid 0x200")
    both = Recording(join(tmp_path / "read.ts", part("h264.ts"), other))
    assert shown(both, [90, 100, 130]) == [90, 0, 30]
    assert not caplog.text
    record(other, range(40), "h264", "-mpegts_start_pid 0x200 -mpegts_pmt_start_pid 0x1100")
    for repeats in (1, 60):  # FFmpeg looks for streams in the first seconds only.
        with pytest.raises(UserError, match="another picture stream"):
            probe(join(tmp_path / f"{repeats}.ts", *[part("h264.ts")] * repeats, other))


def test_an_mp4_that_was_cut_off_before_its_index_is_explained(tmp_path, part):
    (tmp_path / "a.mp4").write_bytes(part("h264.mp4").read_bytes()[:2000])
    with pytest.raises(UserError, match="cut off before its index"):
        probe(tmp_path / "a.mp4")


@pytest.mark.parametrize("marks", ["0 default", "0 0", "default 0"])
def test_a_thumbnail_track_is_passed_over(tmp_path, part, marks):
    path, (first, second) = tmp_path / "a.mkv", marks.split()
    thumbnail = "-f lavfi -i color=blue:s=128x96:r=1:d=1 -i"
    flags = f"-map 0 -map 1 -c:v:0 mjpeg -c:v:1 copy -disposition:0 {first} -disposition:1 {second}"
    ffmpeg(thumbnail, part("h264.ts"), flags, path)
    assert shown(Recording(path), [0, 99]) == [0, 99]


@pytest.mark.parametrize(
    "matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0), (0, 1, -1, 0)]
)
def test_the_display_matrix_turns_and_mirrors_as_in_ffmpeg(tmp_path, matrix):
    path = write_video(tmp_path / "a.mp4", [numbered_frame(1234)] * 2)
    a, b, c, d = (value << 16 for value in matrix)
    overwrite(path, path.read_bytes().index(b"tkhd") + 44, struct.pack(">5i", a, b, 0, c, d))
    [frame] = read_frames(path, [0])
    expected = np.frombuffer(ffmpeg("-i", path, "-frames 1 -f rawvideo -pix_fmt rgb24 -"), np.uint8)
    assert frame.shape == ((64, 96, 3) if a else (96, 64, 3))
    assert np.abs(frame.astype(int).ravel() - expected).mean() < 3


@pytest.mark.parametrize(
    ("size", "matrix", "tag"),
    [
        ("1280x720", "bt709", ""),
        ("720x576", "bt601", ""),
        ("1280x720", "bt601", "-colorspace smpte170m"),
    ],
)
def test_untagged_colours_follow_the_size_of_the_picture(tmp_path, size, matrix, tag):
    source = f"-f lavfi -i color=0xC81E28:s={size},format=rgb24 -frames 1"
    encoding = f"-vf scale=out_color_matrix={matrix} -pix_fmt yuv420p -preset ultrafast {tag}"
    ffmpeg(source, encoding, tmp_path / "a.mp4")
    [frame] = read_frames(tmp_path / "a.mp4", [0], 8)
    assert np.abs(frame.astype(int) - (200, 30, 40)).max() <= 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("all.ffconcat", "ffconcat version 1.0\nfile 'a.ts'\nfile b.ts\n"),
        (
            "all.m3u8",
            "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\na.ts\n#EXT-X-DISCONTINUITY\n"
            "#EXTINF:2,\nb.ts\n#EXT-X-ENDLIST\n",
        ),
    ],
)
def test_a_playlist_is_recognised_by_its_parts(tmp_path, part, name, text):
    playlist = tmp_path / name
    playlist.write_text(text)
    shutil.copy(part("h264.ts"), tmp_path / "a.ts")
    with pytest.raises(UserError, match="lists .*b.ts"):
        probe(playlist)
    shutil.copy(part("h264.ts", 200, 40), tmp_path / "b.ts")
    assert read_both_ways(playlist, random.Random(0)) == ([*range(100), *range(200, 240)], [])
    before = sampled_hash(playlist), file_stamp(playlist)
    shutil.copy(part("h264.ts", 400, 60, 600), tmp_path / "b.ts")
    assert sampled_hash(playlist) != before[0] and file_stamp(playlist) != before[1]
    assert probe(playlist).duration_ms == 6400


@pytest.mark.parametrize("name", ["a.dcm", "IM0001", "1.2.840.113619"])
def test_dicom_is_named_in_the_refusal(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(128) + b"DICM" + bytes(400))
    for refused in (lambda: probe(tmp_path / name), lambda: find_videos(tmp_path)):
        with pytest.raises(UserError, match="DICOM"):
            refused()


def test_gaps_that_touch_are_told_as_one():
    recording = Recording("a.mp4")
    recording._gaps = {gap_of(5000, 6000), gap_of(6000, 8000), gap_of(50_000, 64_000, "cut off")}
    assert recording.describe_gaps() == (
        "a.mp4 is damaged, with a gap from 00:05 to 00:08, and was cut off: it ends at 00:50, and "
        "its header says 01:04."
    )


@pytest.mark.parametrize("name", ["a.mpg", "a.ts"])
def test_a_seek_in_an_mpeg_stream_does_not_read_from_its_start(tmp_path, monkeypatch, name):
    path = record(tmp_path / name, range(400), "mpeg2", "-vf noise=alls=12:allf=t")
    monkeypatch.setattr(packets, "_RUN_UP_BYTES", {"mpeg": 8192})
    with packets.PacketReader(path) as reader:
        monkeypatch.setattr(reader, "reopen", None)
        far = [entry for entry in reader.layout.survey.entries if entry.packet > 100]
        for entry in reversed(far):
            assert next(reader.packets_from(entry.time_ms)[0]).start_ms == entry.time_ms
    assert len(far) > 2
    times = [entry.time_ms + 90 for entry in far[:-1]]
    assert [number_of(Recording(path).frame_at(t)) for t in times] == [t // STEP_MS for t in times]


def test_threads_share_one_survey(tmp_path, part, monkeypatch):
    path, surveys, survey = join(tmp_path / "a.ts", part("h264.ts")), [], layout.survey
    together = threading.Barrier(4)
    monkeypatch.setattr(layout, "survey", lambda *file: surveys.append(file) or survey(*file))

    def duration(_):
        together.wait()
        return probe(path).duration_ms

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(duration, range(4))) == [4000] * 4
    assert len(surveys) == 1

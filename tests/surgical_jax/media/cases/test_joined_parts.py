import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.media.cases import Case, as_case
from surgical_jax.media.crop import estimate_crop
from surgical_jax.media.identity import file_stamp, sampled_hash
from surgical_jax.media.sources import check_name
from surgical_jax.media.spans import Segment
from surgical_jax.media.video import Recording, probe, read_frames
from tests.support.numbered_videos import (
    number_of,
    numbered_frame,
    write_truncated_video,
    write_video,
)


def part(path, first, count, fps=5, scale=1, **options):
    frames = (
        numbered_frame(n).repeat(scale, 0).repeat(scale, 1) for n in range(first, first + count)
    )
    return write_video(path, frames, fps, **options)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """4 s at 5 frames a second, 3 s at 10 and twice the size, and 2.5 s at 2."""
    folder = tmp_path_factory.mktemp("op")
    return Case(
        "op",
        (
            part(folder / "1.mp4", 0, 20),
            part(folder / "2.avi", 100, 30, 10, scale=2, codec="mpeg4"),
            part(folder / "3.mkv", 200, 5, 2),
        ),
    )


def shown_at(time_ms):
    if time_ms < 4000:
        return time_ms // 200
    return 100 + (time_ms - 4000) // 100 if time_ms < 7000 else 200 + (time_ms - 7000) // 500


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 189), max_size=12))
def test_parts_of_any_size_codec_and_rate_share_one_time_line(case, ticks):
    times = sorted(50 * tick for tick in ticks)
    assert [number_of(frame) for frame in read_frames(case, times)] == list(map(shown_at, times))


def test_the_length_is_the_sum_and_a_join_belongs_to_the_later_part(case):
    assert probe(case).duration_ms == probe([str(p) for p in case.parts]).duration_ms == 9500
    first, second, third = case.parts
    found = [case.locate(time) for time in (0, 3.9, 4, 7.25, 9.5)]
    assert found == [(first, 0), (first, 3.9), (second, 0), (third, 0.25), (third, 2.5)]
    assert number_of(Recording(case).frame_at(4000)) == 100
    for time in (-1, 9.6, float("nan")):
        with pytest.raises(UserError, match="has no time"):
            case.locate(time)
    with pytest.raises(UserError, match=r"op ends at .*9"):
        Recording(case).frame_at(11_000)
    with pytest.raises(ValueError, match="ascending"):
        list(read_frames(case, [5000, 1000]))


def test_one_part_keeps_its_paths_keys_and_several_are_known_by_content_and_order(case, tmp_path):
    first = case.parts[0]
    assert sampled_hash(Case("x", (first,))) == sampled_hash([first]) == sampled_hash(first)
    assert file_stamp(Case("x", (first,))) == file_stamp(first)
    copies = [shutil.copy(path, tmp_path) for path in case.parts]
    assert sampled_hash(copies) == sampled_hash(case) != sampled_hash(copies[::-1])
    assert file_stamp(case)[0] == sum(path.stat().st_size for path in case.parts)
    assert pickle.loads(pickle.dumps(case)) == case
    with pytest.raises(UserError, match="UTF-8"):
        check_name([first, "caf\udce9.mp4"])
    with pytest.raises(UserError, match="at least one file"):
        probe([])


def test_a_list_is_named_by_what_its_files_share():
    assert as_case(["/a/op7_part01.mp4", "/a/op7_part02.mp4"]).name == "op7"
    assert as_case(["/a/op7/1.mp4", "/a/op7/2.mp4"]).name == "op7"
    assert as_case("/a/op7.mp4").path.name == "op7.mp4"


def test_a_cut_off_middle_part_leaves_a_gap_and_shifts_nothing(case, tmp_path, caplog):
    cut = write_truncated_video(tmp_path / "cut.mp4", 50)
    recording, kept = Recording([case.parts[0], cut, case.parts[2]]), probe(cut).duration_ms
    assert kept < 7000 and recording.info.duration_ms == 16_500 and not recording.info.lost_end
    early, lost, later = recording.frames([5000, 13_000, 14_500])
    assert (number_of(early), lost, number_of(later)) == (5, None, 201)
    [gap] = recording.gaps
    assert gap.start <= (4000 + kept) / 1000 and (gap.end, gap.label) == (14, "damaged")
    assert f"{cut} was cut off" in recording.describe_gaps()
    [held] = read_frames(recording.paths, [13_000])
    assert number_of(held) >= kept // 200 - 2 and "gap" in caplog.text


def test_a_cut_off_last_part_ends_the_case(case, tmp_path):
    cut = write_truncated_video(tmp_path / "cut.mp4", 50)
    info, end = probe([case.parts[0], cut]), 4000 + probe(cut).duration_ms
    assert (info.duration_ms, info.lost_end) == (end, Segment(end / 1000, 14, "cut off"))


def test_an_unreadable_part_is_named_and_nothing_is_read(case, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(case.parts[0].read_bytes()[:300])
    parts = [case.parts[0], tmp_path / "broken.mp4", case.parts[2]]
    with pytest.raises(UserError, match=r"Part 2 of 3 .* later times are unknown. .*broken.mp4"):
        next(read_frames(parts, [0]))


@pytest.mark.parametrize(
    ("kept", "sign"), [(188 * 40 + 7, "middle of a packet"), (188 * 40, "shorter"), (None, "")]
)
def test_a_cut_in_a_format_that_states_no_length_is_suspected(tmp_path, caplog, kept, sign):
    parts = [part(tmp_path / f"{n}.ts", 0, 50 if n < 3 else 5) for n in (1, 2, 3)]
    parts[1].write_bytes(parts[1].read_bytes()[:kept])
    first, second, third = Recording(parts).spans
    assert not first.warning and not third.warning
    assert sign in second.warning and bool(second.warning) == bool(sign)
    assert (f"{parts[1]} may have been cut off" in caplog.text) == bool(sign)


def test_a_clock_that_jumps_between_parts_is_reported(tmp_path):
    def stamped(name, start):
        return part(tmp_path / name, 0, 10, times_ms=range(start, start + 2000, 200))

    parts = stamped("1.ts", 1000), stamped("2.ts", 3000), stamped("3.ts", 9000)
    first, second, _ = Recording(parts).spans
    assert not first.warning and "clock of the next part" in second.warning


def test_the_crop_holds_the_picture_of_parts_of_each_shape(tmp_path):
    def bordered(name, margin):
        frames = [np.pad(numbered_frame(5), ((0, 0), (margin, margin), (0, 0)))] * 5
        return write_video(tmp_path / name, frames)

    wide, narrow = bordered("wide.mp4", 48), bordered("narrow.mp4", 16)
    assert estimate_crop([wide, narrow]) == estimate_crop(narrow) != estimate_crop(wide)
    assert estimate_crop([wide, bordered("full.mp4", 0)]) is None

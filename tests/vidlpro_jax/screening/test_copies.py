"""A copy shows nothing that was not judged, and nothing that a person has blanked."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from surgical_jax.errors import UserError
from surgical_jax.media.cases import find_cases
from surgical_jax.media.sources import find_videos
from surgical_jax.media.video import read_frames
from surgical_jax.storage.files import read_json
from tests.support.colour_model import ColourModel
from tests.support.numbered_videos import numbered_frame, write_truncated_video, write_video
from tests.support.screening import FAST, colour_screener, is_blue, outside_frame, write_spliced
from vidlpro_jax.screening import blanking, results
from vidlpro_jax.screening.archive import screen_archive
from vidlpro_jax.screening.blanking import write_blanked
from vidlpro_jax.screening.by_hand import BY_HAND
from vidlpro_jax.screening.results import COPY, Blanking, screen_video
from vidlpro_jax.screening.still_text import find_still_text


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def screen(video, out, also=None, screener=None, run=screen_video, margin=0, **options):
    blanks = Blanking(margin, also or {})
    return run(video, out, screener or colour_screener(), blanking=blanks, **options)


def black_seconds(folder, count=8):
    frames = read_frames(folder / COPY, 1000 * np.arange(count) + 500)
    return [second for second, frame in enumerate(frames) if frame.max() < 8]


@pytest.mark.parametrize("fps", [25, 30])
@pytest.mark.parametrize("shown", [[1], [37], range(33, 45), [13, 15, 70]])
def test_a_view_of_any_length_is_black_and_a_still_scene_costs_nothing(tmp_path, fps, shown):
    noise = np.random.default_rng(0).integers(0, 9, (90, 64, 96, 1), np.uint8)
    frames = [(outside_frame if n in shown else numbered_frame)(5) + noise[n] for n in range(90)]
    video, model = write_video(tmp_path / "a.mp4", frames, fps, options=FAST), ColourModel()
    screening = colour_screener(model).screen(video, every_frame=True)
    write_blanked(video, screening.to_blank(0), tmp_path / "copy.mp4")
    copied = list(read_frames(tmp_path / "copy.mp4", (np.arange(90) + 0.5) * 1000 / fps))
    assert not any(map(is_blue, copied)) and copied[-1].max() > 100
    assert len(model.shapes_seen) <= 11


def test_a_video_that_changes_after_it_was_judged_is_refused(tmp_path):
    video = write_spliced(tmp_path / "a.mp4", 20)
    stretches = colour_screener().screen(video).to_blank()
    write_spliced(video, 30, range(20, 30))
    with pytest.raises(UserError, match="changed while it was screened"):
        write_blanked(video, stretches, tmp_path / "copy.mp4")


@pytest.mark.parametrize("stage", [(results, "write_blanked"), (blanking, "_encode")])
def test_a_video_that_changes_during_the_command_gets_no_copy(tmp_path, monkeypatch, stage):
    video, work = write_spliced(tmp_path / "a.mp4", 20), getattr(*stage)
    monkeypatch.setattr(*stage, lambda *args: write_spliced(video, 20, [7]) and work(*args))
    with pytest.raises(UserError, match="changed while it was screened"):
        screen(video, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_copy_is_alone_in_its_folder_and_is_not_taken_for_a_recording(tmp_path):
    video, out = write_spliced(tmp_path / "a.mp4", 10), tmp_path / "out"
    screen(video, out)
    assert list((out / "blanked").iterdir()) == [(out / "blanked.mp4").resolve()]
    assert [case.path for case in find_cases(tmp_path)] == find_videos(tmp_path) == [video]
    (out / "blanked/letter.txt").write_text("Dear colleague")
    with pytest.raises(UserError, match=r"Move letter\.txt out"):
        screen(video, out, overwrite=True)
    assert (out / "blanked/letter.txt").exists()


def test_blanks_outlast_other_settings_and_follow_their_video(tmp_path):
    video, out = write_spliced(tmp_path / "a.mp4", 40), tmp_path / "out"
    screen(video, out, {"a": [(1.2, 1.7)]})
    screen_video(video, out, colour_screener(), overwrite=True)
    assert not list(out.glob("blanked/*")) and not (out / "blanked.mp4").is_symlink()
    screen(write_spliced(tmp_path / "other.mp4", 41), out, overwrite=True)
    assert black_seconds(out) == []
    video = video.rename(tmp_path / "b.mp4")
    screen(video, out, {"b": [(5.2, 5.7)]}, colour_screener(threshold=0.7), overwrite=True)
    assert black_seconds(out) == [1, 5]

    header, _, second = (out / BY_HAND).read_text().splitlines()
    (out / BY_HAND).write_text(f"{header}\n{second}\n")
    screen(video, out, overwrite=True)
    assert black_seconds(out) == [5]

    write_spliced(video, 42)
    with pytest.raises(UserError, match=r"5\.2 to 5\.7 s of .* was blanked by hand"):
        screen(video, out, overwrite=True)
    assert not list(out.rglob("*.mp4"))
    screen(video, out, {"b": [(5.2, 6.7)]}, overwrite=True)
    assert black_seconds(out) == [5, 6]


def test_an_archive_does_again_only_the_case_with_a_new_blank(tmp_path):
    videos, out = tmp_path / "videos", tmp_path / "out"
    for part in range(2):
        write_spliced(videos / f"op/{part}.mp4", 20, first=20 * part)
    screen(videos, out, {"op_0": [(1.2, 1.7)]}, run=screen_archive)
    batch = screen(videos, out, {"op_1": [(2.2, 2.7)]}, run=screen_archive)
    assert (batch.added, batch.kept) == (["op_1"], ["op_0"])
    assert screen(videos, out, run=screen_archive).added == []
    screen(videos / "op/0.mp4", out / "op_0", {"0": [(3.2, 3.7)]}, overwrite=True)
    assert black_seconds(out / "op_0", 4) == [1, 3]
    screen(videos, out, run=screen_archive, margin=0.1, cases="folders", overwrite=True)
    assert black_seconds(out / "op") == [1, 3, 6]


@pytest.mark.parametrize("run", [screen_video, screen_archive])
def test_the_copy_of_a_video_that_changed_and_fails_is_removed(tmp_path, run):
    video, out = write_spliced(tmp_path / "videos/a.mp4", 10), tmp_path / "out"
    source = video if run is screen_video else video.parent
    screen(source, out, run=run)
    video.write_bytes(b"no longer a video")
    with pytest.raises(UserError):
        screen(source, out, run=run, overwrite=run is screen_video)
    assert not list(out.rglob("*.mp4"))


def test_what_an_earlier_release_blanked_stays_black(tmp_path):
    video, out = write_spliced(tmp_path / "a.mp4", 40), tmp_path / "out"
    out.mkdir()
    earlier = {"video": str(video), "margin": 1, "blanked": [{"start": 2.1, "end": 4.7}]}
    (out / "screening.json").write_text(json.dumps(earlier))
    shutil.copy(video, out / "blanked.mp4")
    assert screen(video, out, margin=1, overwrite=True)["blanked"] == earlier["blanked"]
    assert black_seconds(out) == [2, 3, 4] and (out / "blanked.mp4").is_symlink()


def test_a_region_is_black_for_its_time_and_the_rest_stays(tmp_path):
    video, out = write_spliced(tmp_path / "a.mp4", 40), tmp_path / "out"
    screen(video, out, {"a": [(2, 4, (0.5, 0.5, 1, 0.75))]})
    screen(video, out, overwrite=True)
    for second, frame in enumerate(read_frames(out / COPY, 1000 * np.arange(8) + 500)):
        assert (frame[34:46, 50:].max() < 16) == (second in (2, 3))
        assert frame[52:, :, 0].min() > 150 and frame[36:, :44, 0].min() > 150
    with pytest.raises(UserError, match="fractions of the picture"):
        screen(video, out, {"a": [(0, 1, (10, 10, 200, 40))]}, overwrite=True)


def scenes(ink=None):
    """Moving blotches in a round mask, perhaps under a name. Also gives the name's box."""
    rows, columns = np.ogrid[:360, :640]
    mask, frames = np.hypot(rows - 180, columns - 320) < 200, []
    for colours in np.random.default_rng(0).integers(70, 190, (6, 9, 16, 3), np.uint8):
        scene = np.asarray(Image.fromarray(colours).resize((640, 360))) * mask[..., None]
        draw = ImageDraw.Draw(frame := Image.fromarray(scene))
        text = (250, 40), "DOE, Jane 01.05.1970", ImageFont.load_default(16)
        if ink:
            draw.text(*text[:2], ink, text[2])
        frames.append(np.asarray(frame))
    return frames, np.divide(draw.textbbox(*text), 2 * [640, 360])


@pytest.mark.parametrize("ink", ["white", "black"])
def test_still_text_is_found_and_the_edge_of_the_picture_is_not(ink):
    frames, box = scenes(ink)
    [(found, _)] = find_still_text(frames)
    outwards = (found - box) * [-1, -1, 1, 1]
    assert (outwards >= 0).all() and (outwards < 0.04).all()
    assert find_still_text(scenes()[0]) == []


def test_the_pages_have_the_still_text_and_the_notices(tmp_path):
    frames = [frame // np.uint8([1, 1, 3]) for frame in scenes("white")[0]]
    write_video(tmp_path / "videos/named.mp4", frames, 1, options=FAST)
    write_truncated_video(tmp_path / "videos/cut.mp4", 50)
    model, out = ColourModel(), tmp_path / "out"
    model.synthetic = True
    screen_archive(tmp_path / "videos", out, colour_screener(model))
    [region] = read_json(out / "named/screening.json")["still_text"]
    assert ",".join(map(str, region)) in (out / "named/contact_sheet.html").read_text()
    for page in ("report.html", "cut/contact_sheet.html", "cut/screening.json"):
        text = (out / page).read_text()
        assert "was cut off" in text and "knows no real surgery" in text

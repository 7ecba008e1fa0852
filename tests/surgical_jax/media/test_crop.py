import numpy as np
import pytest
from PIL import Image, ImageDraw

from surgical_jax.media.crop import crop_of_frames, estimate_crop, is_blank
from surgical_jax.media.images import read_image
from surgical_jax.media.video import read_frames


def endoscope(rng, x=150, radius=70, border=0):
    rows, columns = np.ogrid[:180, :320]
    inside = (rows - 90) ** 2 + (columns - x) ** 2 < radius**2
    tissue, noise = rng.integers(60, 220, (180, 320, 3)), rng.integers(0, 6, (180, 320, 3))
    return np.where(inside[..., None], tissue, border + noise).astype(np.uint8)


def with_text(frame, position=(4, 4)):
    picture = Image.fromarray(frame)
    ImageDraw.Draw(picture).text(position, "NO SIGNAL", "white")
    return np.asarray(picture)


@pytest.mark.parametrize(("x", "radius", "border"), [(150, 70, 0), (200, 60, 25), (170, 110, 12)])
def test_the_crop_fits_the_circle_whatever_the_border_and_overlays(x, radius, border):
    rng = np.random.default_rng(0)
    frames = [with_text(endoscope(rng, x, radius, border)) for _ in range(4)]
    frames += [with_text(np.full((180, 320, 3), (0, 0, 200), np.uint8))] * 8
    expected = (x - radius, max(90 - radius, 0), x + radius, min(90 + radius, 180))
    np.testing.assert_allclose(
        np.multiply(crop_of_frames(frames), (320, 180) * 2), expected, atol=3
    )


def test_no_border_or_no_picture_means_no_crop():
    assert crop_of_frames([endoscope(np.random.default_rng(0), radius=999)]) is None
    assert crop_of_frames([np.zeros((90, 160, 3), np.uint8)]) is None


@pytest.mark.parametrize("colour", [(0, 0, 0), (16, 16, 16), (0, 0, 200), (128, 128, 128)])
def test_dead_screens_are_blank(colour):
    screen = np.full((180, 320, 3), colour, np.uint8)
    screen[:, :40] = screen[:, -40:] = 0
    assert is_blank(with_text(screen, (130, 85)))


def test_a_small_dim_picture_is_not_blank():
    assert not is_blank(endoscope(np.random.default_rng(0), radius=45) // 3)


def test_real_signal_loss_is_blank_and_does_not_move_the_crop(real_data):
    video = real_data / "cholec80-clips/signal-loss.mp4"
    frames = list(read_frames(video, range(0, 32000, 1000), 180))
    assert [is_blank(frame) for frame in frames] == [False] * 28 + [True] * 4
    assert crop_of_frames(frames) == crop_of_frames(frames[:28])
    assert estimate_crop(video) == pytest.approx(crop_of_frames(frames[:28]), abs=0.005)


@pytest.mark.full
def test_no_real_frame_with_a_phase_is_blank(real_data):
    from surgical_jax.tables.reader import read_table

    rows = read_table(real_data / "cholect50/captions.jsonl", ["video"])
    assert [row.text("video") for row in rows if is_blank(read_image(row.path("video")))] == []

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from surgical_jax.errors import UserError
from surgical_jax.media import images

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
RGB = np.repeat(GREY[..., None], 3, axis=-1)
FORMS = {
    "grey": GREY,
    "rgb": RGB,
    "rgba": np.dstack([RGB, np.full_like(GREY, 255)]),
    "16-bit": GREY.astype(np.uint16) * 257,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_reads_alike(tmp_path, form):
    picture, path = Image.fromarray(FORMS[form]), tmp_path / "a.png"
    picture.save(path)
    for source in (FORMS[form], picture, path, str(path), path.read_bytes(), RGB / 255):
        np.testing.assert_array_equal(images.read_image(source), RGB, strict=True)


def test_transparency_is_black():
    assert not images.read_image(np.dstack([RGB, np.zeros_like(GREY)])).any()


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_picture_is_refused_from_its_header(side):
    buffer = io.BytesIO()
    Image.fromarray(GREY).save(buffer, "PNG")
    data = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(UserError, match="limit"):
        images.read_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize(
    "source",
    [b"text", images.encode_jpeg(RGB)[:-20], "absent.png", np.zeros((3, 8, 8)), RGB * 1.0, None],
)
def test_what_is_no_picture_is_a_user_error(source):
    with pytest.raises(UserError):
        images.read_image(source)


def test_resizing():
    picture = np.zeros((100, 200, 3), np.uint8)
    picture[:, 100:] = 200
    assert images.resize_short_side(picture, 50).shape == (50, 100, 3)
    assert images.resize_short_side(picture, 500).shape == (100, 200, 3)
    assert images.resize_square(picture, 16)[0, [0, -1], 0].tolist() == [0, 200]
    right = images.resample(Image.fromarray(picture), 16, 16, box=(120, 0, 200, 50))
    assert (np.asarray(right) == 200).all()

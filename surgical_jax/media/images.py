"""Pictures as uint8 arrays of shape [height, width, 3]."""

import io
import os
import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.storage.permissions import note_source

MAX_PIXELS = 64_000_000
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
# Naming the formats keeps Pillow from handing a file to an outside program such as Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")

ImageLike = PathLike | bytes | Image.Image | np.ndarray
Box = tuple[float, float, float, float]


def check_pixels(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(
            f"{name} has {width} x {height} pixels, over the limit of {MAX_PIXELS:,}. Shrink it."
        )


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[-1] not in (1, 3, 4) or not array.size:
        raise UserError(
            f"A picture must have the shape [height, width, 3] (or 1 or 4), not {array.shape}."
        )
    check_pixels(array.shape[1], array.shape[0], "The picture")
    if array.dtype != np.uint8:
        is_float = array.dtype.kind in "fb"
        white = 1 if is_float else 65535 if array.dtype.str[1:] == "u2" else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise UserError(f"A picture of {array.dtype} must lie in 0 to {white}. Pass uint8.")
        array = np.rint(array * np.float32(255 / white)).astype(np.uint8)
    if array.shape[-1] == 4:
        return _from_pillow(Image.fromarray(array), "The picture")
    return np.repeat(array, 3, axis=-1) if array.shape[-1] == 1 else array


def _from_pillow(image: Image.Image, name: object) -> np.ndarray:
    check_pixels(*image.size, name)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    if image.mode == "F":
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _from_file(file: PathLike | IO[bytes], name: object) -> np.ndarray:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(file, formats=_FORMATS) as image:
                return _from_pillow(image, name)
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS:,} pixels. Shrink it.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"{name} is not a PNG, JPEG, BMP, TIFF or WebP picture.") from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {name}: {cause}.") from error


def read_image(source: ImageLike) -> np.ndarray:
    """Upright 8-bit RGB from a path, encoded bytes, a Pillow image or an array.

    Transparent parts become black, like an endoscope's border.
    """
    if isinstance(source, Image.Image):
        return _from_pillow(source, "The picture")
    if isinstance(source, bytes):
        return _from_file(io.BytesIO(source), "The picture")
    if isinstance(source, str | os.PathLike):
        note_source(source)
        return _from_file(source, source)
    array = np.asarray(source)
    if array.dtype.kind not in "buif":
        raise UserError(f"Expected a picture or its path, not {type(source).__name__}.")
    return _from_array(array)


def resample(picture: Image.Image, width: int, height: int, box: Box | None = None) -> Image.Image:
    """All of it, or (left, top, right, bottom) in pixels."""
    return picture.resize((width, height), Image.Resampling.BICUBIC, box=box)


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    return np.asarray(resample(Image.fromarray(image), width, height))


def resize_short_side(image: np.ndarray, short_side: int | None) -> np.ndarray:
    """Keeps the proportions, and never enlarges."""
    height, width = image.shape[:2]
    if short_side is None or min(height, width) <= short_side:
        return image
    scale = short_side / min(height, width)
    return resize(image, round(width * scale), round(height * scale))


def resize_square(image: np.ndarray, size: int) -> np.ndarray:
    """How the models see a frame: all of it, squashed."""
    return resize(image, size, size)


def centre_square(image: np.ndarray, size: int) -> np.ndarray:
    """How CLIP sees a frame: scaled to `size` on its short side, with the ends cut off."""
    height, width = (side * size // min(image.shape[:2]) for side in image.shape[:2])
    top, left = (height - size) // 2, (width - size) // 2
    return resize(image, width, height)[top : top + size, left : left + size]


def cut_out(image: np.ndarray, crop: Box | None) -> np.ndarray:
    """The part (left, top, right, bottom), given in fractions of the width and height."""
    if crop is None:
        return image
    height, width = image.shape[:2]
    left, top = min(round(crop[0] * width), width - 1), min(round(crop[1] * height), height - 1)
    right, bottom = max(round(crop[2] * width), left + 1), max(round(crop[3] * height), top + 1)
    return image[top:bottom, left:right]


def encode_jpeg(image: np.ndarray, quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, format="JPEG", quality=quality)
    return buffer.getvalue()


def open_jpeg(data: bytes) -> Image.Image:
    """The fast path for what `encode_jpeg` wrote. Users' files go through `read_image`."""
    picture = Image.open(io.BytesIO(data), formats=("JPEG",))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def decode_jpeg(data: bytes) -> np.ndarray:
    return np.asarray(open_jpeg(data))

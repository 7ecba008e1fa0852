"""What turns frames into vectors, and how its frames are prepared."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from surgical_jax.media.crop import estimate_crop, is_blank
from surgical_jax.media.images import Box
from surgical_jax.nn.prediction import unusual_dtype

if TYPE_CHECKING:  # It imports PyAV, which embedding arrays does not need.
    from surgical_jax.media.video import Recording

Frame = np.ndarray | None
"""uint8 [height, width, 3], or None for one that was lost or shows nothing."""
Clip = Sequence[np.ndarray]
"""Frames in order."""


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a model's training frames were prepared. It is 0 or False where a model has no say.

    Attributes:
        short_side: Pixels that a frame is shrunk to, or None to go straight to `image_size`.
        crop: Whether the black border round the endoscope's picture is cut off.
        fps, max_frames: A clip was stored at this rate, up to this many frames.
        folder_fps: Pictures a second in a folder of numbered frames, if not 1.
        image_size, centre_crop: The model's square, and whether it is cut out and not squashed.
        num_frames, clip_seconds, step_seconds: The usual window, and the time between two.
        benchmark_window: The seconds round each labelled frame that its published scores use.
        text_length: Tokens of a training caption.
    """

    short_side: int | None
    crop: bool = False
    fps: float = 0
    max_frames: int = 0
    folder_fps: float = 0
    image_size: int = 0
    centre_crop: bool = False
    num_frames: int = 0
    clip_seconds: float = 0
    step_seconds: float = 0
    benchmark_window: float = 0
    text_length: int = 0

    def to_dict(self) -> dict[str, Any]:
        """What the model has set. Archives and indexes are known by it, so it must not change."""
        return {k: v for k, v in sorted(vars(self).items()) if v or k in ("short_side", "crop")}


class Encoder(abc.ABC):
    """All that `encode` needs of a model.

    Attributes:
        fingerprint: A hash of the weights, and of anything else that decides its vectors.
        width: The length of a vector.
        dtype: The precision that it computes in.
        vector_type: The precision that its vectors are kept in.
        synthetic: Whether it trained on synthetic data.
    """

    fingerprint: str
    preprocessing: Preprocessing
    width: int
    dtype: str = "float32"
    vector_type: type = np.float32
    synthetic: bool = False

    @abc.abstractmethod
    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        """[clips, width]. It must read `clips` lazily, since they may be a whole operation."""

    def settings(self) -> dict[str, Any]:
        """What a result says of the model that made it."""
        return {"weights": self.fingerprint, "synthetic": self.synthetic, **unusual_dtype(self)}

    def read(
        self, recording: "Recording", times_ms: np.ndarray
    ) -> tuple[Iterator[Frame], Box | None]:
        """A recording's frames as training stored them, and the box that all were cut to."""
        crop = self.preprocessing.crop and estimate_crop(recording.source, recording.folder_fps)
        frames = recording.frames(times_ms, self.preprocessing.short_side, crop=crop or None)
        return frames, crop or None

    def picture(self, frame: np.ndarray) -> Frame:
        """What `embed` is given of such a frame, or None if it shows nothing."""
        return None if is_blank(frame) else frame

"""A split's frames as the model takes them: pixels, or a frozen encoder's stored features."""

import contextlib
import dataclasses
import functools
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from input_pipeline.loader import stack
from input_pipeline.questions.records import Frame, QuestionRecords
from pitvqa_jax.modeling.model import PitVqa, PitVqaConfig
from surgical_jax.errors import UserError
from surgical_jax.media.images import decode_jpeg, resize_square
from surgical_jax.media.sampling import sample_frames
from surgical_jax.storage.files import whole_file
from surgical_jax.training import distributed
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights import trees

_FRAMES_A_DEVICE = 8
_SURVEYED_FRAMES = 64
_STORED = np.dtype(np.float16)


@dataclasses.dataclass(frozen=True)
class Frames:
    """The frames of a split that are in use, as the model's input.

    `chosen` lists their record numbers in order. If the image encoder is frozen, the file
    `features` holds its output for each of them, which is read in place of the pixels. With
    `one_frame`, every clip stands still at its middle frame.
    """

    records: QuestionRecords
    chosen: np.ndarray
    model: PitVqaConfig
    features: Path | None = None
    one_frame: bool = False

    def pixels(self, frame: Frame) -> np.ndarray:
        count, size = self.model.video.frames, self.model.vision.image_size
        stored = frame.clip if frame.clip and count > 1 and not self.one_frame else [frame.image]
        chosen = [stored[index] for index in sample_frames(len(stored), count)]
        decoded = {jpeg: resize_square(decode_jpeg(jpeg), size) for jpeg in set(chosen)}
        return np.reshape([decoded[jpeg] for jpeg in chosen], self.model.picture_shape)

    def picture(self, record: int) -> Batch:
        if self.features is None:
            return {"image": self.pixels(self.records[record])}
        size = math.prod(self.feature_shape)
        offset = int(np.searchsorted(self.chosen, record)) * size * _STORED.itemsize
        block = np.fromfile(self.features, _STORED, size, offset=offset)
        return {"features": block.reshape(self.feature_shape)}

    def sample(self, most: int) -> np.ndarray:
        """The record numbers of up to `most` evenly spaced frames; 0 takes them all."""
        return self.chosen[spread(len(self.chosen), most)]

    @property
    def feature_shape(self) -> tuple[int, int]:
        return self.model.feature_shape

    @contextlib.contextmanager
    def naming(self, record: int) -> Iterator[None]:
        """Adds the frame's name to an error about its text."""
        try:
            yield
        except UserError as error:
            raise UserError(f"Frame {self.records[record].name}: {error}") from error


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices below `count`; 0 takes them all."""
    taken = min(most or count, count)
    return np.arange(taken) * count // taken


@functools.lru_cache(maxsize=2)
def _encoder(model: PitVqa, placement: Placement) -> functools.partial:
    def encode(vision: trees.Params, batch: Batch) -> jnp.ndarray:
        return model.run("encode_images", {"vision": vision}, batch["image"]).astype(_STORED)

    return placement.jit(encode)


def map_frames(
    function: Callable[[Batch], Any], frames: Frames, records: np.ndarray, placement: Placement
) -> Iterator[np.ndarray]:
    """The outputs of a function from `Placement.jit` for these frames, a batch at a time."""

    def read(indices: np.ndarray) -> Batch:
        return stack([frames.picture(record) for record in records[indices]])

    batch_size = _FRAMES_A_DEVICE * placement.batch_shards
    return placement.map_examples(function, read, len(records), batch_size)


def features_in_memory(
    frames: Frames, records: np.ndarray, model: PitVqa, vision: trees.Params, placement: Placement
) -> np.ndarray:
    """The features of some of the frames, read from their file if they have one."""
    if frames.features:
        found = (frames.picture(record)["features"] for record in records)
    else:
        encode = functools.partial(_encoder(model, placement), vision)
        parts = map_frames(encode, frames, records, placement)
        found = (features for part in parts for features in part)
    return np.fromiter(found, np.dtype((_STORED, frames.feature_shape)), len(records))


def standardising_norm(
    frames: Frames, model: PitVqa, vision: trees.Params, placement: Placement
) -> trees.Params:
    """A final norm that gives each feature a mean of 0 and a variance of 1 on these frames.

    ViT's features of surgical frames are faint beside their common offset, and cross-attention
    is slow to learn from them.
    """
    some = frames.sample(_SURVEYED_FRAMES)
    features = features_in_memory(frames, some, model, vision, placement).astype(np.float64)
    features = features[..., : model.config.vision.width]  # Of a clip, each token's mean.
    mean, deviation = features.mean((0, 1)), np.maximum(features.std((0, 1)), 1e-3)
    tower = model.config.video.tower
    norm = placement.to_host(vision.get("image", vision)["norm"])
    return {
        f"{tower}norm/scale": norm["scale"] / deviation,
        f"{tower}norm/bias": (norm["bias"] - mean) / deviation,
    }


def with_features(
    frames: Frames, model: PitVqa, vision: trees.Params, placement: Placement, folder: Path
) -> Frames:
    """Encodes the frames into `folder`, unless these very weights have done so before."""
    weights = trees.fingerprint({"vision": placement.to_host(vision), "frames": frames.chosen})
    records = f"{frames.records.info.fingerprint}-{frames.records.split}"
    path = folder / f"{records}-{weights}-{model.compute.dtype}.f16"
    count = len(frames.chosen)

    def missing() -> bool:
        folder.mkdir(parents=True, exist_ok=True)
        needed = count * math.prod(frames.feature_shape) * _STORED.itemsize
        if not path.exists() and needed > shutil.disk_usage(folder).free:
            raise UserError(
                f"The frozen image encoder's features need {needed / 1e9:.1f} GB in {folder}. "
                "Make room, or pass --config.data.keep_features=False."
            )
        return not path.exists()

    if distributed.on_first_host(missing):
        with contextlib.ExitStack() as opened:
            bar = opened.enter_context(tqdm(total=count, desc="Encoding frames", unit="frame"))
            file = None
            if distributed.is_first_host():
                file = opened.enter_context(opened.enter_context(whole_file(path)).open("wb"))
            encode = functools.partial(_encoder(model, placement), vision)
            for features in map_frames(encode, frames, frames.chosen, placement):
                bar.update(len(features))
                if file:
                    file.write(features.tobytes())
        distributed.on_every_host(True)  # The file is whole before any host reads it.
    if not distributed.on_every_host(path.exists()):
        raise UserError(
            f"Not every host can see {folder}. Give them a shared workdir, or pass "
            "--config.data.keep_features=False."
        )
    return dataclasses.replace(frames, features=path)

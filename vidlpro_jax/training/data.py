"""What a run trains and validates on, captioned clips or labelled windows, and batches of it.

Loader workers import this, so it stays clear of JAX models.
"""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence

import numpy as np

from input_pipeline.clips.examples import TrainingClips
from input_pipeline.clips.records import KIND, ClipRecords
from input_pipeline.phases.windows import LabelledWindows
from input_pipeline.records.splits import splits_given
from input_pipeline.records.store import RecordsInfo, read_info
from surgical_jax.errors import UserError
from surgical_jax.tables.labels import label_as_text
from surgical_jax.weights.tokenizer import Tokenizer
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.prompts import prompts_for
from vidlpro_jax.training.run_config import DataSection

log = logging.getLogger(__name__)
_HELD_OUT = ("validation", "test")


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """`prompts` names what describes the classes, and is "" where their labels do."""

    train: ClipRecords
    held_out: dict[str, ClipRecords]
    operations: list[str]
    prompts: str
    fingerprint: str

    @property
    def from_labels(self) -> bool:
        return isinstance(self.train, LabelledWindows)


def all_stills(records: ClipRecords) -> bool:
    return all(len(clip.frame_times_ms) == 1 for clip in records.without_frames())


def _labelled_operations(path: str, info: RecordsInfo, data: DataSection) -> TrainingData:
    from input_pipeline.datasets.table_datasets import dataset_prompts  # It imports PyAV.

    dataset = info.extra.get("dataset")
    source = data.prompts or (dataset_prompts(dataset) if dataset else "")
    labels = {label for split in info.counts for label in ClipRecords(path, split).labels()}
    # One text a class: the losses would take a class's other prompts for wrong captions.
    prompts = prompts_for(sorted(labels), source or None)
    captions = {label: prompts[label][0] if source else label_as_text(label) for label in prompts}
    splits = ["train"] if splits_given(info) else list(info.counts)
    if not splits_given(info):
        log.warning(
            "These records are not split, so every operation is trained on and none is scored. "
            "To hold some out, prepare them with --validation_share."
        )
    train = LabelledWindows(path, splits, data.window_seconds, captions)
    if len(set(train.labels())) < 2:
        raise UserError(f"The training operations in {path} have one label. It takes two to learn.")
    log.info("Training on %d windows, captioned by %s.", len(train), source or "their labels")
    held_out: dict[str, ClipRecords] = {
        split: LabelledWindows(path, [split], data.window_seconds, captions)
        for split in _HELD_OUT
        if split in info.counts and split not in splits
    }
    operations = sorted({name for split in splits for name in info.operations[split]})
    # A resumed run must have the same captions, and they are not in the records.
    texts = hashlib.sha256(repr(sorted(captions.items())).encode()).hexdigest()[:8]
    return TrainingData(train, held_out, operations, source, f"{info.fingerprint}-{texts}")


def open_training_data(path: str, data: DataSection) -> TrainingData:
    info = read_info(path, KIND)
    if info.extra["content"] != "clips":
        return _labelled_operations(path, info, data)
    train = ClipRecords(path, "train")
    if len(train) < 2:
        raise UserError(f"{path} has one training clip, and the losses compare at least two.")
    held_out = {split: ClipRecords(path, split) for split in _HELD_OUT if split in info.counts}
    return TrainingData(train, held_out, info.operations["train"], data.prompts, info.fingerprint)


def collate(
    examples: Sequence[tuple[np.ndarray, str]], tokenizer: Tokenizer, text_length: int
) -> dict[str, np.ndarray]:
    clips, captions = zip(*examples, strict=True)
    return {"clips": np.stack(clips), **encode_captions(tokenizer, captions, text_length)}


@dataclasses.dataclass(frozen=True)
class StepBatches:
    """Makes one host's rows of the batch of any step."""

    examples: TrainingClips
    tokenizer: Tokenizer
    text_length: int
    batch_size: int
    rows: np.ndarray

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        examples = [self.examples[step * self.batch_size + int(row)] for row in self.rows]
        return collate(examples, self.tokenizer, self.text_length)

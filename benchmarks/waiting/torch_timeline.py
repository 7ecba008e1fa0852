"""A timeline as a PyTorch user would script it: PyAV, transformers' tower, and batches of frames.

The frames' preparation and the recogniser, which are Pillow and NumPy, are the project's own.
"""

import csv
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import torch
import transformers

from surgical_jax.media.decoding.pixels import Converter
from surgical_jax.media.images import resize_square
from vidlpro_jax.phases.backbone import LAST_BLOCKS, regions_of
from vidlpro_jax.phases.bundle import read_phase_bundle
from vidlpro_jax.phases.features import as_stored, without_border
from vidlpro_jax.phases.recogniser import decode, usable_scores

_BATCH = 8


def frame_each_step(video: str, step: float) -> Iterator[np.ndarray]:
    """Decoding uses every core, and only the frames that are wanted become RGB."""
    with av.open(video) as container:
        stream, due, converter = container.streams.video[0], 0.0, Converter()
        stream.thread_type = "AUTO"
        for frame in container.decode(stream):
            if frame.time >= due:
                due += step
                yield converter.picture(frame, 1.0)


@torch.inference_mode()
def summaries(tower: torch.nn.Module, pixels: torch.Tensor, regions: int) -> np.ndarray:
    parts = []
    for hidden in tower(pixels, output_hidden_states=True).hidden_states[1:][-LAST_BLOCKS:]:
        tokens = tower.layernorm(hidden)
        patches = tokens[:, 1:]
        parts += [tokens[:, 0], patches.mean(1), patches.amax(1), patches.amin(1)]
        parts.append(patches.std(1, correction=0))
    if regions:
        parts.append(regions_of(patches, regions, torch).flatten(1))
    return torch.cat(parts, -1).half().numpy()


def main(video: str, model: str, tower_name: str, out: str, step: float) -> None:
    bundle, tower = read_phase_bundle(model), transformers.AutoModel.from_pretrained(tower_name)
    config, features = bundle.backbone.description["tower"], []
    mean, std = (torch.tensor(config[name]) for name in ("pixel_mean", "pixel_std"))
    settings = bundle.backbone.preprocessing
    frames = frame_each_step(video, step)
    stored = (as_stored(frame, settings.short_side, settings.crop) for frame in frames)
    size, regions = config["image_size"], bundle.backbone.description.get("regions", 0)
    pictures = (resize_square(without_border(each), size) for each in stored)
    while batch := list(itertools.islice(pictures, _BATCH)):
        pixels = (torch.from_numpy(np.stack(batch)) / 255 - mean) / std
        features.append(summaries(tower, pixels.movedim(-1, 1), regions))
    recogniser = bundle.recogniser
    scores = usable_scores(recogniser, recogniser.offline.readout, np.concatenate(features), step)
    with Path(out).open("w", encoding="utf-8", newline="") as file:
        phases = decode(recogniser, scores, step, causal=False)[0].phases
        csv.writer(file).writerows([bundle.labels, *phases.tolist()])


if __name__ == "__main__":
    video, model, tower_name, out, step = sys.argv[1:]
    main(video, model, tower_name, out, float(step))

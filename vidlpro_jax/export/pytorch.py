"""The whole of VidLPRO as a PyTorch module."""

import dataclasses
from pathlib import Path

from surgical_jax.export import pytorch
from surgical_jax.weights.bundle import Bundle
from vidlpro_jax.weights.description import as_description

MODULES = {
    "vidlpro": "vidlpro_jax.export.shipped.torch_model",
    "example": "vidlpro_jax.export.shipped.torch_example",
}
_FRAMES_ADVICE = (
    "A clip may have any number of frames. From a file, surgical-jax takes {num_frames}, evenly "
    "spread{cropped}. Its clips last {clip_seconds:g} seconds."
)
_USAGE = """## In PyTorch

vidlpro.py is the whole model. It needs `pip install torch transformers pillow`.

    python example.py 0.jpg 1.jpg 2.jpg 3.jpg --texts "clipping the duct" "cutting the artery"

{frames}

## Fine-tuning

```python
import sys
import torch

sys.path.append("FOLDER")
from vidlpro import VidLPRO

model = VidLPRO.load("FOLDER").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

# Put your own batches here: clips of RGB frames, each with a caption.
clips = model.prepare_clips(torch.randint(256, (2, 4, 270, 480, 3), dtype=torch.uint8))
losses = model(clips, ["the hook dissects", "the clipper closes the duct"])
optimizer.zero_grad()
sum(losses.values()).backward()
optimizer.step()

model.save("tuned", trained_on=["video01", "video02"])
```

Calling the model gives the contrastive and the matching loss. For the paper's third loss, mask some
tokens and use `model.text.fuse` and `model.text.word_logits`. `trained_on` names the operations, so
that surgical-jax can warn when one of them is later used as a test.

`VidLPRO.load` and `vidlpro_jax.load` both read the saved folder. This makes it a bundle:

    vidlpro export --model tuned --out bundle
"""


def with_every_setting(bundle: Bundle) -> Bundle:
    """An older bundle leaves later settings at their defaults, which shipped code does not know."""
    description = as_description(bundle.config)
    settings = {"model": dataclasses.asdict(description.model), "matching": description.matching}
    return dataclasses.replace(bundle, config=bundle.config | settings)


def frames_advice(bundle: Bundle) -> str:
    settings = bundle.config["preprocessing"]
    cropped = ", and cuts off their black border, as you should too" * bool(settings["crop"])
    return _FRAMES_ADVICE.format(**settings, cropped=cropped)


def write_torch(folder: Path, bundle: Bundle, dtype: str) -> None:
    usage = _USAGE.format(frames=frames_advice(bundle))
    pytorch.write_export(folder, with_every_setting(bundle), dtype, MODULES, usage)

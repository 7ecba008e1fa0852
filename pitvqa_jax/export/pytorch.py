"""The whole of PitVQA++ as a PyTorch module."""

import dataclasses
from pathlib import Path

import numpy as np

from pitvqa_jax.export.peft_files import write_peft
from pitvqa_jax.weights.bundle import as_description
from pitvqa_jax.weights.fine_tuned import VISION_KEY
from surgical_jax.export import pytorch
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle

ASKING = {"pitvqa_asking": "pitvqa_jax.export.shipped.asking"}
MODULES = ASKING | {
    "pitvqa": "pitvqa_jax.export.shipped.torch_model",
    "pitvqa_network": "pitvqa_jax.export.shipped.network",
    "example": "pitvqa_jax.export.shipped.torch_example",
}
REPLIES = """    python example.py frame.png "Which phase is this?"

A reply has the `answer`, its `confidence`, the mean and the largest entropy of its tokens, whether
it is `complete`, the learnt question that it was `read_as`, whether it is `referred` to a
clinician, and the `reason`: `unfamiliar_picture`, `unfamiliar_question`, `unchecked_premise` or
`uncertain`. `model.referral` says which checks this model has."""
_USAGE = f"""## In PyTorch

pitvqa.py is the model. Its layers are in pitvqa_network.py, and cropping, prompts, generation and
referral in pitvqa_asking.py. They need `pip install torch transformers pillow "numpy>=2"`.

{REPLIES}

## Asking and fine-tuning

```python
import sys
import torch

sys.path.append("FOLDER")
from pitvqa import PitVQA

model = PitVQA.load("FOLDER")
for reply in model.ask("frame.png", ["Which phase is this?"]):
    print(reply.answer, reply.entropy, reply.referred, reply.reason)

model.train()
optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=1e-5)

# Put your own batches here: frames, each with a question and its answer.
images = model.prepare_images(["frame.png", "frame.png"])
loss = model(images, ["Which phase is this?", "Is there smoke?"], ["It is closure.", "No."])
optimizer.zero_grad()
loss.backward()
optimizer.step()

model.save("tuned", trained_on=["video01", "video02"])
```

What the last run trained requires gradients. `trained_on` names the operations, so that
surgical-jax can warn when one of them is later used as a test. Questions that the loss was trained
on become familiar ones.

Once the weights change, the referral threshold is dropped, with a warning. So is the check for
unfamiliar pictures, if the image encoder changes. `PitVQA.load` and `pitvqa_jax.load` both read the
saved folder. These make it a bundle, and fit both again:

    pitvqa export --model tuned --out bundle
    pitvqa calibrate --model bundle --data RECORDS
"""


def with_every_setting(bundle: Bundle) -> Bundle:
    """An older bundle leaves later settings at their defaults, which shipped code does not know."""
    description = dataclasses.asdict(as_description(bundle.config))
    return dataclasses.replace(bundle, config=bundle.config | description)


def write_torch(folder: Path, bundle: Bundle, dtype: str) -> None:
    bundle, vision = with_every_setting(bundle), trees.flatten(bundle.params["vision"])
    as_loaded = {name: np.asarray(x, dtype).astype(np.float32) for name, x in vision.items()}
    config = bundle.config | {VISION_KEY: trees.fingerprint(as_loaded)}
    usage = _USAGE + write_peft(folder, bundle, dtype)
    pytorch.write_export(folder, dataclasses.replace(bundle, config=config), dtype, MODULES, usage)

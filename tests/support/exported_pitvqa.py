"""Asks a PitVQA++ export in a process of its own, and compares it with the bundle."""

import dataclasses
import json
import re

import jax
import numpy as np
import pytest

from pitvqa_jax.modeling.model import PitVqa, Text, is_adapter
from pitvqa_jax.weights.bundle import Description, Preprocessing, Trained
from surgical_jax.weights import trees
from surgical_jax.weights.tokenizer import byte_tokenizer
from tests.support.standalone import run_alone
from tests.support.tiny_pitvqa import random_params

TOKENIZER = byte_tokenizer(["Question: Which phase is this?\nAnswer: It is closure."])
_USER = """
import dataclasses, json
import numpy as np
from {module} import PitVQA

model, given = PitVQA.load(), np.load({given!r})
replies = model.ask({frames!r}, {questions!r})
print(json.dumps([[dataclasses.asdict(reply) for reply in frame] for frame in replies]))

(features,) = model.run_step("encode_images", given["images"])
logits, *state = model.run_step("prefill", features, given["prompts"])
steps = [logits]
for tokens in np.moveaxis(given["following"], 2, 0):
    logits, *caches = model.run_step("decode", tokens.copy(), *state)
    state[: len(caches)] = caches
    steps.append(logits)
np.save({found!r}, np.stack(steps, 2))
"""


def random_model(config, **described):
    description = Description(config, Preprocessing(16, answer_tokens=4), **described)
    # Larger adapters saturate the attention, which magnifies rounding in the gradients.
    flat = trees.flatten(random_params(config))
    params = trees.nest({name: x / 3 if is_adapter(name) else x for name, x in flat.items()})
    return Trained(description, params, TOKENIZER)


def readme_example(folder):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    return code.replace("FOLDER", str(folder))


def forced_inputs(config, frames=3, lengths=(6, 2, 4, 5)):
    """Pictures, prompts of unequal lengths padded on the left, and three tokens to follow each."""
    draw, size = np.random.default_rng(0).integers, config.vision.image_size
    tokens = draw(config.decoder.vocabulary, size=(frames, len(lengths), 9), dtype=np.int32)
    padding = np.arange(6) < 6 - np.array(lengths)[:, None]
    return {
        "images": draw(256, size=(frames, size, size, 3), dtype=np.uint8),
        "prompts": np.where(padding, np.int32(-1), tokens[..., :6]),
        "following": tokens[..., 6:],
    }


def our_logits(trained, images, prompts, following):
    """From the last token of each prompt on, in one pass: no KV cache, and adapters unmerged."""
    network = PitVqa(trained.description.model)
    tokens = np.concatenate([prompts, following], 2).reshape(-1, 9)
    real = tokens >= 0
    text = Text(tokens * real, (real.cumsum(1) - 1) * real, real * 1, real & (np.arange(9) < 6))

    def logits(params):
        features = network.run("encode_images", params, images)
        return network.run("__call__", params, features, text)[:, 5:]

    return np.asarray(jax.jit(logits)(trained.params)).reshape(*prompts.shape[:2], 4, -1)


def assert_answers_alike(trained, expected, folder, module, frames, scratch, without=()):
    """`expected` are the bundle's replies about `frames`. Returns the largest differences."""
    given, found = str(scratch / "given.npz"), str(scratch / "found.npy")
    np.savez(given, **(inputs := forced_inputs(trained.description.model)))
    questions, frames = [reply.question for reply in expected[0]], list(map(str, frames))
    code = _USER.format(module=module, given=given, found=found, frames=frames, questions=questions)
    replies = json.loads(run_alone(folder, code, without))
    errors = {"entropy": 0.0, "max_entropy": 0.0}
    for theirs, ours in zip(replies, expected, strict=True):
        assert theirs == [pytest.approx(dataclasses.asdict(x), abs=1e-4) for x in ours]
        for name in errors:
            gaps = (abs(a[name] - getattr(b, name)) for a, b in zip(theirs, ours, strict=True))
            errors[name] = max(errors[name], *gaps)
    theirs, ours = (jax.nn.softmax(x) for x in (np.load(found), our_logits(trained, **inputs)))
    errors["probability"] = float(abs(theirs - ours).max())
    assert errors["probability"] < 1e-4
    return errors

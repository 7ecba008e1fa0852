import re
import textwrap

import numpy as np
import pytest
import torch

from pitvqa_jax.export import WRITERS
from tests.support.checkpoints import pixel_values
from tests.support.exported_pitvqa import (
    TOKENIZER,
    forced_inputs,
    our_logits,
    random_model,
    readme_example,
)
from tests.support.tiny_pitvqa import tiny_config


def written(trained, format, tmp_path):
    (folder := tmp_path / format).mkdir()
    WRITERS[format](folder, trained.to_bundle(), "float32")
    return folder


@pytest.mark.integration
@pytest.mark.filterwarnings("error::UserWarning")  # PEFT only warns of missing tensors.
def test_peft_loads_lora_and_gives_our_logits(tmp_path):
    import peft

    trained = random_model(tiny_config(len(TOKENIZER), "lora", "residual"))
    stock, *others = (written(trained, x, tmp_path) for x in ("transformers", "torch", "adapters"))
    lines = re.findall(r"^    (?:base|decoder) = .*\n", (stock / "README.md").read_text(), re.M)
    swap, names = textwrap.dedent("".join(lines)).replace("FOLDER", str(stock)), {"peft": peft}
    exec(readme_example(stock) + swap, names)

    given = forced_inputs(trained.description.model, lengths=[6])
    ids = torch.tensor(np.concatenate([given["prompts"], given["following"]], 2)[:, 0]).long()
    with torch.no_grad():
        found = names["logits"](pixel_values(given["images"]), ids, 6)[:, 5:].numpy()
        with names["decoder"].disable_adapter():
            without = names["logits"](pixel_values(given["images"]), ids, 6)[:, 5:].numpy()
    error = abs(found - our_logits(trained, **given)[:, 0]).max()
    print("largest error", error)
    assert error < 1e-4 and abs(found - without).max() > 0.1
    for folder in others:
        for path in (stock / "peft").iterdir():
            assert (folder / "peft" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("method", "why"), [("molora", "include MoRA"), ("full", "no adapters")])
def test_the_readme_says_why_there_are_no_files(method, why, tmp_path):
    folder = written(random_model(tiny_config(len(TOKENIZER), method)), "adapters", tmp_path)
    assert why in (folder / "README.md").read_text() and not (folder / "peft").exists()

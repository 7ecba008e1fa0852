import typing

import pytest

from pitvqa_jax.training.run_config import PitVqaRunConfig
from surgical_jax.errors import UserError
from surgical_jax.training.config import load_config
from surgical_jax.training.run_config import Section
from surgical_jax.weights.trees import flatten
from tests.support.runs import ROOT
from vidlpro_jax.training.run_config import VidLproRunConfig


def edited(tmp_path, old, new):
    text = (ROOT / "configs/vidlpro.py").read_text()
    assert old in text
    (tmp_path / "mine.py").write_text(text.replace(old, new))
    return f"{tmp_path / 'mine.py'}:paper"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data.frames = 4", "data.frames = true", r"mine.py, line \d+: NameError"),
        ("data.frames = 4", "data.frames = = 1", r"mine.py, line \d+: invalid syntax"),
        ("train.batch_size = ", "train.batchsize = ", "Did you mean train.batch_size"),
        ('name = "vidlpro"', 'name = "other"', "vidlpro or pitvqa"),
    ],
)
def test_a_mistake_in_an_edited_file(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_config(edited(tmp_path, old, new))


@pytest.mark.parametrize("line", ["model.patch_drop = 0.0", "model.dropout = placeholder(float)"])
def test_a_copy_from_before_a_key_was_added_still_serves(line, tmp_path):
    older = edited(tmp_path, line, "")
    assert load_config(older).to_dict() == load_config("vidlpro:paper").to_dict()
    assert load_config(older, {"model.dropout": "0.2"}).model.dropout == 0.2


def test_a_preset_is_not_a_key():
    with pytest.raises(UserError, match="--config=vidlpro:laptop"):
        load_config("vidlpro", {"preset": "laptop"})


def declared_types(protocol):
    for name, kind in typing.get_type_hints(protocol).items():
        if isinstance(kind, type) and Section in kind.__mro__:
            yield from ((f"{name}/{key}", inner) for key, inner in declared_types(kind))
        else:
            yield name, tuple if typing.get_origin(kind) is tuple else kind


@pytest.mark.parametrize("preset", ["paper", "laptop", "demo"])
@pytest.mark.parametrize(
    ("model", "protocol"), [("vidlpro", VidLproRunConfig), ("pitvqa", PitVqaRunConfig)]
)
def test_the_declared_types_are_those_of_the_config(model, protocol, preset):
    values = flatten(load_config(f"{model}:{preset}").to_dict())
    declared = dict(declared_types(protocol))
    assert declared.keys() == values.keys(), "Declare each config key in a run_config.py."
    assert [key for key, value in values.items() if not isinstance(value, declared[key])] == []

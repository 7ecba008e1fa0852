import pytest

from surgical_jax.config import load_config
from surgical_jax.errors import UserError
from tests.support.runs import ROOT


def edited(tmp_path, old, new):
    text = (ROOT / "configs/vidlpro.py").read_text()
    assert old in text
    (tmp_path / "mine.py").write_text(text.replace(old, new))
    return f"{tmp_path / 'mine.py'}:paper"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data.flip = True", "data.flip = true", r"mine.py, line \d+: NameError"),
        ("data.flip = True", "data.flip = = 1", r"mine.py, line \d+: invalid syntax"),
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

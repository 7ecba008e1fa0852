"""A VidLPRO bundle as `vidlpro_jax.load` gives it."""

import json
import shutil

import numpy as np
import pytest

import vidlpro_jax
from surgical_jax.errors import UserError
from tests.support.runs import ROOT

BUNDLE = ROOT / "tests" / "fixtures" / "v1" / "vidlpro-run" / "model"


@pytest.mark.integration
def test_matching_and_embedding_share_one_encoding_of_each_clip(monkeypatch):
    model, methods = vidlpro_jax.load(BUNDLE), []
    clips = np.random.default_rng(0).integers(0, 256, (3, 2, 16, 16, 3), np.uint8)
    expected, run = model.embed_videos(clips), model._run
    monkeypatch.setattr(model, "_run", lambda name, *x: methods.append(name) or run(name, *x))
    monkeypatch.setattr(model, "_embed_clips", None)
    vectors, matches = model.embed_and_match(clips, ["hook"] * 5)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert (methods.count("encode_video"), matches.shape) == (3, (3, 5))


def test_a_description_that_lacks_a_setting_is_refused(tmp_path):
    folder = shutil.copytree(BUNDLE, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["preprocessing"]["fps"]
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="config.json of .* is damaged: it has no fps"):
        vidlpro_jax.load(folder)

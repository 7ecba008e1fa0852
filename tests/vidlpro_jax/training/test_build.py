"""A bundle that was trained with frozen layers can start a run that trains them all."""

import jax
import numpy as np
import pytest

from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import write_bundle
from tests.support import runs
from vidlpro_jax.modeling.model import param_shapes
from vidlpro_jax.training.build import blueprint, make_bundle


def planned(**overrides):
    settings = runs.TINY["vidlpro"] | runs.dotted(overrides)
    config = load_config("vidlpro:demo", {key: str(value) for key, value in settings.items()})
    return blueprint(config, ["the hook dissects"])


def random_params(plan, seed):
    rng = np.random.default_rng(seed)
    shapes = param_shapes(plan.model.config)
    return {name: rng.normal(0, 0.3, x.shape).astype(np.float32) for name, x in shapes.items()}


def embedded(plan, params):
    clips = np.random.default_rng(0).integers(256, size=(2, 2, 16, 16, 3), dtype=np.uint8)
    run = jax.jit(lambda params: plan.model.apply({"params": params}, clips, method="embed_video"))
    return run(trees.nest(params))


def test_a_shallow_bundle_starts_a_preset_that_freezes_more_layers(tmp_path):
    first = planned()
    write_bundle(tmp_path, make_bundle(first, trees.nest(random_params(first, 0))))
    second = planned(train__init_from=tmp_path, model__frozen_vision_layers=9)
    trained = list(filter(second.objective.trains, param_shapes(second.model.config)))
    assert "heads/match/bias" in trained and not any("video/image/layer" in x for x in trained)


@pytest.mark.parametrize("single_frames", [False, True])
def test_unfreezing_starts_from_the_same_embeddings(single_frames, tmp_path):
    first = planned(model__frozen_vision_layers=1)
    params = random_params(first, 0)
    params["video/frame_embedding"] *= not single_frames  # Single frames never train it.
    write_bundle(tmp_path, make_bundle(first, trees.nest(params)))

    second = planned(train__init_from=tmp_path)
    loaded = {name: read() for name, read in second.pretrained().items()}
    new = param_shapes(second.model.config).keys() - loaded.keys() - {"heads/temperature"}
    assert new and all(name.startswith("video/time_0/") for name in new)
    assert all(map(second.objective.trains, [*new, "video/frame_embedding"]))
    started = random_params(second, 1) | loaded
    started["video/time_0/gate"] *= 0  # As it is initialised.
    np.testing.assert_allclose(embedded(second, started), embedded(first, params), atol=1e-6)
    # An embedding that is still zero goes where the paper has it, below the first layer.
    assert second.model.config.frame_embedding_layer == (None if single_frames else 1)

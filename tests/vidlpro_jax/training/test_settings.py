"""Config keys reach the code that they are meant for, and have their effect there."""

import jax
import numpy as np
import pytest

from input_pipeline.clips.records import ClipRecords
from surgical_jax.tables.labels import label_as_text
from surgical_jax.training.config import load_config
from surgical_jax.weights import trees
from tests.support import runs
from vidlpro_jax.modeling.model import param_shapes
from vidlpro_jax.training.build import blueprint
from vidlpro_jax.training.task import PretrainingTask


def config(**changes):
    return load_config("vidlpro:demo", runs.TINY["vidlpro"] | runs.dotted(changes))


def loss_and_terms(**changes):
    plan, rng = blueprint(config(**changes), ["a b c d e f"]), np.random.default_rng(0)
    shapes = param_shapes(plan.model.config)
    params = trees.nest({k: np.float32(rng.uniform(0.1, 0.5, x.shape)) for k, x in shapes.items()})
    batch = {
        "clips": rng.integers(256, size=(2, 1, 16, 16, 3), dtype=np.uint8),
        "tokens": np.array([[2, 5, 6, 7, 3], [2, 8, 9, 10, 3]]),
        "lengths": np.array([5, 5]),
        "example": np.arange(2),
    }
    return jax.jit(plan.objective.loss)(params, batch, jax.random.key(0))


def test_the_loss_is_the_weighted_sum_of_its_terms():
    loss, terms = loss_and_terms(loss__vtc_weight=2.0, loss__vtm_weight=0.5, loss__mlm_weight=3.0)
    assert min(terms.values()) > 0.1
    assert loss == pytest.approx(2 * terms["vtc"] + 0.5 * terms["vtm"] + 3 * terms["mlm"])


def test_a_run_of_the_first_recipe_keeps_its_lighter_matching_loss():
    first, today = (loss_and_terms(recipe_version=version)[1] for version in (1, 2))
    assert first["vtm"] == pytest.approx(today["vtm"] / 2) and first["vtc"] == today["vtc"]


def test_the_new_layer_rate_scale_speeds_up_what_no_backbone_has():
    plan = blueprint(config(optimizer__new_layer_rate_scale=7.0), ["a"])
    moved = runs.first_update(plan.objective)
    faster = {"/".join(name.split("/")[:2]) for name, size in moved.items() if size > 6}
    assert faster == {"video/time_0", "video/time_1", "text/layer_1", "text/word_head"}
    assert moved["text/layer_1/attention/key/kernel"] == 1


def test_the_head_rate_scale_speeds_up_the_heads_alone():
    plan = blueprint(config(optimizer__head_rate_scale=7.0), ["a"])
    moved = runs.first_update(plan.objective)
    faster = {name.rpartition("/")[0] for name, size in moved.items() if size == pytest.approx(7)}
    assert faster == {"heads/video_projection", "heads/text_projection", "heads/match"}
    assert set(np.round(list(moved.values()), 3)) == {1, 7}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return runs.tiny_records("vidlpro", tmp_path_factory.mktemp("clips"))


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_label_as_caption_is_the_share_that_trains_on_its_label(share, records, tmp_path):
    chosen = config(data__path=str(records), data__label_as_caption=share, data__workers=0)
    batches = PretrainingTask(chosen, tmp_path).batches(0, np.arange(8))
    lengths = np.concatenate([next(batches)["lengths"] for _ in range(33)])  # 12 epochs.
    batches.close()
    clips = list(ClipRecords(records, "train").without_frames())
    assert all(label_as_text(clip.label).isalpha() for clip in clips)
    short_captions = np.mean([len(clip.caption.split()) == 1 for clip in clips])
    assert short_captions < 0.4
    one_word = np.mean(lengths <= 4)  # With [CLS], [SEP] and perhaps a full stop.
    expected = share + (1 - share) * short_captions
    assert one_word == pytest.approx(expected, abs=0.08 if 0 < share < 1 else 1e-9)

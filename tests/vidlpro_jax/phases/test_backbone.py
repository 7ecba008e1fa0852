from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from surgical_jax.encoders.encoding import encode
from surgical_jax.encoders.frames import VideoFrames
from surgical_jax.weights.vit import read_vit_config
from tests.support import other_models, towers
from vidlpro_jax.phases.backbone import load_backbone, regions_of, restore_backbone


def test_a_towers_features_equal_those_from_transformers(tmp_path):
    oracle = towers.dinov2(num_hidden_layers=5).eval()
    oracle.save_pretrained(tmp_path)
    config = read_vit_config(tmp_path)
    images = towers.random_images(config)
    with torch.no_grad():
        blocks = oracle(towers.normalised(images, config), output_hidden_states=True).hidden_states
        parts = []
        for tokens in (oracle.layernorm(block).numpy() for block in blocks[-4:]):
            patches = tokens[:, 1:]
            parts += [tokens[:, 0], *(f(patches, 1) for f in (np.mean, np.max, np.min, np.std))]
    backbone = load_backbone(tmp_path)
    np.testing.assert_allclose(backbone.embed(images[:, None]), np.hstack(parts), atol=1e-4)


@pytest.mark.integration
@pytest.mark.parametrize("kind", [*towers.MAKERS, "siglip", "surgclip", "vidlpro"])
def test_any_backbone_serves_in_batches_and_live(kind, tmp_path, tiny_run):
    source = tmp_path / "model"
    if kind in towers.MAKERS:
        towers.MAKERS[kind]().save_pretrained(source)
    elif kind == "vidlpro":
        source = tiny_run("vidlpro")[1]
    else:
        source.mkdir()
        getattr(other_models, kind)(source)
        source = source / "model.pth" if kind == "surgclip" else source
    backbone = load_backbone(source)
    assert bool(backbone.provenance.operations) == (kind == "vidlpro")
    first, second = np.random.default_rng(0).integers(256, size=(2, 40, 60, 3), dtype=np.uint8)
    frames = [None, first, 0 * first, second, None]
    source = VideoFrames(tmp_path)
    source.recording = mock.Mock(frames=lambda times: frames, gaps=[], **{"info.duration_ms": 5})
    found = encode(backbone, source, np.arange(5), cache=False).vectors.values
    assert found.shape == (5, backbone.width) and not np.array_equal(found[1], found[3])
    assert np.isnan(found).any(axis=1).tolist() == [True, False, True, False, True]
    restored = restore_backbone(backbone.description, backbone.params, backbone.provenance)
    np.testing.assert_array_equal([restored.live(frame) for frame in frames], found)


def test_a_small_group_of_patches_gets_a_region_of_its_own():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 32))
    groups = np.repeat(np.arange(4), [200, 50, 4, 2])
    patches = (centres[groups] + 0.05 * rng.normal(size=(256, 32)))[None].astype(np.float32)
    found = np.asarray(regions_of(patches, 4))[0]
    oracle = KMeans(4, init=centres, n_init=1).fit(patches[0]).cluster_centers_
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(oracle, axis=0), atol=1e-3)
    np.testing.assert_allclose(regions_of(torch.tensor(patches), 4, torch)[0], found, atol=1e-5)
    np.testing.assert_allclose(regions_of(np.ones((1, 9, 3), np.float32), 4), 1, atol=1e-5)

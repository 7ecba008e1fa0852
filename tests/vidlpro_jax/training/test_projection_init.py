import numpy as np
import scipy.linalg

import vidlpro_jax
from input_pipeline.clips.records import ClipRecords
from tests.support import runs
from vidlpro_jax.training.projection_init import canonical_maps


def test_the_maps_solve_ridge_canonical_correlation():
    draw = np.random.default_rng(0).standard_normal
    rows = (draw((500, 4)) @ draw((4, 11)) + draw((500, 11))) * np.arange(1, 12) + 30
    maps = canonical_maps(np.array_split(rows, 7), 6, 3)
    outputs = [
        side @ layer["kernel"] + layer["bias"]
        for side, layer in zip(np.split(rows, [6], 1), maps, strict=True)
    ]

    correlations = np.corrcoef(rows.T)
    within = scipy.linalg.block_diag(correlations[:6, :6], correlations[6:, 6:])
    values, vectors = scipy.linalg.eigh(correlations - within, within + 0.3 * np.eye(11))
    weights = values[:-4:-1] ** 2
    best = vectors[:, :-4:-1] * weights * np.sqrt(2 * 3) / np.linalg.norm(weights)
    standard = (rows - rows.mean(0)) / rows.std(0)
    expected = (standard[:, :6] @ best[:6]) @ (standard[:, 6:] @ best[6:]).T
    np.testing.assert_allclose(outputs[0] @ outputs[1].T, expected, atol=1e-6)


def test_the_fit_alone_brings_clips_near_their_captions(tiny_run, tmp_path):
    records, _ = tiny_run("vidlpro")
    settings = {"model__fit_projections": 200, "model__dropout": 0, "optimizer__learning_rate": 0}
    assert runs.train_here("vidlpro", runs.flags("vidlpro", records, tmp_path, **settings)) == 0
    model, clips = vidlpro_jax.load(tmp_path), list(ClipRecords(records, "train"))
    video = model.embed_videos([clip.frames for clip in clips])
    similarity = video @ model.embed_texts([clip.caption for clip in clips]).T
    assert np.diag(similarity).mean() > similarity.mean() + 0.2

import contextlib
import shutil

import jax
import jax.numpy as jnp
import pytest

from surgical_jax.training.storage.checkpoints import FolderCheckpoints


@pytest.mark.parametrize("saved_without_index", [False, True])
def test_a_checkpoint_restores_under_a_name_that_looks_like_a_pattern(
    tmp_path, saved_without_index
):
    folder, tree = tmp_path / "study [2024] *?" / "checkpoints", {"weights": jnp.arange(5.0)}
    with contextlib.closing(FolderCheckpoints(folder, keep=1)) as checkpoints:
        checkpoints.save(3, tree)
    index = folder / "3" / "state" / "manifest.ocdbt"
    assert index.exists()
    if saved_without_index:
        index.unlink()
        shutil.rmtree(index.with_name("d"))
    abstract = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), tree
    )
    with contextlib.closing(FolderCheckpoints(folder, keep=1)) as checkpoints:
        restored = checkpoints.restore(abstract)
    assert (restored.step, restored.tree["weights"].tolist()) == (3, [0, 1, 2, 3, 4])

import pytest

import vidlpro_jax
from tests.support import towers
from tests.support.colour_model import write_colour_video
from tests.support.labelled_operations import in_order, write_labelled_operations
from vidlpro_jax.phases.fitting.fit import fit


@pytest.fixture(scope="session")
def colour_videos(tmp_path_factory):
    """A folder with a.mp4, b.mp4 and c.mp4."""
    folder = tmp_path_factory.mktemp("recordings")
    write_colour_video(folder / "a.mp4", ("red", 20), ("green", 20))
    write_colour_video(folder / "b.mp4", ("blue", 12), (None, 3), ("red", 15))
    write_colour_video(folder / "c.mp4", ("green", 10), ("blue", 10))
    return folder


@pytest.fixture(scope="session")
def tower(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tower")
    towers.dinov2().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def operations(tmp_path_factory, tower):
    """A folder with a.mp4 and b.mp4, each red, green and then blue, and the `model` of them."""
    folder = tmp_path_factory.mktemp("operations")
    lengths = {"a": in_order(20, 30, 15), "b": in_order(30, 20, 20)}
    fit(write_labelled_operations(folder, lengths), folder / "model", tower, cache=False)
    return folder


@pytest.fixture(scope="session")
def phase_model(operations):
    return vidlpro_jax.load(operations / "model")

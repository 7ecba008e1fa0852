"""The plain script must make the same timeline as the command that it is timed against."""

import numpy as np
import pytest

import vidlpro_jax
from benchmarks import dtypes
from benchmarks.waiting import torch_timeline
from benchmarks.waiting.__main__ import main
from tests.support import towers
from tests.support.archives import write_archive
from tests.support.labelled_operations import in_order, write_labelled_operations
from vidlpro_jax.phases.fitting.fit import fit

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    towers.dinov2().save_pretrained(folder / "tower")
    operations = {"a": in_order(20, 30, 15), "b": in_order(30, 20, 20)}
    records = write_labelled_operations(folder / "labelled", operations)
    fit(records, folder / "fitted", folder / "tower", cache=False)
    video = write_archive(folder / "videos", 1) / "case1.mp4"
    return str(video), str(folder / "fitted"), str(folder / "tower")


def test_the_script_gives_our_probabilities(inputs, tmp_path):
    torch_timeline.main(*inputs, tmp_path / "phases.csv", 1.0)
    expected = vidlpro_jax.load(inputs[1]).phases(inputs[0], step=1, cache=False).probabilities
    found = np.loadtxt(tmp_path / "phases.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert expected.std(0).min() > 0.01


def test_every_row_is_timed_and_every_precision_compared(inputs, capsys):
    video, model, tower = inputs
    main(["timeline", model, video, "--tower", tower, "--rounds=1"])
    rows = [line[:20].strip() for line in capsys.readouterr().out.splitlines()]
    assert rows == ["float32", "every 1 s", "pytorch, 1 s"]  # It has instruments.
    dtypes.main(["phases", model, video])
    assert capsys.readouterr().out.count("of 18 the same") == 6

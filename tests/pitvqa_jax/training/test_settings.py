import pytest

from pitvqa_jax.training.build import blueprint
from surgical_jax.config import load_config
from tests.support import runs


def test_the_adapter_rate_scale_speeds_up_the_adapters_and_the_bridge_alone():
    changes = runs.TINY["pitvqa"] | {"optimizer.adapter_rate_scale": 5.0}
    moved = runs.first_update(blueprint(load_config("pitvqa:demo", changes))[0])
    assert {name.partition("/")[0] for name in moved} == {"vision", "grounded", "bridge", "decoder"}
    for name, size in moved.items():
        assert size == pytest.approx(5 if name.startswith(("decoder/", "bridge/")) else 1), name

import pytest

from pitvqa_jax.training.build import objective_and_batch, starting_point
from surgical_jax.training.config import load_config
from surgical_jax.training.storage import run_record
from surgical_jax.training.storage.run_record import earlier_settings, with_settings
from surgical_jax.training.storage.workdir import Workdir
from tests.support import checkpoints, runs, towers


def test_the_adapter_rate_scale_speeds_up_the_adapters_and_the_bridge_alone():
    changes = runs.TINY["pitvqa"] | {"optimizer.adapter_rate_scale": 5.0}
    moved = runs.first_update(objective_and_batch(load_config("pitvqa:demo", changes))[0])
    assert {name.partition("/")[0] for name in moved} == {"vision", "grounded", "bridge", "decoder"}
    for name, size in moved.items():
        assert size == pytest.approx(5 if name.startswith(("decoder/", "bridge/")) else 1), name


@pytest.mark.parametrize(
    ("make", "asked", "mean"),
    [(checkpoints.vit, True, 0.485), (checkpoints.vit, False, 0.5), (towers.siglip, True, 0.5)],
)
def test_imagenets_pixels_are_for_a_plain_vit(make, asked, mean, tmp_path):
    make().save_pretrained(tmp_path)
    changes = {"model.vision_init": str(tmp_path), "model.imagenet_pixels": asked}
    config = load_config("pitvqa:demo", runs.TINY["pitvqa"] | changes)
    assert starting_point(config).model.vision.pixel_mean[0] == mean


def test_new_paper_runs_follow_the_authors_and_earlier_ones_go_on_as_they_began(tmp_path):
    config = load_config("pitvqa:paper")
    assert (config.model.imagenet_pixels, config.optimizer.schedule) == (True, "plateau")
    earlier = load_config("pitvqa:paper", {"recipe_version": 1, "optimizer.schedule": "constant"})
    stored = earlier.to_dict()
    del stored["model"]["imagenet_pixels"]
    run_record.claim(Workdir(tmp_path), stored, "records", 100)
    (tmp_path / "checkpoints" / "50").mkdir(parents=True)
    config = with_settings(config, earlier_settings(Workdir(tmp_path), config.to_dict()))
    assert (config.model.imagenet_pixels, config.optimizer.schedule) == (False, "constant")

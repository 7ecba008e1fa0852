import pytest

from surgical_jax.errors import UserError
from surgical_jax.training.config import load_config
from surgical_jax.training.storage import run_record
from surgical_jax.training.storage.run_record import earlier_settings, with_settings
from surgical_jax.training.storage.workdir import Workdir

# Where the first release's laptop preset differed from today's.
RELEASED = {
    "data.row_tokens": 96,
    "model.vision_init": "google/vit-base-patch16-224-in21k",
    "optimizer.warmup_epochs": 0.06,
    "train.steps": 640,
    "train.batch_size": 4,
}


def began(folder, config):
    run_record.claim(Workdir(folder), config, "records", 640)
    (folder / "checkpoints" / "320").mkdir(parents=True, exist_ok=True)
    return Workdir(folder)


def resumed(workdir, spec="pitvqa:laptop", **flags):
    config = load_config(spec, flags)
    config = with_settings(config, earlier_settings(workdir, config.to_dict()))
    run_record.check_recipe(workdir, config.to_dict())
    return config


@pytest.fixture
def released(tmp_path):
    config = load_config("pitvqa:laptop", RELEASED).to_dict()
    del config["recipe_version"], config["probe"], config["model"]["grounded_layers"]
    return began(tmp_path, config)


def test_a_run_of_the_released_preset_keeps_its_settings_every_time(released):
    for _ in range(2):
        config = resumed(released, **{"train.log_every": 3})
        assert {key: config[key] for key in RELEASED} == RELEASED
        assert (config.probe.steps, config.model.grounded_layers) == (0, None)
        assert (config.train.log_every, config.adapters.lora_ranks[:2]) == (3, (32, 32))
        began(released.local, config.to_dict())


def test_flags_still_count(released):
    assert resumed(released, **{"train.steps": 900}).train.steps == 900
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        resumed(released, seed=1)
    with pytest.raises(UserError, match="a different run"):
        resumed(released, "pitvqa:paper")


def test_a_run_of_todays_preset_needs_its_flags_again(tmp_path):
    workdir = began(tmp_path, load_config("pitvqa:laptop", {"seed": 1}).to_dict())
    with pytest.raises(UserError, match="seed was 1 and is now 0"):
        resumed(workdir)

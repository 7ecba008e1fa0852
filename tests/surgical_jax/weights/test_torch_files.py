"""Files that PyTorch writes, read without it. PyTorch's own tensors are the oracle."""

import argparse
import collections
import datetime
import json
import os
import pathlib
import random
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.weights.sources import open_tensors

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool]


@pytest.fixture(params=["zip", "older"], scope="module")
def save(request, tmp_path_factory):
    def saved(state, name="weights.pth", **options):
        torch.save(
            state, folder / name, _use_new_zipfile_serialization=request.param == "zip", **options
        )
        return folder / name

    folder = tmp_path_factory.mktemp(request.param)
    return saved


def assert_same(stored, expected):
    assert stored.keys() == expected.keys()
    for name, tensor in expected.items():
        array = stored[name].read()
        assert array.shape == stored[name].shape == tuple(tensor.shape)
        assert f"torch.{array.dtype}" == str(tensor.dtype)
        assert array.flags.c_contiguous
        np.testing.assert_array_equal(array.astype(np.float64), tensor.detach().double().numpy())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(data=st.data(), dtype=st.sampled_from(DTYPES))
def test_any_view_of_a_shared_storage(save, data, dtype):
    whole = (torch.arange(120) % 61).reshape(4, 5, 6).to(dtype)
    cuts = [slice(data.draw(st.integers(0, 4)), None, data.draw(st.integers(1, 3))) for _ in "xyz"]
    view = whole[tuple(cuts)].permute(data.draw(st.permutations(range(3))))
    state = {"view": view, "whole": whole, "one": whole[1, 2, 3], "wide": whole[0, 1].expand(3, 6)}
    assert_same(open_tensors(save(state)), state)


def test_a_state_dict_with_parameters_and_tied_weights(save):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    model[0].weight.note = "an attribute changes how a parameter is pickled"
    state = model.state_dict(keep_vars=True)
    state["tied"] = model[0].weight
    state["1.running_var"].note = "and a plain tensor"
    assert_same(open_tensors(save(state)), state)


class Settings:
    built = 0

    def __setstate__(self, state):
        Settings.built += 1


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_training_checkpoint_gives_its_weights_and_builds_nothing_else(save, protocol):
    weight = torch.nn.Parameter(torch.randn(2, 3))
    custom = Settings()
    custom.rate = 0.1
    checkpoint = {
        "model": collections.OrderedDict(weight=weight),
        "teacher": {"backbone": {"weight": 2 * weight.detach()}},
        "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 3)}}, "param_groups": [{"lr": 1.0}]},
        "args": argparse.Namespace(out=pathlib.Path("runs"), device=torch.device("cpu"), on={1}),
        "scheduler": {"milestones": collections.Counter([3]), "seen": collections.deque([1])},
        "best": np.float64(0.9),
        "history": collections.defaultdict(list, loss=[np.arange(3)]),
        "random": (random.getstate(), np.random.get_state()),
        "saved": datetime.datetime(2024, 1, 1),
        "custom": custom,
    }
    stored = open_tensors(save(checkpoint, pickle_protocol=protocol))
    assert_same(stored, {"model.weight": weight, "teacher.backbone.weight": 2 * weight})
    assert Settings.built == 0


def test_code_is_refused_wherever_it_is_in_the_file(save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state = {"weight": torch.ones(1), "args": argparse.Namespace(hook=[MakesAFolder()])}
    with pytest.raises(UserError, match=r"\(posix.mkdir\), and loading it could run code"):
        open_tensors(save(state))
    assert not (tmp_path / "ran").exists()


def test_shards_by_their_folder_or_their_index(save):
    state = {"a": torch.randn(2), "b": torch.randn(3).half()}
    shards = {name: save({name: x}, f"pytorch_model-{name}.bin") for name, x in state.items()}
    index = shards["a"].with_name("pytorch_model.bin.index.json")
    index.write_text(json.dumps({"weight_map": {n: path.name for n, path in shards.items()}}))
    assert_same(open_tensors(index.parent), state)
    assert_same(open_tensors(index), state)


def test_a_single_safetensors_file(tmp_path):
    state = {"a": torch.randn(2, 3)}
    safetensors.torch.save_file(state, tmp_path / "tower.safetensors")
    assert_same(open_tensors(tmp_path / "tower.safetensors"), state)


def test_only_the_tensor_asked_for_is_read(save):
    path = save({str(i): row for i, row in enumerate(torch.zeros(16, 2**16))})
    tracemalloc.start()
    try:
        row = open_tensors(path)["7"].read()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * row.nbytes


def test_a_file_cut_anywhere_is_refused_on_opening(save):
    path = save({"a": torch.randn(40), "b": torch.randn(40)})
    for size in range(path.stat().st_size - 1, -1, -7):
        os.truncate(path, size)
        with pytest.raises(UserError, match="cut short"):
            open_tensors(path)


def test_a_tensor_may_not_reach_past_its_storage(save):
    class TooLong:
        def __reduce__(self):
            build, (storage, *_) = torch.zeros(4).__reduce_ex__(2)
            return build, (storage, 2, (3,), (1,), False, {})

    with pytest.raises(UserError, match="long reaches past its storage"):
        open_tensors(save({"long": TooLong(), "next": torch.ones(9)}))


def test_files_that_are_not_weights_say_what_they_are(save):
    with pytest.raises(UserError, match="state_dict"):
        open_tensors(save(torch.nn.Linear(2, 2)))
    endless = {}
    endless["again"] = endless
    with pytest.raises(UserError, match="100 levels"):
        open_tensors(path := save(endless))
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(UserError, match="git lfs pull"):
        open_tensors(path)
    path.write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match="does not start like a PyTorch file"):
        open_tensors(path)

import collections
import contextlib
import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from input_pipeline.clips.examples import Augmentation, BalancedOrder, augment
from input_pipeline.loader import epoch_order, prefetched
from surgical_jax.media.sampling import sample_frames


def test_each_epoch_holds_every_example_once_in_a_new_order():
    order = epoch_order(50, seed=3)
    first, second = ([order[start + i] for i in range(50)] for start in (0, 50))
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_batches_start_at_any_step():
    with contextlib.closing(prefetched(lambda step: {"step": step}, 7, 0)) as batches:
        assert [batch["step"] for batch in itertools.islice(batches, 3)] == [7, 8, 9]


def test_balancing_draws_labels_equally_and_their_clips_in_turn():
    order = BalancedOrder(["a", "b", "a", "a"], seed=0)
    assert collections.Counter(order[i] for i in range(12)) == {1: 6, 0: 2, 2: 2, 3: 2}


def test_the_middles_of_a_45_second_clip():
    assert list(sample_frames(45, 4)) == [5, 16, 28, 39]
    assert list(sample_frames(45, 45)) == list(range(45))


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_sampled_frames_are_in_order_and_one_from_each_part(available, wanted, seed):
    chosen = sample_frames(available, wanted, np.random.default_rng(seed))
    assert np.all(
        np.abs(chosen + 0.5 - (np.arange(wanted) + 0.5) * available / wanted)
        <= available / wanted / 2 + 0.5
    )
    assert np.all(np.diff(chosen) >= (available >= wanted))
    assert 0 <= chosen[0] <= chosen[-1] < available


@given(st.integers(0, 999), st.floats(0.01, 1))
def test_augmentation_is_shared_by_a_clips_frames(seed, area):
    frame = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(31, 47, 3), dtype=np.uint8)
    )
    clip, other = (
        augment([frame] * 3, 16, Augmentation(area, True, 0.3), np.random.default_rng(seed + n))
        for n in (0, 1)
    )
    assert (clip.shape, clip.dtype) == ((3, 16, 16, 3), np.uint8)
    assert (clip == clip[0]).all()
    assert (clip != other).any()

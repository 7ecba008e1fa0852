import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from input_pipeline.prepare.clips import prepare_clips
from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.records.splits import assign_splits, draw_splits
from tests.support.runs import write_manifest

NAMES = st.lists(st.text("ab01 _", max_size=4), min_size=2, unique=True)


def held_out(splits):
    return {name for name, split in splits.items() if split == "validation"}


@given(st.lists(st.text(max_size=4), min_size=2, unique=True), st.floats(0.01, 0.99))
def test_drawn_splits_hold_both_sides_and_ignore_order(operations, share):
    splits = draw_splits(operations, share)
    assert splits == draw_splits(operations[::-1] * 2, share)
    assert set(splits.values()) == {"train", "validation"}


@given(st.integers(2, 200), st.integers(1, 19), st.sampled_from(["video{:02}", "case {} left"]))
def test_consecutive_operations_are_held_out_in_the_share_that_was_asked(count, twentieths, name):
    splits = draw_splits([name.format(n + 1) for n in range(count)], twentieths / 20)
    assert abs(len(held_out(splits)) - twentieths / 20 * count) < 1


@pytest.mark.parametrize("names", [[f"{n}0" for n in range(2000)], [f"{n}-1" for n in range(2000)]])
def test_other_names_are_held_out_in_about_that_share(names):
    assert len(held_out(draw_splits(names))) == pytest.approx(400, abs=60)


def test_adding_operations_never_holds_out_one_that_trained():
    rng = np.random.default_rng(0)
    for trial in range(300):
        names = [f"{rng.integers(1e9):x}" if trial % 2 else f"{trial}_{n + 1}" for n in range(30)]
        count = rng.integers(5, 29)
        before, after = draw_splits(names[:count]), draw_splits(names)
        assert held_out(after) & before.keys() <= held_out(before)
        if not trial % 2:
            assert before.items() <= after.items()


@given(NAMES, NAMES, st.floats(0.01, 0.99))
def test_earlier_splits_are_kept(first, added, share):
    earlier = draw_splits(first, share, seed=1)
    assert earlier.items() <= draw_splits(first + added, share, earlier=earlier).items()


def test_a_single_operation_cannot_be_split(caplog):
    assert draw_splits(["only"]) == {"only": "train"}
    assert "cannot be split" in caplog.text


def test_a_row_without_a_split_follows_its_operation():
    stated = [("a", "test"), ("a", ""), ("b", "")]
    assert assign_splits(stated) == {"a": "test", "b": "train"}


@pytest.mark.parametrize("prepare", [prepare_clips, prepare_questions])
def test_records_of_the_first_release_keep_their_splits_when_they_grow(prepare, tmp_path):
    def manifest(count, validation=None):
        rows = []
        for n in range(1, count + 1):
            if not (picture := tmp_path / f"{n}.png").exists():
                Image.new("RGB", (8, 8), (n, 0, 0)).save(picture)
            clip = {"video": picture.name, "caption": "A hook."}
            asked = {"image": picture.name, "question": "What?", "answer": "A hook."}
            split = {"split": "validation" if f"op{n}" == validation else "train"}
            row = clip if prepare is prepare_clips else asked
            rows.append(row | {"operation": f"op{n}"} | (split if validation else {}))
        return write_manifest(tmp_path / "rows.jsonl", rows)

    # That release drew other operations than this one does, and did not store the share.
    old = min(n for n, s in draw_splits(f"op{n}" for n in range(1, 6)).items() if s == "train")
    out = tmp_path / "records"
    first = prepare(manifest(5, old), out)
    stored = json.loads((out / "records.json").read_text())
    stored["extra"].pop("validation_share", None)
    (out / "records.json").write_text(json.dumps(stored))
    assert prepare(manifest(5), out).fingerprint == first.fingerprint
    grown = prepare(manifest(10), out, overwrite=True).operations
    assert old in grown["validation"] and set(first.operations["train"]) < set(grown["train"])
    if prepare is prepare_clips:
        redrawn = prepare(manifest(10), out, overwrite=True, validation_share=0.5)
        assert len(redrawn.operations["validation"]) == 5

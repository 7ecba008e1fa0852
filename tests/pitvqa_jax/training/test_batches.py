import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.questions.records import QuestionRecords
from pitvqa_jax.evaluation.text_metrics import normalise
from pitvqa_jax.frames import Frames
from pitvqa_jax.modeling.text import encode_answer, encode_prompt, training_texts
from pitvqa_jax.training import batches
from pitvqa_jax.training.batches import BatchMaker, plan_rows
from pitvqa_jax.training.packing import Rows, choose_buckets, pack, split_frame
from surgical_jax.weights.tokenizer import byte_tokenizer
from tests.support.tiny_pitvqa import tiny_config

tokens = st.lists(st.integers(1, 99), min_size=1, max_size=9)


def unpack(row):
    """Each pair of a row, with its total weight."""
    for segment in range(1, row["count"] + 1):
        prompt = row["tokens"][(row["segments"] == segment) & row["in_question"]]
        mine = (row["segments"][row["picks"]] == segment) & (row["weights"] > 0)
        yield tuple(prompt), tuple(row["targets"][mine]), row["weights"][mine].sum()


@given(st.lists(st.tuples(tokens, tokens), min_size=1, max_size=8), st.integers(1, 60))
def test_a_frames_rows_give_back_its_pairs(pairs, row_tokens):
    found = []
    for first, count, length, answered in split_frame(pairs, row_tokens):
        assert length <= row_tokens or count == 1
        row = pack(pairs[first : first + count], length, answered, 1.0)
        assert row["segments"].all() and row["weights"].all()
        found += [(list(prompt), list(answer)) for prompt, answer, _ in unpack(row)]
    assert found == pairs


@given(st.lists(st.integers(2, 300), min_size=1, max_size=50), st.integers(1, 64))
def test_a_few_buckets_hold_every_row(lengths, batch_size):
    lengths = np.array(lengths)
    buckets = choose_buckets(Rows(lengths, lengths, lengths, lengths, lengths // 2), batch_size)
    assert len(buckets) <= 3 and buckets == sorted(buckets)
    for length in lengths:
        assert next(answers for size, answers in buckets if size >= length) >= length // 2


@pytest.fixture(scope="module")
def planned(questions):
    records = QuestionRecords(questions, "train")
    tokenizer = byte_tokenizer(training_texts(records.all_pairs()))
    frames = Frames(records, np.arange(len(records)), tiny_config())
    return frames, tokenizer, plan_rows(frames, tokenizer, 100)[0]


def test_an_epoch_weighs_every_pair_equally(planned):
    frames, tokenizer, rows = planned
    make, epochs = BatchMaker(*planned, 3, 0, np.arange(3)), 3
    weights, shapes = collections.Counter(), set()
    for batch in map(make, range(len(rows))):
        shapes.add(batch["tokens"].shape)
        for index in range(3):
            row = {name: x[index] for name, x in batch.items()}
            for prompt, answer, weight in unpack(row):
                weights[row["image"].tobytes(), prompt, answer] += weight
    expected = [
        (
            frames.picture(record)["image"].tobytes(),
            encode_prompt(tokenizer, pair.question),
            encode_answer(tokenizer, pair.answer),
        )
        for record in frames.chosen
        for pair in frames.records.pairs(record)
    ]
    assert len(set(rows.counts)) > 1 and len(rows) < len(expected) / 2 and len(shapes) <= 3
    assert sorted(weights) == sorted(expected)
    steps_an_epoch = len(rows) / epochs
    np.testing.assert_allclose(
        list(weights.values()), epochs * steps_an_epoch / len(expected), 1e-5
    )


def test_each_host_makes_its_rows_of_the_same_global_batch(planned):
    whole, second = (BatchMaker(*planned, 2, 7, np.array(local)) for local in ([0, 1], [1]))
    for step in range(40):
        for name, rows in second(step).items():
            np.testing.assert_array_equal(rows, whole(step)[name][1:])


def test_a_large_plan_is_kept_for_its_own_settings(planned, tmp_path, monkeypatch):
    frames, tokenizer, rows = planned
    made = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(batches, "FEWEST_FRAMES", 1)
    monkeypatch.setattr(batches, "plan_rows", lambda *x: made.append(x) or plan_rows(*x))
    first, again = (batches.kept_rows(frames, tokenizer, 100) for _ in range(2))
    assert len(made) == 1 and first[1] == again[1]
    np.testing.assert_equal(vars(again[0]), vars(rows))

    (kept,) = tmp_path.glob("surgical-jax/rows/*/*")
    kept.write_bytes(kept.read_bytes()[:200])
    np.testing.assert_equal(vars(batches.kept_rows(frames, tokenizer, 100)[0]), vars(rows))
    assert len(batches.kept_rows(frames, tokenizer, 30)[0]) > len(rows)
    assert batches.kept_rows(frames, byte_tokenizer([]), 100)[1] > first[1]


def test_factors_scale_the_weights_of_their_pairs_alone(planned):
    frames, tokenizer, rows = planned
    pair, everything = frames.records.pairs(0)[0], np.arange(len(rows))
    factors = {(normalise(pair.question), normalise(pair.answer)): 0.25}
    plain, scaled = (BatchMaker(*planned, len(rows), 0, everything, x)(0) for x in ({}, factors))
    chosen = encode_prompt(tokenizer, pair.question), encode_answer(tokenizer, pair.answer)
    ratios = collections.defaultdict(set)
    for row in everything:
        both = (unpack({name: x[row] for name, x in batch.items()}) for batch in (plain, scaled))
        for before, after in zip(*both, strict=True):
            ratios[before[:2] == chosen].add(round(float(after[2] / before[2]), 3))
    assert ratios == {True: {0.25}, False: {1}}

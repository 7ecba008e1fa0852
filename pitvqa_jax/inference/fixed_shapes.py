"""Any number of questions about any frames, through a few programs of fixed shapes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pitvqa_jax.modeling.drafted import CHOICES, Choices, check_draft, empty_caches
from pitvqa_jax.modeling.generate import NO_TOKEN, Denial, generate
from pitvqa_jax.modeling.model import Caches, PitVqa
from pitvqa_jax.modeling.text import MAX_PROMPT_TOKENS, pad_prompts
from surgical_jax.nn.attention import KeysValues
from surgical_jax.nn.compilation import tuned_jit
from surgical_jax.nn.prediction import packs, ready_to_predict
from surgical_jax.nn.tracing import run_traced_once, storable
from surgical_jax.weights.trees import Params

FRAMES_A_BATCH = 32
_PICTURES = 8
_SLOTS = 8
_PROMPT_LENGTHS = (16, 24, MAX_PROMPT_TOKENS)
Prompt = Sequence[int]
Guess = Callable[[Sequence[int]], Sequence[int]]  # From an answer so far to what may follow.
Slot = tuple[np.ndarray, float, float, float]  # The fields of `Generated`, for one answer.
storable(Choices, Caches, KeysValues)


def ready_to_answer(
    model: PitVqa, params: Params, dtype: str = "float32", once: bool = False
) -> Params:
    """On the device, with matrices in the type that they are multiplied in.

    Each generated token reads every weight, so halving their size halves its time. On a CPU that
    type is `dtype`, and elsewhere the model's own. Packing in float32 does not pay `once`.
    """
    if not packs() or model.compute.dtype != "float32":
        # Tables stay in float32, since they begin the residual stream and give the logits.
        def placed(path: Any, x: Any) -> Any:
            narrow = path[-1].key == "kernel"
            return jax.device_put(x.astype(model.compute.dtype, copy=False) if narrow else x)

        return jax.tree.map_with_path(placed, params)
    # In int8, the image encoder would change more answers than all the other parts together.
    wide = {"vision": params["vision"]} if dtype == "int8" else {}
    narrow = {part: values for part, values in params.items() if part not in wide}
    few_tokens = () if once else ("grounded", "decoder")
    ready = ready_to_predict(narrow, dtype, few_tokens) | jax.device_put(wide)
    # GPT-2's logits are small differences of large sums. Rounding these would change answers.
    ready["decoder"]["packed_words"] = {"rows": ready["decoder"]["words"]}
    return ready


def encode(model: PitVqa, params: Params, pixels: Sequence[np.ndarray]) -> np.ndarray:
    """The image encoder's features of each picture."""
    size, parts = (_PICTURES if len(pixels) > 1 else 1), []
    for start in range(0, len(pixels), size):
        group = [pixels[min(start + row, len(pixels) - 1)] for row in range(size)]
        parts.append(run_traced_once(PitVqa.run, (model, "encode_images"), params, np.stack(group)))
    return np.concatenate(parts)[: len(pixels)]


def _padded_length(tokens: int) -> int:
    return next(length for length in _PROMPT_LENGTHS if length >= tokens)


def _batch_shape(counts: Sequence[int]) -> tuple[int, int]:
    """Rows, and slots for questions beside each row's picture, given each frame's questions."""
    if len(counts) == 1:
        return 1, _SLOTS if counts[0] > 1 else 1
    # A row's cross-attention keys and values cost about half as much as a question.
    slots = min((1, 2, 4, _SLOTS), key=lambda s: sum(-(-n // s) for n in counts) * (s + 0.5))
    return FRAMES_A_BATCH // slots, slots


def answer_frames(
    model: PitVqa,
    params: Params,
    features: np.ndarray,
    prompts: Sequence[Sequence[Prompt]],
    steps: int,
    end_token: int,
    denial: Denial = (),
) -> Iterator[Slot]:
    """For each prompt of each frame in turn: its tokens, their entropies and their probability."""
    size, slots = _batch_shape([len(asked) for asked in prompts])
    generate_answers = tuned_jit(generate, (0, 4, 5, 6))
    rows = [
        (frame, asked[start : start + slots])
        for frame, asked in enumerate(prompts)
        for start in range(0, len(asked), slots)
    ]
    for start in range(0, len(rows), size):
        frames, groups = zip(*(rows[start : start + size] + [(0, [])] * size)[:size], strict=True)
        longest = max(len(prompt) for group in groups for prompt in group)
        length = _padded_length(longest)
        padded = np.stack([pad_prompts(group, slots, length) for group in groups])
        generated = jax.device_get(
            generate_answers(
                model, params, features[list(frames)], padded, steps, end_token, denial
            )
        )
        for row, group in enumerate(groups):
            yield from zip(*(x[row, : len(group)] for x in generated), strict=True)


def answer_by_drafts(
    model: PitVqa,
    params: Params,
    features: np.ndarray,
    asked: Iterable[tuple[Prompt, Guess]],
    steps: int,
    end_token: int,
    denial: Denial = (),
) -> Iterator[Slot]:
    """What `answer_frames` gives for one frame, in fewer passes wherever a guess is right."""
    pictures = run_traced_once(PitVqa.run, (model, "cross_attention_kv"), params, features)
    check = functools.partial(run_traced_once, check_draft, (model, denial))
    for prompt, guess in asked:
        room = _padded_length(len(prompt))
        caches, start, unread = empty_caches(model, room + steps + CHOICES), 0, list(prompt)
        said, entropies, probability = list[int](), list[float](), 1.0
        while len(said) < steps and end_token not in said:
            draft = list(guess(said)[: CHOICES - 1])
            tokens = np.zeros(CHOICES if start else room + CHOICES, np.int32)
            tokens[: len(unread) + len(draft)] = unread + draft
            choices, caches = check(params, pictures, caches, tokens, start, len(prompt))
            for token, entropy, chance, guessed in zip(
                *jax.device_get(choices), [*draft, None], strict=False
            ):
                said.append(int(token))
                entropies.append(entropy)
                probability *= float(chance)
                if token != guessed or token == end_token or len(said) == steps:
                    break
            start, unread = len(prompt) + len(said) - 1, said[-1:]
        padded = np.pad(said, (0, steps - len(said)), constant_values=NO_TOKEN)
        yield padded, float(np.mean(entropies)), max(entropies), probability

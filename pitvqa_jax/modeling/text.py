"""Questions and answers as tokens: `Question: ...\\nAnswer:`, the answer, then the end token."""

import functools
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pitvqa_jax.modeling.generate import NO_TOKEN, Denial
from surgical_jax.errors import UserError
from surgical_jax.meanings import MAYBE_NOT_IN_VIEW, NOT_IN_VIEW
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer

# Both include the template's tokens. The papers' datasets stay under 30.
MAX_PROMPT_TOKENS = 128
MAX_ANSWER_TOKENS = 128
_MAX_CHARACTERS = 10_000
_SURVEYED_PAIRS = 100_000


def prompt_text(question: str) -> str:
    return f"Question: {' '.join(question.split())}\nAnswer:"


def answer_text(answer: str) -> str:
    return f" {' '.join(answer.split())}"


def training_texts(pairs: Iterable[Sequence[str]]) -> Iterator[str]:
    """What a new tokenizer learns its words from."""
    for question, answer, *_ in itertools.islice(pairs, _SURVEYED_PAIRS):
        yield prompt_text(question) + answer_text(answer)


@functools.lru_cache(maxsize=50_000)  # Templated datasets repeat a few hundred sentences.
def encode_prompt(tokenizer: Tokenizer, question: str) -> tuple[int, ...]:
    if not question.strip():
        raise UserError('A question is empty. Ask something, such as "Which phase is this?".')
    return _encode(tokenizer, prompt_text(question), MAX_PROMPT_TOKENS, "question", question)


@functools.lru_cache(maxsize=50_000)
def encode_answer(tokenizer: Tokenizer, answer: str) -> tuple[int, ...]:
    tokens = _encode(tokenizer, answer_text(answer), MAX_ANSWER_TOKENS - 1, "answer", answer)
    return *tokens, tokenizer.token_id(END_OF_TEXT)


def find_denial(tokenizer: Tokenizer, answers: Iterable[str]) -> Denial:
    """From the training answers. Where both of ours are among them, the certain one counts."""
    others = set(answers)
    ours = [answer for answer in (NOT_IN_VIEW, MAYBE_NOT_IN_VIEW) if answer in others]
    if not ours:
        return ()
    tokens = encode_answer(tokenizer, ours[0])
    rivals = [encode_answer(tokenizer, answer) for answer in others.difference(ours)]
    for step, token in enumerate(tokens):
        if not (rivals := [rival for rival in rivals if rival[step] == token]):
            return step, token
    return ()


def _encode(tokenizer: Tokenizer, text: str, limit: int, kind: str, shown: str) -> tuple[int, ...]:
    shown = ascii(textwrap.shorten(shown[:200], 60, placeholder="...").strip(".") or shown[:40])
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"The {kind} {shown} is not valid UTF-8 text.") from error
    tokens = tokenizer.encode(text[:_MAX_CHARACTERS])
    if len(tokens) > limit or len(text) > _MAX_CHARACTERS:
        raise UserError(f"The {kind} {shown} is too long: the limit is {limit} tokens. Shorten it.")
    return tuple(tokens)


def decode_answer(tokenizer: Tokenizer, tokens: np.ndarray) -> tuple[str, bool]:
    """A generated answer's text, and whether it reached the end token."""
    tokens = tokens[tokens != NO_TOKEN]
    complete = tokenizer.token_id(END_OF_TEXT) in tokens
    return tokenizer.decode(tokens.tolist()).strip(), complete


def pad_prompts(prompts: Sequence[Sequence[int]], slots: int, length: int) -> np.ndarray:
    """One frame's prompts as `generate` takes them. Slots left over stay empty."""
    padded = np.full((slots, length), NO_TOKEN, np.int32)
    for row, prompt in zip(padded, prompts, strict=False):
        row[length - len(prompt) :] = prompt
    return padded

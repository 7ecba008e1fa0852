"""Guesses how an answer goes on, from the training answers. A wrong guess costs only time."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from pitvqa_jax.modeling.text import answer_text
from pitvqa_jax.weights.bundle import KEPT_ANSWERS
from surgical_jax.meanings import question_key
from surgical_jax.weights.tokenizer import END_OF_TEXT, Tokenizer

Tokens = tuple[int, ...]
_START = -1


def _contexts(said: Sequence[int]) -> Iterator[Tokens]:
    """From the most telling to the least: the whole answer so far, then its last tokens."""
    yield from ((_START, *said), tuple(said[-2:]), tuple(said[-1:]))


class Drafts:
    """`usual` gives each training question its commonest answer. `answers` come commonest first.

    A bundle from before `answers` were kept has the usual ones to guess from.
    """

    def __init__(
        self, tokenizer: Tokenizer, usual: Mapping[str, str], answers: Sequence[str]
    ) -> None:
        self._tokenizer = tokenizer
        self._usual = {question_key(question): answer for question, answer in usual.items()}
        self._answers = answers or list(dict.fromkeys(usual.values()))[:KEPT_ANSWERS]

    def has_guess(self, question: str) -> bool:
        return question_key(question) in self._usual

    def _tokens(self, answer: str) -> Tokens:
        return *self._tokenizer.encode(answer_text(answer)), self._tokenizer.token_id(END_OF_TEXT)

    @functools.cached_property
    def _endings(self) -> dict[Tokens, Tokens]:
        endings: dict[Tokens, Tokens] = {}
        for tokens in map(self._tokens, self._answers):
            for length in range(len(tokens)):
                for context in _contexts(tokens[:length]):
                    endings.setdefault(context, tokens[length:])
        return endings

    def guess(self, question: str, said: Sequence[int]) -> Tokens:
        """What may follow `said`, the answer so far to a question that `has_guess`."""
        usual = self._tokens(self._usual[question_key(question)])
        if usual[: len(said)] == tuple(said):
            return usual[len(said) :]
        return next(filter(None, map(self._endings.get, _contexts(said))), ())

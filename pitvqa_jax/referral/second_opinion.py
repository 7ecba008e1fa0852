"""The probe that started a run, kept to say how likely each generated answer is.

GPT-2 learns to repeat what the probe saw, on frames where the probe was right. So it is sure even
of close calls, and the probe's own probabilities rank its answers far better than its own do.
"""

import base64
import dataclasses
import functools
import io
import zipfile

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.meanings import words_of


def _spelt(text: str) -> str:
    return "".join(words_of(text))


def _shares(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class SecondOpinion:
    """Each question has its `answers`. `arrays` is an .npz file as base64, for config.json."""

    questions: tuple[str, ...] = ()
    answers: tuple[list[str], ...] = ()
    arrays: str = ""

    @classmethod
    def of(
        cls, questions: list[str], answers: list[list[str]], arrays: dict[str, np.ndarray]
    ) -> "SecondOpinion":
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, array in arrays.items():  # Unlike np.savez, with no date that would vary.
                np.save(content := io.BytesIO(), array)
                archive.writestr(zipfile.ZipInfo(name), content.getvalue(), zipfile.ZIP_DEFLATED)
        return cls(tuple(questions), tuple(answers), base64.b64encode(file.getvalue()).decode())

    @functools.cached_property
    def _loaded(self) -> dict[str, np.ndarray]:
        try:
            return dict(np.load(io.BytesIO(base64.b64decode(self.arrays))))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError("The model's config.json is damaged. Copy it again.") from error

    @functools.cached_property
    def _numbers(self) -> dict[tuple[str, str], tuple[int, int]]:
        return {
            (_spelt(question), _spelt(answer)): (q, a)
            for q, question in enumerate(self.questions)
            for a, answer in enumerate(self.answers[q])
        }

    def probability(self, features: np.ndarray, question: str, answer: str) -> float | None:
        """As `training.probe` scores it, given [tokens, width]. None if it was no choice there."""
        if not (numbers := self._numbers.get((_spelt(question), _spelt(answer)))):
            return None
        (q, a), probe, features = numbers, self._loaded, features.astype(np.float32)
        attention = _shares(np.vstack([probe["queries"][q], probe["shared_queries"]]) @ features.T)
        evidence = np.tensordot(attention @ features, probe["readouts"])
        inside = probe["region_tokens"][probe["regions"][q]] @ attention[0]
        scores = probe["priors"][q] + probe["answer_words"][q] @ evidence + np.log(inside + 1e-6)
        return float(_shares(scores[: len(self.answers[q])])[a])

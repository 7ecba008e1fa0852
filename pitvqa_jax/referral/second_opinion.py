"""The probe that started a run, kept to check each generated answer and say how likely it is.

GPT-2 learns to repeat what the probe saw, on frames where the probe was right. So it is sure even
of close calls, and the probe's own probabilities rank its answers far better than its own do. It
also repeats some wrongly, which the probe may put right.
"""

import base64
import dataclasses
import functools
import io
import zipfile

import numpy as np

from pitvqa_jax.referral.confidence import Trial, kind_of
from surgical_jax.errors import UserError
from surgical_jax.meanings import MAYBE_NOT_IN_VIEW, NOT_IN_VIEW, question_key

_AGREES = 0.99  # The probability that it must give a generated denial, for that to stand.


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class SecondOpinion:
    """Each question has its `answers`. `arrays` is an .npz file as base64, for config.json.

    If it `overrules`, its own choice replaces a generated answer that is among its choices.
    """

    questions: tuple[str, ...] = ()
    answers: tuple[list[str], ...] = ()
    arrays: str = ""
    overrules: bool = False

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
            (question_key(question), question_key(answer)): (q, a)
            for q, question in enumerate(self.questions)
            for a, answer in enumerate(self.answers[q])
        }

    def trials(self) -> list[Trial]:
        """Its answers about training operations that were left out of its fit, if any were."""
        if not self.arrays or "tried" not in self._loaded:
            return []
        kinds = [kind_of(self.questions[q], "") for q in self._loaded["tried"]]
        return list(zip(self._loaded["sure"], kinds, self._loaded["right"], strict=True))

    def review(self, features: np.ndarray, question: str, answer: str) -> tuple[str, float] | None:
        """The answer to give and its probability, or None if the probe had no such choice.

        `features` are [tokens, width], and are scored as in `training.probe`.
        """
        if not (numbers := self._numbers.get((question_key(question), question_key(answer)))):
            return None
        (q, a), probe, features = numbers, self._loaded, features.astype(np.float32)
        attention = softmax(np.vstack([probe["queries"][q], probe["shared_queries"]]) @ features.T)
        evidence = np.tensordot(attention @ features, probe["readouts"])
        inside = probe["region_tokens"][probe["regions"][q]] @ attention[0]
        scores = probe["priors"][q] + probe["answer_words"][q] @ evidence + np.log(inside + 1e-6)
        answers = self.answers[q]
        chances = softmax(scores[: len(answers)])
        denials = np.isin(answers, (NOT_IN_VIEW, MAYBE_NOT_IN_VIEW))
        if self.overrules and not (denials[a] and chances[a] >= _AGREES):
            a = int(np.where(denials, -1, chances).argmax())
            answer = answers[a]
        return answer, float(chances[a])

"""Why an answer goes to a clinician."""

import dataclasses
from typing import Literal

from pitvqa_jax.referral.pictures import PictureCheck
from pitvqa_jax.referral.questions import QuestionCheck

Reason = Literal["unfamiliar_picture", "unfamiliar_question", "uncertain"]
# Where several apply, the first is given.
EXPLANATIONS: dict[Reason, str] = {
    "unfamiliar_picture": "The model learnt from no picture like this.",
    "unfamiliar_question": "The model has not learnt this question.",
    "uncertain": "The model is unsure.",
}


@dataclasses.dataclass(frozen=True)
class Familiar:
    """What a model knows. Entropy cannot tell: a model is often sure of what it never saw."""

    pictures: PictureCheck = dataclasses.field(default_factory=PictureCheck)
    questions: QuestionCheck = dataclasses.field(default_factory=QuestionCheck)

    def objection(self, unfamiliar_picture: bool, question: str) -> Reason | None:
        if unfamiliar_picture:
            return "unfamiliar_picture"
        if self.questions.is_unfamiliar(question):
            return "unfamiliar_question"
        return "uncertain" if self.questions.is_guessed(question) else None

    def describe(self) -> str:
        fitted = {"pictures": self.pictures.limit is not None, "questions": self.questions.learnt}
        checked = " and ".join(name for name in fitted if fitted[name])
        unchecked = " and ".join(name for name in fitted if not fitted[name])
        sentences = [f"Unfamiliar {checked} are referred."] * bool(checked)
        sentences += [
            f"Unfamiliar {unchecked} go unnoticed until `pitvqa calibrate` fits a check."
        ] * bool(unchecked)
        if guessed := self.questions.guessed:
            sentences.append(
                f"{len(guessed)} of its questions, such as {guessed[0]!r}, could not be learnt "
                "from the picture and are always referred."
            )
        return " ".join(sentences)

"""Descriptions of classes. Each CSV file in this folder is a built-in set, named by its stem."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import FirstSpelling, find_label, label_as_text
from surgical_jax.tables.reader import read_table

MAX_PROMPTS = 10_000
MAX_CLASSES = 200

Prompts = dict[str, list[str]]
PromptSource = PathLike | Mapping[str, str | Sequence[str]] | Sequence[str]


def built_in_prompts() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}


def _pairs(source: PromptSource) -> Iterable[tuple[str, str]]:
    if isinstance(source, Mapping):
        for label, texts in source.items():
            for text in [texts] if isinstance(texts, str) else list(texts) or [""]:
                yield label, text
    elif isinstance(source, Sequence) and not isinstance(source, str):
        yield from ((label, label_as_text(label)) for label in source)
    else:
        built_in = built_in_prompts()
        path = built_in.get(str(source).lower(), Path(source))
        if not path.exists():
            raise UserError(
                f"{source} is neither a file nor built-in prompts ({', '.join(built_in)}). "
                "A prompts file has the columns label and prompt."
            )
        spelling = FirstSpelling()
        for row in read_table(path, ("label", "prompt")):
            yield from ((spelling(row.text("label")), text) for text in row.texts("prompt"))


def load_prompts(source: PromptSource) -> Prompts:
    """Each label's prompts, from a built-in name, a file, a mapping or a list of bare labels."""
    prompts: Prompts = {}
    for count, (label, text) in enumerate(_pairs(source), 1):
        if not text.strip():
            raise UserError(f"The prompt for {label!r} is empty. Describe that class in words.")
        prompts.setdefault(label, []).append(text)
        if count > MAX_PROMPTS or len(prompts) > MAX_CLASSES:
            raise UserError(f"The limit is {MAX_CLASSES} classes and {MAX_PROMPTS:,} prompts.")
    if not prompts:
        raise UserError("There are no prompts. Give each class a row with its label and prompt.")
    return prompts


def prompts_for(labels: Iterable[str], source: PromptSource | None = None) -> Prompts:
    """Prompts under the data's own spelling of its labels. With no source, a label is its own.

    A class that has prompts and is absent from the data stays a candidate.
    """
    labels = [label for label in dict.fromkeys(labels) if label]
    prompts, spelling = load_prompts(source or labels), dict[str, str]()
    for label in labels:
        match = find_label(label, prompts)
        if match is None:
            raise UserError(
                f"The data has the label {label!r}, and the prompts have only "
                f"{', '.join(prompts)}. Add a row for it to the prompts file."
            )
        if spelling.setdefault(match, label) != label:
            raise UserError(
                f"The data spells one label both {spelling[match]!r} and {label!r}. Correct the "
                "labels, or give each its own prompt."
            )
    return {spelling.get(label, label): texts for label, texts in prompts.items()}


def class_vectors(embed_texts: Callable[[list[str]], np.ndarray], prompts: Prompts) -> np.ndarray:
    """[classes, width]: the mean of each class's prompt embeddings, of length 1."""
    vectors = np.asarray(embed_texts([text for texts in prompts.values() for text in texts]))
    ends = np.cumsum([len(texts) for texts in prompts.values()])
    means = np.stack([group.mean(axis=0) for group in np.split(vectors, ends[:-1])])
    return means / np.linalg.norm(means, axis=-1, keepdims=True)


class PromptClassifier:
    """Zero-shot classification: a softmax over the similarity to each class's prompts."""

    def __init__(
        self,
        embed_texts: Callable[[list[str]], np.ndarray],
        prompts: Prompts,
        temperature: float = 1.0,
    ) -> None:
        self.labels = list(prompts)
        self._classes, self._temperature = class_vectors(embed_texts, prompts), temperature

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """[clips, labels], for clip embeddings of [clips, width]. They are not calibrated."""
        logits = vectors @ self._classes.T / self._temperature
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def nearest(self, vectors: np.ndarray) -> list[str]:
        return [self.labels[index] for index in (vectors @ self._classes.T).argmax(axis=1)]

"""Scores of generated answers, and the blind lookup that they must be read against.

Each answer becomes a vector of counts and scores. Their sums, kept by question type and operation,
give every metric and its interval in one pass and flat memory.
"""

import collections
import functools
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.meanings import ABSENT
from surgical_jax.reports.confidence_intervals import score_intervals

logger = logging.getLogger(__name__)

Phrase = tuple[str, ...]
_BETWEEN_ITEMS = re.compile(r"[,;&]|\b(?:and|or)\b", re.IGNORECASE)


def _words(text: str) -> Phrase:
    return tuple(re.findall(r"\w+", unicodedata.normalize("NFC", text.casefold())))


@functools.lru_cache(maxsize=1 << 16)
def _facts(key: str) -> frozenset[Phrase]:
    """A key such as "grasper and hook" is two facts."""
    return frozenset(filter(None, map(_words, _BETWEEN_ITEMS.split(key))))


def _phrases(texts: Iterable[str], lengths: Iterable[int]) -> set[Phrase]:
    return {
        words[start : start + length]
        for words in map(_words, texts)
        for length in lengths
        for start in range(len(words) - length + 1)
    }


class RivalFacts:
    """Finds answers that state their key fact only by listing its rivals too.

    "The grasper, hook and scissors" holds the key "hook". A rival is another key of the same
    question type, so the rivals are known only once every answer has been read.
    """

    def __init__(self) -> None:
        self._facts: dict[str, set[Phrase]] = collections.defaultdict(set)
        self._answers: collections.Counter[tuple[str, str, str, Phrase]] = collections.Counter()

    def add_keys(self, category: str, keys: Iterable[str]) -> None:
        self._facts[category].update(*map(_facts, keys))

    def add_answer(self, category: str, operation: str, prediction: str, right: Phrase) -> None:
        """`right` has the references and keys. A fact that one of them states is no rival."""
        self._answers[category, operation, prediction, right] += 1

    def hedged(self) -> Iterator[tuple[str, str, int]]:
        """The type, operation and count of the answers that state a rival."""
        lengths = {category: set(map(len, facts)) for category, facts in self._facts.items()}
        for (category, operation, prediction, right), count in self._answers.items():
            added = _phrases([prediction], lengths[category]) - _phrases(right, lengths[category])
            if not added.isdisjoint(self._facts[category]):
                yield category, operation, count


METRICS = (
    *("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_1", "rouge_l", "meteor"),
    *("exact_match", "key_accuracy", "strict_key_accuracy"),
)
MAX_TYPES = 500

# Where each statistic stands in an answer's vector.
_COUNT, _EXACT, _KEYED, _KEY_STATED, _ROUGE_1, _ROUGE_L, _METEOR = range(7)
_LENGTH, _REFERENCE_LENGTH, _MATCHED_NGRAMS, _NGRAMS = 7, 8, slice(9, 13), slice(13, 17)
_KEY_ALONE, _WIDTH = 17, 18
# Templated answers repeat, so each distinct case is scored once.
_REMEMBERED = 1 << 16


class Answered(NamedTuple):
    """Any one of the references is right. `key` is the fact to state, or several alternatives."""

    references: str | Sequence[str]
    prediction: str
    type: str = ""
    key: str | Sequence[str] = ""
    operation: str = ""


def normalise(text: str) -> str:
    """Without regard to case, spacing and a final full stop."""
    text = " ".join(unicodedata.normalize("NFC", text.casefold()).split())
    return re.sub(r" ?([^\w ]) ?", r"\1", text).removesuffix(".")


def is_exact(references: str | Sequence[str], prediction: str) -> bool:
    return normalise(prediction) in map(normalise, _several(references))


def states_key(key: str | Sequence[str], prediction: str) -> bool:
    """Whether the prediction has the key as whole words: "one" is not found in "none" or "bone"."""
    patterns = (re.escape(fact) for fact in map(normalise, _several(key)) if fact)
    text = normalise(prediction)
    return any(re.search(rf"(?<!\w){pattern}(?!\w)", text) for pattern in patterns)


def rouge_l(references: str | Sequence[str], prediction: str) -> float:
    return _rouge(_several(references), prediction)[1]


def answer_scores(rows: Iterable[Sequence[Any]], *, meteor: bool = True) -> dict[str, Any]:
    """Scores answers against their references.

    Args:
        rows: Each is (references, prediction), and optionally a type, a key and an operation, as in
            `Answered`.
        meteor: Whether to score METEOR, which loads WordNet.

    Returns:
        METRICS and `count`, and the same under `by_type`. `intervals` holds 95% intervals over
        operations, where there are at least five. A metric that cannot be given is None, and
        `notes` then says why. The type "absent" counts only under `by_type`, unless it is alone.
    """
    meteor_of, notes = _meteor_scorer() if meteor else (None, [])
    measure = functools.lru_cache(_REMEMBERED)(functools.partial(_measure, meteor_of))
    sums: dict[str, dict[str, np.ndarray]] = collections.defaultdict(_sums_by_operation)
    rivals = RivalFacts()
    for references, prediction, category, key, operation in itertools.starmap(Answered, rows):
        references, key = _several(references), _several(key)
        sums[category][operation] += (vector := measure(references, prediction, key))
        rivals.add_keys(category, key)
        if vector[_KEY_STATED] and not vector[_EXACT]:
            rivals.add_answer(category, operation, prediction, (*references, *key))
        if len(sums) > MAX_TYPES:
            raise UserError(
                f"There are over {MAX_TYPES} question types, the limit. A type is a category, "
                "such as phase or instrument."
            )
    if not sums:
        raise UserError("There are no answers to score.")
    for category, operation, count in rivals.hedged():
        sums[category][operation][_KEY_ALONE] -= count
    overall = _sums_by_operation()
    for category in [category for category in sums if category != ABSENT] or [ABSENT]:
        for operation, total in sums[category].items():
            overall[operation] += total
    return {
        **_report(overall),
        "by_type": {category: _report(sums[category]) for category in sorted(sums) if category},
        "notes": notes,
    }


def blind_table(pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    """Each question's commonest answer, from (question, answer, ...) training pairs.

    The entry "" is the commonest answer of all, for questions never seen in training. Pairs
    about absent things are left out: how many there are is a choice, which must not weaken this.
    """
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    spellings: dict[str, str] = {}
    seen = collections.Counter((pair[0], pair[1]) for pair in pairs if ABSENT not in pair[2:3])
    for (question, answer), count in sorted(seen.items(), key=lambda item: (-item[1], item[0])):
        spelling = spellings.setdefault(normalise(answer), answer)
        for entry in {normalise(question), ""}:
            counts[entry][spelling] += count
    return {question: counts[question].most_common(1)[0][0] for question in sorted(counts)}


def blind_answer(table: Mapping[str, str], question: str) -> str:
    return table.get(normalise(question), table.get("", ""))


def _several(texts: str | Sequence[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _sums_by_operation() -> dict[str, np.ndarray]:
    return collections.defaultdict(lambda: np.zeros(_WIDTH))


@functools.lru_cache(_REMEMBERED)
def _rouge(references: tuple[str, ...], prediction: str) -> tuple[float, float]:
    from rouge_score import rouge_scorer, tokenizers

    scorer = rouge_scorer.RougeScorer(["rouge1", "rougeL"], tokenizer=tokenizers.DefaultTokenizer())
    scores = scorer.score_multi(references, prediction)
    return float(scores["rouge1"].fmeasure), float(scores["rougeL"].fmeasure)


def _meteor_scorer() -> tuple[Callable[..., float] | None, list[str]]:
    from nltk.stem.porter import PorterStemmer
    from nltk.translate.meteor_score import meteor_score

    from pitvqa_jax.evaluation.wordnet import REMEDY, find_wordnet

    wordnet = find_wordnet()
    if wordnet is None:
        _warn_once(REMEDY)
        return None, [REMEDY]
    stemmer = PorterStemmer()
    stemmer.stem = functools.lru_cache(_REMEMBERED)(stemmer.stem)
    return functools.partial(meteor_score, stemmer=stemmer, wordnet=wordnet), []


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _measure(
    meteor_of: Callable[..., float] | None,
    references: tuple[str, ...],
    prediction: str,
    keys: tuple[str, ...],
) -> np.ndarray:
    from nltk.translate.bleu_score import closest_ref_length, modified_precision

    words, reference_words = prediction.split(), [reference.split() for reference in references]
    precisions = [modified_precision(reference_words, words, n) for n in range(1, 5)]
    vector = np.zeros(_WIDTH)
    vector[_COUNT], vector[_EXACT] = 1, is_exact(references, prediction)
    vector[_KEYED], vector[_KEY_STATED] = any(keys), states_key(keys, prediction)
    vector[_KEY_ALONE] = vector[_KEY_STATED]  # Until every rival fact is known.
    vector[_ROUGE_1], vector[_ROUGE_L] = _rouge(references, prediction)
    vector[_METEOR] = meteor_of(reference_words, words) if meteor_of else np.nan
    vector[_LENGTH] = len(words)
    vector[_REFERENCE_LENGTH] = closest_ref_length(reference_words, len(words))
    vector[_MATCHED_NGRAMS] = [precision.numerator for precision in precisions]
    vector[_NGRAMS] = [precision.denominator for precision in precisions]
    return vector


def _metrics(sums: np.ndarray) -> dict[str, float | None]:
    with np.errstate(divide="ignore", invalid="ignore"):
        brevity = np.exp(np.fmin(0, 1 - sums[_REFERENCE_LENGTH] / sums[_LENGTH]))
        precisions = np.cumprod(sums[_MATCHED_NGRAMS] / sums[_NGRAMS])
        bleu = brevity * precisions ** (1 / np.arange(1, 5))
        means = sums[[_ROUGE_1, _ROUGE_L, _METEOR, _EXACT]] / sums[_COUNT]
        values = np.hstack([bleu, means, sums[[_KEY_STATED, _KEY_ALONE]] / sums[_KEYED]]).tolist()
    return {name: None if math.isnan(v) else v for name, v in zip(METRICS, values, strict=True)}


def _report(by_operation: Mapping[str, np.ndarray]) -> dict[str, Any]:
    sums = np.stack([by_operation[operation] for operation in sorted(by_operation)])
    return {
        **_metrics(sums.sum(0)),
        "count": int(sums[:, _COUNT].sum()),
        "intervals": score_intervals(lambda draws: _metrics(draws @ sums), len(sums)),
    }

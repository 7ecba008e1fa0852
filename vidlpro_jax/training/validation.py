"""Scores a run's weights on held-out clips: losses, retrieval, classes, matching and controls."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.stats

from input_pipeline.clips.examples import middle_frames
from input_pipeline.clips.records import ClipRecords
from surgical_jax.errors import UserError
from surgical_jax.tables.labels import find_label
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.trees import Params
from vidlpro_jax.evaluation.phase_metrics import phase_scores
from vidlpro_jax.evaluation.retrieval_metrics import retrieval_recalls
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.modeling.losses import Term
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.modeling.objective import Pretraining, forward
from vidlpro_jax.prompts import PromptClassifier, prompts_for
from vidlpro_jax.training.build import Blueprint
from vidlpro_jax.training.data import collate
from vidlpro_jax.weights.description import Matching

log = logging.getLogger(__name__)
_SAMPLES = 12
# A matching head has learnt if it is right this often, and a coin would seldom do as well.
_LEAST_MATCHING_ACCURACY, _MOST_CHANCE_OF_A_COIN = 0.65, 0.01


@dataclasses.dataclass(frozen=True)
class Sample:
    index: int
    nearest_caption: str
    predicted_label: str


@dataclasses.dataclass(frozen=True)
class Scored:
    results: dict[str, Any]
    samples: list[Sample]


def _mean(term: Term) -> float:
    return float(term.sums.sum() / max(float(term.counts.sum()), 1))


def judge_matching(right: int, pairs: int) -> Matching:
    by_a_coin = scipy.stats.binom.sf(right - 1, pairs, 0.5)
    learnt = right >= _LEAST_MATCHING_ACCURACY * pairs and by_a_coin < _MOST_CHANCE_OF_A_COIN
    return {"accuracy": right / pairs if pairs else None, "pairs": pairs, "learnt": bool(learnt)}


def shuffled(frames: np.ndarray, seed: int) -> np.ndarray:
    """Several frames, in any order but their own."""
    rng, order = np.random.default_rng(seed), np.arange(len(frames))
    while (np.diff(order) > 0).all():
        order = rng.permutation(order)
    return frames[order]


@functools.lru_cache(maxsize=2)
def _compiled(model: VidLPRO, settings: Pretraining, placement: Placement) -> tuple[Any, Any, Any]:
    def score(params: Params, batch: Batch) -> Any:
        # A fixed key masks the same words each time, so that losses compare across steps.
        return forward(model, settings, params, batch, jax.random.key(0), train=False)

    def embed(params: Params, batch: Batch) -> Any:
        variables = {"params": params}
        return model.apply(variables, batch["tokens"], batch["lengths"], method="encode_text")[1]

    def embed_clips(params: Params, batch: Batch) -> Any:
        return model.apply({"params": params}, batch["clips"], method="embed_video")

    return placement.jit(score), placement.jit(embed), placement.jit(embed_clips)


class HeldOut:
    def __init__(
        self,
        records: ClipRecords,
        plan: Blueprint,
        training_labels: set[str],
        prompts: str = "",
        most_clips: int | None = None,
    ) -> None:
        prompts = prompts or plan.config.data.prompts
        self.records, self._plan = records, plan
        # Neighbours share their captions and would make an easy batch, so the order is mixed.
        self._order = np.random.default_rng(0).permutation(len(records))[:most_clips]
        clips = list(records.without_frames())
        self._clips = [clips[index] for index in self._order]
        labels = sorted({clip.label for clip in clips if clip.label})
        if labels and not prompts:
            # A class that the split lacks can still be wrongly predicted.
            labels += sorted(x for x in training_labels if x and not find_label(x, labels))
        self._prompts = prompts_for(labels, prompts or None) if labels else {}
        try:
            for text in itertools.chain(*self._prompts.values()):
                plan.tokenizer.encode_prompt(text)
        except UserError as error:
            if prompts:
                raise
            # The run learns from captions, so labels that cannot be read cost only this score.
            log.warning("The %s split is not scored by its labels. %s", records.split, error)
            self._prompts = {}

    def _frames(self, position: int, count: int = 0) -> np.ndarray:
        clip = self.records[self._order[position % len(self._order)]]
        return middle_frames(clip, count or self._plan.frames, self._plan.config.data.image_size)

    def _run(
        self, function: Any, placement: Placement, frames_at: Callable[[int], np.ndarray]
    ) -> Any:
        """The function's outputs for every caption, each shown with `frames_at` its position."""
        plan = self._plan

        def read(positions: np.ndarray) -> Batch:
            examples = [(frames_at(n), self._clips[n].caption) for n in positions]
            return collate(examples, plan.tokenizer, plan.config.data.text_length)

        sizes = len(self._clips), plan.config.train.batch_size, plan.settings.micro_batches
        parts = placement.map_examples(function, read, *sizes)
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def _embed_prompts(self, embed: Any, placement: Placement, texts: list[str]) -> np.ndarray:
        tokenizer, positions = self._plan.tokenizer, self._plan.model.config.text.max_positions
        length = min(max(len(tokenizer.encode(text)) for text in texts) + 2, positions)

        def read(indices: np.ndarray) -> Batch:
            return encode_captions(tokenizer, [texts[index] for index in indices], length)

        return np.concatenate(list(placement.map_examples(embed, read, len(texts), 32)))

    def score(self, params: Params, placement: Placement, controls: bool = False) -> Scored:
        """`controls` takes three more passes, to show what the scores owe to the video."""
        plan, clips = self._plan, self._clips
        score, embed_texts, embed_clips = (
            functools.partial(function, params)
            for function in _compiled(plan.model, plan.settings, placement)
        )
        found = self._run(score, placement, self._frames)
        losses = {name: _mean(term) for name, term in found.terms.items()}
        captions = [clip.caption for clip in clips]
        tokens = encode_captions(plan.tokenizer, captions, plan.config.data.text_length)["tokens"]
        embed_prompts = functools.partial(self._embed_prompts, embed_texts, placement)
        classifier = PromptClassifier(embed_prompts, self._prompts) if self._prompts else None

        def scores_of(video: np.ndarray) -> dict[str, Any]:
            scores = {"retrieval": retrieval_recalls(video, found.text, tokens)}
            if classifier:
                guessed = zip(clips, classifier.nearest(video), strict=True)
                rows = [(c.label, guess, c.operation) for c, guess in guessed if c.label]
                truth, guesses, operations = zip(*rows, strict=True)
                scores |= phase_scores(truth, guesses, operations, classifier.labels)
            return scores

        results = {
            "split": self.records.split,
            "synthetic": self.records.info.synthetic,
            "operations": self.records.info.operations[self.records.split],
            "clips": len(clips),
            "loss": plan.settings.total(losses),
            **losses,
            "matching": judge_matching(*(int(each.sum()) for each in found.preferred)),
            **scores_of(found.video),
            **({"prompts": self._prompts} if classifier else {}),
        }
        if controls:
            one_frame = out_of_order = found.video
            if plan.frames > 1:
                one_frame = self._run(embed_clips, placement, lambda n: self._frames(n, 1))
                out_of_order = self._run(
                    score, placement, lambda n: shuffled(self._frames(n), n)
                ).video
            mismatched = self._run(score, placement, lambda n: self._frames(n + 1))
            results["controls"] = {
                "one_frame": scores_of(one_frame),
                "shuffled_frames": scores_of(out_of_order),
                "another_clip": {"mlm": _mean(mismatched.terms["mlm"])},
            }
        shown = found.video[:_SAMPLES]
        predicted = classifier.nearest(shown) if classifier else [""] * len(shown)
        samples = [
            Sample(int(self._order[row]), captions[(found.text @ video).argmax()], predicted[row])
            for row, video in enumerate(shown)
        ]
        return Scored(results, samples)

"""Scores a run's weights on held-out clips: losses, retrieval and classification by prompts."""

import dataclasses
import functools
import itertools
import logging
from typing import Any

import jax
import numpy as np

from input_pipeline.clips.examples import middle_frames
from input_pipeline.clips.records import ClipRecords
from surgical_jax.errors import UserError
from surgical_jax.labels import find_label
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.weights.trees import Params
from vidlpro_jax.evaluation.phase_metrics import phase_scores
from vidlpro_jax.evaluation.retrieval_metrics import retrieval_recalls
from vidlpro_jax.modeling.captions import encode_captions
from vidlpro_jax.modeling.model import VidLPRO
from vidlpro_jax.modeling.objective import Pretraining, forward
from vidlpro_jax.prompts import PromptClassifier, prompts_for
from vidlpro_jax.training.batches import collate
from vidlpro_jax.training.build import Blueprint

log = logging.getLogger(__name__)
_SAMPLES = 12


@dataclasses.dataclass(frozen=True)
class Sample:
    index: int
    nearest_caption: str
    predicted_label: str


@dataclasses.dataclass(frozen=True)
class Scored:
    results: dict[str, Any]
    samples: list[Sample]


@functools.lru_cache(maxsize=2)
def _compiled(model: VidLPRO, settings: Pretraining, placement: Placement) -> tuple[Any, Any]:
    def score(params: Params, batch: Batch) -> Any:
        # A fixed key masks the same words each time, so that losses compare across steps.
        return forward(model, settings, params, batch, jax.random.key(0), train=False)

    def embed(params: Params, batch: Batch) -> Any:
        variables = {"params": params}
        return model.apply(variables, batch["tokens"], batch["lengths"], method="encode_text")[1]

    return placement.jit(score), placement.jit(embed)


class HeldOut:
    def __init__(
        self, records: ClipRecords, plan: Blueprint, training_labels: set[str], prompts: str = ""
    ) -> None:
        prompts = prompts or plan.config.data.prompts
        self.records, self._plan = records, plan
        # Neighbours share their captions and would make an easy batch, so the order is mixed.
        self._order = np.random.default_rng(0).permutation(len(records))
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

    def _read(self, positions: np.ndarray) -> Batch:
        plan, data = self._plan, self._plan.config.data
        clips = (self.records[index] for index in self._order[positions])
        examples = [(middle_frames(c, plan.frames, data.image_size), c.caption) for c in clips]
        return collate(examples, plan.tokenizer, data.text_length)

    def _embed_prompts(self, embed: Any, placement: Placement, texts: list[str]) -> np.ndarray:
        tokenizer, positions = self._plan.tokenizer, self._plan.model.config.text.max_positions
        length = min(max(len(tokenizer.encode(text)) for text in texts) + 2, positions)

        def read(indices: np.ndarray) -> Batch:
            return encode_captions(tokenizer, [texts[index] for index in indices], length)

        return np.concatenate(list(placement.map_examples(embed, read, len(texts), 32)))

    def score(self, params: Params, placement: Placement) -> Scored:
        plan, clips = self._plan, self._clips
        score, embed = _compiled(plan.model, plan.settings, placement)
        parts = placement.map_examples(
            functools.partial(score, params),
            self._read,
            len(clips),
            plan.config.train.batch_size,
            plan.settings.micro_batches,
        )
        terms, video, text = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
        losses = {name: float(t.sums.sum() / max(t.counts.sum(), 1)) for name, t in terms.items()}
        captions = [clip.caption for clip in clips]
        tokens = encode_captions(plan.tokenizer, captions, plan.config.data.text_length)["tokens"]
        results = {
            "split": self.records.split,
            "synthetic": self.records.info.synthetic,
            "operations": self.records.info.operations[self.records.split],
            "clips": len(clips),
            "loss": plan.settings.total(losses),
            **losses,
            "retrieval": retrieval_recalls(video, text, tokens),
        }
        predicted = [""] * len(clips)
        if self._prompts:
            embed_texts = functools.partial(
                self._embed_prompts, functools.partial(embed, params), placement
            )
            classifier = PromptClassifier(embed_texts, self._prompts)
            labels, predicted = classifier.labels, classifier.nearest(video)
            rows = [
                (c.label, p, c.operation) for c, p in zip(clips, predicted, strict=True) if c.label
            ]
            truth, guesses, operations = zip(*rows, strict=True)
            results |= phase_scores(truth, guesses, operations, labels) | {"prompts": self._prompts}
        samples = [
            Sample(int(self._order[row]), captions[(text @ video[row]).argmax()], predicted[row])
            for row in range(min(_SAMPLES, len(clips)))
        ]
        return Scored(results, samples)

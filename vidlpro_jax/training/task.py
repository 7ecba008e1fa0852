"""VidLPRO pretraining as a task for the trainer."""

import itertools
import logging
import statistics
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.clips.examples import Augmentation, TrainingClips, names_a_side
from input_pipeline.clips.records import ClipRecords
from input_pipeline.loader import prefetched
from surgical_jax.tables.labels import label_as_text
from surgical_jax.training import distributed
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement
from surgical_jax.training.task import RunOutputs
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.provenance import find_leaks
from surgical_jax.weights.trees import Params
from vidlpro_jax.training import report as training_report
from vidlpro_jax.training.build import blueprint, make_bundle
from vidlpro_jax.training.data import StepBatches, all_stills, collate, open_training_data
from vidlpro_jax.training.projection_init import fit_projections
from vidlpro_jax.training.run_config import VidLproRunConfig
from vidlpro_jax.training.validation import HeldOut

log = logging.getLogger(__name__)
_SURVEYED_CLIPS = 10_000  # Enough for a vocabulary, and it keeps the start quick on any dataset.
# The projections overfit the random crops that they are fitted on. If the first steps drew the same
# crops, their loss would be falsely low, so the fit reads from far past the end of any run.
_FIT_FROM_POSITION = 2**40
_CLIPS_IF_NONE_HELD_OUT = 256


def _demo_records(workdir: Path) -> str:
    # Rendering needs PyAV, which a host that only trains on records may lack.
    from input_pipeline.synthetic.demo_records import demo_clips

    return demo_clips(workdir / "data")


def _flips(asked: bool | None, records: ClipRecords) -> bool:
    """All clips or none: if only some classes were mirrored, a mirror would give those away."""
    if asked is not None:
        return asked
    if any(names_a_side(f"{clip.caption} {clip.label}") for clip in records.without_frames()):
        log.info("The captions speak of left and right, so no clip is mirrored.")
        return False
    return True


class PretrainingTask:
    unit = "clips"
    best_by = None

    def __init__(self, config: VidLproRunConfig, workdir: Path) -> None:
        self._config, data = config, config.data
        path = data.path or distributed.on_first_host(lambda: _demo_records(workdir))
        self._data = opened = open_training_data(path, data)
        records = opened.train
        survey = list(itertools.islice(records.without_frames(), _SURVEYED_CLIPS))
        texts = [text for clip in survey for text in (clip.caption, label_as_text(clip.label))]
        stills = all_stills(records)
        if stills and data.frames > 1:
            log.info("Every clip is one picture, so this run trains on single frames.")
        self._plan = blueprint(config, texts, stills)
        self._clip_seconds = statistics.median(c.end_ms - c.start_ms for c in survey) / 1000
        self._examples = TrainingClips(
            records,
            self._plan.frames,
            data.image_size,
            Augmentation(data.min_crop_area, _flips(data.flip, records), data.colour_jitter),
            config.seed,
            data.label_as_caption,
            data.balance_labels,
        )
        if opened.from_labels:
            for caption in dict.fromkeys(clip.caption for clip in survey):
                self._plan.tokenizer.encode_prompt(caption)
        labels = {clip.label for clip in survey}
        self._held_out = {
            split: HeldOut(clips, self._plan, labels, opened.prompts)
            for split, clips in opened.held_out.items()
        }
        self._dataset = records.info.extra.get("dataset") or ""
        info = records.info
        self._footage = info.footage(opened.operations)
        learnt = self._plan.provenance.trained_on(self._footage, self._dataset)
        self._leaks = {
            split: find_leaks(learnt, info.footage(info.operations[split]), self._dataset)
            for split in opened.held_out
        }
        for split, leaks in self._leaks.items():  # Now, while the splits can still be changed.
            for warning in leaks.warnings:
                log.warning("The %s split: %s", split, warning)
        self.objective = self._plan.objective
        self.steps_per_epoch = len(records) / config.train.batch_size
        self.data_fingerprint = opened.fingerprint

    def pretrained(self) -> LazyParams:
        return self._plan.pretrained()

    def init_from_data(self, params: Params, placement: Placement) -> Params:
        config, plan = self._config, self._plan
        if not config.model.fit_projections or config.train.init_from:
            return {}

        def read(positions: np.ndarray) -> Batch:
            examples = [self._examples[_FIT_FROM_POSITION + int(n)] for n in positions]
            return collate(examples, plan.tokenizer, config.data.text_length)

        size = config.train.batch_size // config.train.micro_batches
        count = config.model.fit_projections
        return fit_projections(plan.model, params, placement, read, count, size)

    def prepare(self, params: Params, placement: Placement) -> None:
        """Every frame is augmented anew, so nothing can be computed ahead."""

    def batches(self, first_step: int, rows: np.ndarray) -> Generator[Batch, None, None]:
        config = self._config
        make = StepBatches(
            self._examples,
            self._plan.tokenizer,
            config.data.text_length,
            config.train.batch_size,
            rows,
        )
        return prefetched(make, first_step, config.data.workers)

    def evaluate(self, params: Params, placement: Placement) -> dict[str, float]:
        if "validation" not in self._held_out:
            return {}
        results = self._held_out["validation"].score(params, placement).results
        found = results | results["retrieval"]["video_to_text"]
        found["matching"] = results["matching"]["accuracy"]
        names = ("loss", "vtc", "vtm", "mlm", "recall_at_5", "accuracy", "f1", "matching")
        return {f"validation_{name}": found[name] for name in names if found.get(name) is not None}

    def finish(
        self, params: Params, placement: Placement, history: list[dict[str, Any]]
    ) -> RunOutputs:
        scored = [
            (held_out.records, held_out.score(params, placement, controls=True))
            for held_out in self._held_out.values()
        ]
        for (_, each), leaks in zip(scored, self._leaks.values(), strict=True):
            each.results.update(leaks.results(), warnings=list(leaks.warnings))
        info, found = self._data.train.info, [each.results for _, each in scored]
        results: dict[str, Any] = {"synthetic": info.synthetic} | (found[0] if found else {})
        results |= {other["split"]: other for other in found[1:]}
        summary = "\n".join(map(training_report.summary, found))
        if not found:  # The bundle must still know whether its matching head has learnt.
            seen = HeldOut(self._data.train, self._plan, set(), most_clips=_CLIPS_IF_NONE_HELD_OUT)
            matching = seen.score(params, placement).results["matching"]
            results["matching"] = matching | {"split": "train"}
            summary = training_report.nothing_held_out(matching)
        kind = "labelled windows" if self._data.from_labels else "captioned clips"
        bundle = make_bundle(
            self._plan,
            params,
            frames=info.settings | {"clip_seconds": self._clip_seconds},
            operations=self._footage,
            synthetic=info.synthetic,
            data=f"{len(self._data.train):,} {kind} from {len(self._data.operations):,} "
            f"operations (records {info.fingerprint}).",
            scores=summary,
            dataset=self._dataset,
            matching=results["matching"],
        )
        report = training_report.report(self._config, history, scored, info.synthetic, summary)
        return RunOutputs(bundle, results, report, summary)

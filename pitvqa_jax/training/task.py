"""PitVQA++ as a task for the trainer."""

import collections
import dataclasses
import logging
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.loader import prefetched
from input_pipeline.questions.records import QuestionRecords
from input_pipeline.records.splits import some_of
from input_pipeline.synthetic.demo_records import demo_questions
from pitvqa_jax.evaluation import benchmark, report
from pitvqa_jax.evaluation.familiarity import fit_familiar, question_check
from pitvqa_jax.evaluation.predict import predict
from pitvqa_jax.evaluation.text_metrics import answer_scores, blind_table
from pitvqa_jax.frames import Frames, spread, standardising_norm, with_features
from pitvqa_jax.modeling.model import PitVqa
from pitvqa_jax.modeling.text import MAX_ANSWER_TOKENS, find_denial, training_texts
from pitvqa_jax.referral.calibration import DEFAULT_ERROR_RATE, Calibration, Target, calibrate
from pitvqa_jax.referral.confidence import Trial
from pitvqa_jax.referral.familiar import Familiar, learnt_spellings
from pitvqa_jax.training.batches import BatchMaker, kept_rows
from pitvqa_jax.training.build import build_objective, standardises, starting_point, unchanged_parts
from pitvqa_jax.training.packing import round_up
from pitvqa_jax.training.probe_start import ProbeStart, check_probe, probe_start
from pitvqa_jax.training.run_config import PitVqaRunConfig, ReferralSection
from pitvqa_jax.weights.bundle import KEPT_ANSWERS, Description, Preprocessing, Trained
from surgical_jax.errors import unknown
from surgical_jax.reports.training import add_curves, add_settings
from surgical_jax.training import distributed, recipe
from surgical_jax.training.objective import Batch
from surgical_jax.training.sharding import Placement, put
from surgical_jax.training.task import RunOutputs
from surgical_jax.weights import trees
from surgical_jax.weights.mapping import LazyParams
from surgical_jax.weights.trees import Params

log = logging.getLogger(__name__)

_INTERIM_SCORES = ("exact_match", "bleu_4", "rouge_l")
_CURVES = ("loss", "token_error", *_INTERIM_SCORES, "learning_rate", "pairs_per_second")
_SPARE_ANSWER_TOKENS = 4
_UNSPLIT_FRAMES = 200
_KNOWN_QUESTIONS = 200


def _referral_target(settings: ReferralSection) -> Target | None:
    if settings.error_rate is not None:
        return Target(settings.uncertainty, error_rate=settings.error_rate)
    if settings.coverage is None:
        return Target(settings.uncertainty, error_rate=DEFAULT_ERROR_RATE)
    return Target(settings.uncertainty, settings.coverage) if settings.coverage else None


def _calibrate_on_unseen(
    target: Target, validation: benchmark.Scored, trials: list[Trial]
) -> Calibration:
    """A model is too sure of operations that it trained on, so they must not set the threshold."""
    results = validation.results
    unseen = [name for name in results["operations"] if name not in results["seen_in_training"]]
    if not unseen:
        return Calibration(note="The model has trained on every validation operation.")
    return calibrate(target, validation.outcomes_of(unseen), unseen, trials)


def _check_config(config: PitVqaRunConfig) -> None:
    recipe.check_range(config, "data.row_tokens", 1, 4096)
    recipe.check_range(config, "evaluation.interim_frames", 0)
    recipe.check_range(config, "evaluation.final_frames", 0)
    if config.evaluation.best_by not in ("", *_INTERIM_SCORES):
        raise unknown("evaluation.best_by", config.evaluation.best_by, _INTERIM_SCORES)


class AnsweringTask:
    unit = "pairs"

    def __init__(self, config: PitVqaRunConfig, workdir: Path) -> None:
        _check_config(config)
        self._config, self._target = config, _referral_target(config.referral)
        self._compute, self._features = recipe.compute_settings(config), workdir / ".features"
        path = config.data.path or distributed.on_first_host(
            lambda: demo_questions(workdir / "data")
        )
        records = QuestionRecords(path, "train")
        texts = training_texts(records.all_pairs())
        self._start = start = starting_point(config, texts, records.has_clips)
        self.objective = build_objective(config, start.model)
        check_probe(config, start.model.grounded)
        # A trained bundle's decoder has learnt to read the cross-attention that it has.
        trained_before = config.train.init_from and start.provenance.data_fingerprint
        self._probes = config.probe.steps > 0 and not trained_before
        self._probe, self._prepared = ProbeStart(), False
        self._frames = Frames(records, np.arange(len(records)), start.model)
        self._rows, longest = kept_rows(self._frames, start.tokenizer, config.data.row_tokens)
        self._description = self._describe(records, longest)

        held_out: list[str] = [
            split for split in ("validation", "test") if split in records.info.counts
        ]
        for split in held_out:  # Now, while the run can still be started again on other splits.
            operations = records.info.operations[split]
            leaks = benchmark.leaks_into(self._description, records.info, operations)
            for warning in leaks.warnings:
                log.warning("The %s split: %s", split, warning)
        most = config.evaluation.final_frames if held_out else _UNSPLIT_FRAMES
        self._evaluation_sets = {
            split: benchmark.open_evaluation_set(
                QuestionRecords(path, split), start.model, start.tokenizer, most
            )
            for split in held_out or ["train"]
        }
        self._scores_interim = "validation" in held_out and config.train.eval_every > 0
        choosing = self._scores_interim and config.evaluation.best_by
        self.best_by = f"validation_{config.evaluation.best_by}" if choosing else None
        self.steps_per_epoch = len(self._rows) / config.train.batch_size
        self.data_fingerprint = records.info.fingerprint

    def _describe(self, records: QuestionRecords, longest_answer: int) -> Description:
        start, info = self._start, records.info
        steps = min(round_up(longest_answer + _SPARE_ANSWER_TOKENS), MAX_ANSWER_TOKENS)
        footage = info.footage(info.operations["train"])
        provenance = dataclasses.replace(
            start.provenance.trained_on(footage, benchmark.dataset_of(info)),
            preset=self._config.preset,
            synthetic=info.synthetic,
            data_fingerprint=info.fingerprint,
            frozen=unchanged_parts(self._config, start.model),
        )
        lengths = list(filter(None, records.lengths())) if start.model.video.frames > 1 else []
        return Description(
            start.model,
            Preprocessing(
                start.model.vision.image_size,
                info.settings["short_side"],
                max(steps, start.answer_tokens),
                tuple(info.extra["crop"]) if "crop" in info.extra else None,
                tuple(info.extra.get("cropped_sizes", ())),
                tuple(np.quantile(lengths, (0, 0.5, 1)) / 1000) if lengths else start.clip_seconds,
                find_denial(start.tokenizer, (pair.answer for pair in records.all_pairs())),
            ),
            provenance,
        )

    def pretrained(self) -> LazyParams:
        return self._start.weights()

    def init_from_data(self, params: Params, placement: Placement) -> Params:
        model, norm = PitVqa(self._start.model, self._compute), {}
        if standardises(self._config):
            norm = standardising_norm(self._frames, model, params["vision"], placement)
        if not self._probes:
            return norm
        flat = trees.flatten(params)
        flat |= {name: put(x.astype(np.float32), flat[name].sharding) for name, x in norm.items()}
        self._prepare_training_frames(trees.nest(flat), placement)
        return norm | self._probe.weights

    def prepare(self, params: Params, placement: Placement) -> None:
        if not self._prepared:  # A resumed run fits the probe again, for the weights of its pairs.
            self._prepare_training_frames(params, placement)
        for split, evaluation_set in self._evaluation_sets.items():
            frames = self._encoded(evaluation_set.frames, params, placement)
            self._evaluation_sets[split] = dataclasses.replace(evaluation_set, frames=frames)

    def _encoded(self, frames: Frames, params: Params, placement: Placement) -> Frames:
        if not (self._config.model.freeze_vision and self._config.data.keep_features):
            return frames
        model = PitVqa(self._start.model, self._compute)
        return with_features(frames, model, params["vision"], placement, self._features)

    def _prepare_training_frames(self, params: Params, placement: Placement) -> None:
        config, count = self._config, len(self._frames.chosen)
        # A run that reads fewer frames than there are is quicker encoding as it goes.
        read = recipe.total_steps(config, self.steps_per_epoch) * config.train.batch_size
        read += len(self._frames.sample(config.probe.frames)) if self._probes else 0
        if read > count:
            self._frames = self._encoded(self._frames, params, placement)
        if self._probes:
            model, tokenizer = PitVqa(self._start.model, self._compute), self._start.tokenizer
            self._probe = probe_start(config, self._frames, model, tokenizer, params, placement)
        self._prepared = True

    def batches(self, first_step: int, rows: np.ndarray) -> Generator[Batch, None, None]:
        config, tokenizer = self._config, self._start.tokenizer
        size, seed = config.train.batch_size, config.seed
        make = BatchMaker(
            self._frames, tokenizer, self._rows, size, seed, rows, self._probe.pair_weights
        )
        return prefetched(make, first_step, config.data.workers)

    def evaluate(self, params: Params, placement: Placement) -> dict[str, float]:
        if not self._scores_interim:
            return {}
        evaluation_set = self._evaluation_sets["validation"]
        evaluation_set = evaluation_set.part(
            spread(len(evaluation_set.records), self._config.evaluation.interim_frames)
        )
        trained = Trained(self._description, params, self._start.tokenizer)
        predictions = predict(trained, evaluation_set, placement, self._compute)
        # With no types, so that questions about absent things help to choose the weights too.
        scores = answer_scores((each.answered[:2] for each in predictions), meteor=False)
        return {f"validation_{name}": scores[name] or 0.0 for name in _INTERIM_SCORES}

    def finish(
        self, params: Params, placement: Placement, history: list[dict[str, Any]]
    ) -> RunOutputs:
        """Fits referral, and reports on test if the records have that split."""
        records = self._frames.records
        seen = collections.Counter(pair[:3] for pair in records.all_pairs())
        asked = collections.Counter(question for question, *_ in seen.elements())
        answered = collections.Counter(answer for _, answer, _ in seen.elements())
        learnt = learnt_spellings(asked)
        takes_clips = self._start.model.video.frames > 1
        questions = question_check(records, learnt, self._probe.guessed, takes_clips)
        trained = Trained(self._description, params, self._start.tokenizer)
        trained = trained.described(familiar=Familiar(opinion=self._probe.opinion))
        validation = self._evaluation_sets.get("validation")
        frames = self._frames, validation.frames if validation else None
        trained = trained.described(
            blind=blind_table(seen.elements()),
            questions=learnt[:_KNOWN_QUESTIONS],
            answers=tuple(answer for answer, _ in answered.most_common(KEPT_ANSWERS)),
            familiar=fit_familiar(trained, questions, *frames, placement, self._compute),
        )
        *_, reported = self._evaluation_sets
        scored = {
            split: benchmark.score(
                trained, evaluation_set, split, placement, self._compute, controls=split == reported
            )
            for split, evaluation_set in self._evaluation_sets.items()
        }
        calibration = Calibration()
        if self._target and "validation" in scored:
            calibration = _calibrate_on_unseen(
                self._target, scored["validation"], self._probe.opinion.trials()
            )
        main = scored.pop(reported).with_referral(calibration)
        if "validation" in scored and (seen := scored["validation"].results["seen_in_training"]):
            main.results["notes"].append(f"Validation shares {some_of(seen)} with training.")
        if reported == "validation" and self.best_by:
            note = "These operations also chose the checkpoint, which flatters their scores."
            main.results["notes"].append(note)

        summary = report.summary(main.results, calibration)
        page = report.evaluation_page(f"PitVQA++, {self._config.preset} preset", main, calibration)
        add_curves(page, history, _CURVES)
        add_settings(page, self._config.to_dict())
        data = (
            f"{self._rows.counts.sum():,} pairs about {len(self._frames.chosen):,} frames (records "
            f"{self.data_fingerprint}). config.json lists the training questions and the "
            "commonest answers."
        )
        calibrated = trained.described(referral=calibration)
        bundle = calibrated.to_bundle(data, report.scores_text(main.results))
        distributed.on_every_host(True)
        distributed.on_first_host(lambda: shutil.rmtree(self._features, ignore_errors=True))
        results = main.results | {split: other.results for split, other in scored.items()}
        results["samples"] = [
            {"frame": each.record, "question": each.asked.question}
            | {"answers": each.asked.references, "prediction": each.text, "right": each.exact}
            for each, _ in main.samples
        ]
        results |= {"probe": self._probe.questions} if self._probe.questions else {}
        return RunOutputs(bundle, results, page.render(), summary)

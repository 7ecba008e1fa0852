"""An evaluation from start to finish: what is tested, the scores, and the saved predictions."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.clips.protocols import Example, Examples, Protocol
from input_pipeline.clips.records import KIND, ClipRecords
from input_pipeline.datasets.phase_benchmarks import phase_datasets
from input_pipeline.datasets.table_datasets import dataset_prompts
from input_pipeline.records.splits import SPLITS
from input_pipeline.records.store import RecordsInfo, read_info
from surgical_jax.errors import UserError
from surgical_jax.nn.prediction import unusual_dtype
from surgical_jax.operations import same_operations
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import operation_key
from surgical_jax.tables.reader import write_csv
from surgical_jax.weights.provenance import find_leaks
from vidlpro_jax.evaluation import predict
from vidlpro_jax.evaluation.phase_metrics import phase_scores
from vidlpro_jax.evaluation.predict import COSINE, Predictions, draw_shots, rows_by_video
from vidlpro_jax.evaluation.retrieval import Captions
from vidlpro_jax.evaluation.sequence_metrics import sequence_scores
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import Prompts, PromptSource, prompts_for

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Everything about an evaluation that does not depend on the model."""

    info: RecordsInfo
    splits: list[str]
    protocol: Protocol
    examples: Examples
    prompts: Prompts
    prompts_name: str
    shot_source: Examples | None = None
    shots: Sequence[Example] = ()


@dataclasses.dataclass(frozen=True)
class Evaluation:
    results: dict[str, Any]
    predictions: dict[int, dict[str, Predictions]]


def choose_splits(info: RecordsInfo, wanted: str | None) -> list[str]:
    if not wanted:
        return [max(info.counts, key=SPLITS.index)]
    names = [name.strip().lower() for name in wanted.split(",")]
    return list(info.counts if names == ["all"] else dict.fromkeys(names))


def _draw_probe_examples(
    data: PathLike, tested: Examples, protocol: Protocol, shots: int, seed: int
) -> tuple[Examples, list[Example]]:
    if "train" not in (info := read_info(data, KIND)).counts:
        raise UserError(f"--shots learns from the train split, and {data} has none.")
    source = Examples([ClipRecords(data, "train")], protocol)
    same = same_operations(info.footage(item.operation for item in (*tested.items, *source.items)))
    held_out = {same[item.operation] for item in tested.items}
    pool = [item for item in source.items if same[item.operation] not in held_out]
    if len({item.label for item in pool}) < 2:
        raise UserError(
            "--shots needs two or more classes in the train split, from operations that are not "
            "tested."
        )
    return source, [pool[i] for i in draw_shots([item.label for item in pool], shots, seed)]


def open_benchmark(
    data: PathLike,
    protocol: Protocol,
    split: str | None = None,
    prompts: PromptSource | None = None,
    shots: int = 0,
    seed: int = 0,
) -> Benchmark:
    """Finds every mistake that can be found before the model is loaded."""
    info = read_info(data, KIND)
    splits = choose_splits(info, split)
    examples = Examples([ClipRecords(data, name) for name in splits], protocol)
    if not examples.items:
        if examples.already_cut and not (prompts or shots):  # Their captions can still be scored.
            return Benchmark(info, splits, protocol, examples, {}, "")
        raise UserError(
            f"No {' or '.join(splits)} clip in {data} has a label. Add a label column to the "
            "manifest and prepare it again."
            if examples.already_cut
            else f"No phase in {data} lasts {protocol.clip_seconds:g} s without a gap. Lower "
            "--clip_seconds, or use --protocol frames."
        )
    source, drawn = None, list[Example]()
    if shots:
        source, drawn = _draw_probe_examples(data, examples, protocol, shots, seed)
    if prompts is None and info.extra.get("dataset"):
        prompts = dataset_prompts(info.extra["dataset"]) or None
    labels = sorted({item.label for item in (*examples.items, *drawn)})
    # Without prompts, every class of the records is a candidate, whether or not it is tested.
    described = prompts_for(
        labels if prompts else [*info.extra.get("labels", []), *labels], prompts
    )
    name = "the labels" if prompts is None else str(prompts)
    return Benchmark(info, splits, protocol, examples, described, name, source, drawn)


def _warnings(model: Embedder, benchmark: Benchmark) -> list[str]:
    warnings, stored, trained = [], benchmark.info.settings, model.preprocessing
    if stored["crop"] != trained.crop:
        with_crop = "with" if trained.crop else "without"
        warnings.append(
            f"These records differ from the model's training frames, which were prepared "
            f"{with_crop} --crop. Prepare them again {with_crop} it for a fair score."
        )
    if benchmark.protocol.causal and stored["crop"]:
        warnings.append("These records were cropped to a box that was found from the whole video.")
    if benchmark.examples.unlabelled and benchmark.examples.items:
        warnings.append(f"Clips left out for lack of a label: {benchmark.examples.unlabelled:,}.")
    return warnings


def _phase_scores(benchmark: Benchmark, found: Predictions) -> dict[str, Any]:
    """Only the protocol that predicts every frame makes timelines, which have segments to score."""
    items, protocol = benchmark.examples.items, benchmark.protocol
    truth, videos = [item.label for item in items], [item.video for item in items]
    if protocol.name != "frames":
        return phase_scores(truth, found.classes, videos, list(benchmark.prompts))
    times, labels = [item.start_ms for item in items], list(benchmark.prompts)
    return sequence_scores(truth, found.classes, videos, labels, times, protocol.relaxed)


def _retrieval_scores(
    model: Embedder,
    examples: Examples,
    captions: Captions,
    found: Mapping[int, Mapping[str, Predictions]],
) -> dict[int, dict[str, Any]]:
    """Labelled clips were embedded to be classified, so only the others remain."""
    rest = predict.embed(model, examples, examples.without_label, list(found), "Embedding")
    scores = {}
    for count, methods in found.items():
        parts = methods[COSINE].vectors if methods else None, rest.get(count)
        scores[count] = captions.scores(np.vstack([part for part in parts if part is not None]))
    return scores


def evaluate(
    model: Embedder, benchmark: Benchmark, counts: Sequence[int] = (), rerank_top: int = 0
) -> Evaluation:
    """The headline is the nearest prompt's score at the trained frame count, or else the first."""
    if rerank_top:  # Before the probes, which take long.
        model.require_matching("--rerank")
    trained = model.preprocessing.num_frames
    counts, examples = list(counts or [trained]), benchmark.examples
    tested = {item.operation for item in (*examples.items, *examples.without_label)}
    headline, labels = trained if trained in counts else counts[0], list(benchmark.prompts)
    dataset = benchmark.info.extra.get("dataset") or ""
    leaks = find_leaks(model.provenance, benchmark.info.footage(tested), dataset)
    warnings = [*leaks.warnings, *_warnings(model, benchmark)]
    captions = Captions(model, examples.captions) if examples.captions else None
    warnings += captions.warnings if captions else []
    for warning in warnings:
        logger.warning(warning)
    probes = None
    if benchmark.shot_source:
        probes = predict.fit_probes(model, benchmark.shot_source, benchmark.shots, counts, labels)
    found: dict[int, dict[str, Predictions]] = {count: {} for count in counts}
    by_frames: dict[str, dict[str, Any]] = {
        str(count): {"count": len(examples.captions)} for count in counts
    }
    if examples.items:
        found = predict.predict(model, examples, benchmark.prompts, counts, rerank_top, probes)
        for count, methods in found.items():
            scores = {method: _phase_scores(benchmark, each) for method, each in methods.items()}
            by_frames[str(count)] = scores.pop(COSINE) | scores
    if captions:
        for count, recalls in _retrieval_scores(model, examples, captions, found).items():
            by_frames[str(count)]["retrieval"] = recalls
    protocol, cut = benchmark.protocol, benchmark.examples.already_cut
    results = by_frames[str(headline)] | {
        "frames": headline,
        "protocol": "clips",
        "clip_seconds": None,
        **({} if cut else {"protocol": protocol.name, "clip_seconds": protocol.clip_seconds}),
        "stride": protocol.stride,
        "causal": protocol.causal,
        "smooth": protocol.smooth,
        "dataset": dataset or None,
        "split": ",".join(benchmark.splits),
        "prompts_name": benchmark.prompts_name,
        "prompts": benchmark.prompts,
        "crop": benchmark.info.settings["crop"],
        "weights": model.fingerprint,
        **unusual_dtype(model),
        "records": benchmark.info.fingerprint,
        "synthetic": benchmark.info.synthetic or model.synthetic,
        "rerank_top": rerank_top,
        "probe_examples": dict(collections.Counter(shot.label for shot in benchmark.shots)),
        **leaks.results(),
        "warnings": warnings,
        "by_frames": by_frames,
    }
    return Evaluation(results, found)


def file_name(name: str) -> str:
    return re.sub(r"[^\w .-]", "_", name).lstrip(".")[:60] or "_"


class PhaseRows(NamedTuple):
    """One video's examples: their times, their truth, and by folder a label and its confidence."""

    video: str
    spans_ms: Sequence[tuple[int, int]]
    truth: Sequence[str]
    guesses: Mapping[str, Sequence[tuple[str, float]]]


def write_phase_files(folder: Path, dataset: str | None, videos: Iterable[PhaseRows]) -> None:
    """A file for each video in truth/ and in each folder of guesses, as `vidlpro score` reads."""
    # A benchmark keeps its own frame numbers, so that its own label files can serve as the truth.
    numbered = phase_datasets().get(dataset or "")
    frame_at = numbered.frame_at if numbered else None
    taken: set[str] = set()
    for video in videos:
        name = file_name(video.video)
        while operation_key(name) in taken:
            name += "_"
        taken.add(operation_key(name))
        places = [
            (frame_at(start) if frame_at else number, start / 1000, end / 1000)
            for number, (start, end) in enumerate(video.spans_ms)
        ]
        columns, file = ("frame", "start", "end", "phase"), f"{name}-phase.csv"
        truth = ((*place, label) for place, label in zip(places, video.truth, strict=True))
        write_csv(folder / "truth" / file, columns, truth)
        for subfolder, found in video.guesses.items():
            guesses = (
                (*place, label, round(float(confidence), 4))
                for place, (label, confidence) in zip(places, found, strict=True)
            )
            write_csv(folder / subfolder / file, (*columns, "confidence"), guesses)


def write_predictions(folder: Path, benchmark: Benchmark, evaluation: Evaluation) -> None:
    """Writes truth/, predictions/ (the headline) and all-predictions/, with each setting."""
    items, labels = benchmark.examples.items, list(benchmark.prompts)
    if not items:
        return
    folders = {
        f"all-predictions/{count}-frames{'' if method == COSINE else f'-{method}'}": found
        for count, methods in evaluation.predictions.items()
        for method, found in methods.items()
    }
    folders["predictions"] = evaluation.predictions[evaluation.results["frames"]][COSINE]
    videos = (
        PhaseRows(
            video,
            [(items[row].start_ms, items[row].end_ms) for row in rows],
            [items[row].label for row in rows],
            {
                name: [(labels[found.classes[row]], found.confidence[row]) for row in rows]
                for name, found in folders.items()
            },
        )
        for video, rows in rows_by_video(items).items()
    )
    write_phase_files(folder, evaluation.results["dataset"], videos)

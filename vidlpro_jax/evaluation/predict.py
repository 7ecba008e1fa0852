"""Predicts a class for every example of a protocol, at each frame count, in one pass."""

import collections
import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import scipy.optimize
import scipy.special
from tqdm import tqdm

from input_pipeline.clips.protocols import Example, Examples
from surgical_jax.host import usable_cores
from surgical_jax.jobs.workers import in_order
from surgical_jax.media.images import decode_jpeg, resize_short_side
from surgical_jax.timeline.track import moving_average
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import PromptClassifier, Prompts


def draw_shots(labels: Sequence[str], shots: int, seed: int) -> list[int]:
    """The sorted indices of `shots` random examples of each label, or of all that it has."""
    rng, names = np.random.default_rng(seed), np.asarray(labels)
    draws = (rng.permutation(np.flatnonzero(names == name))[:shots] for name in np.unique(names))
    return sorted(int(index) for draw in draws for index in draw)


def fit_probe(
    features: np.ndarray, targets: np.ndarray, classes: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from embeddings to [n, classes] probabilities, 0 for a class it never saw.

    Features are standardised and the L2 penalty is scikit-learn's default. Nothing is tuned.
    """
    seen, targets = np.unique(targets, return_inverse=True)
    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 1e-8
    one_hot = np.eye(len(seen))[targets]

    def with_bias(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([(rows - mean) / spread, np.ones(len(rows))])

    inputs = with_bias(features)
    shape = inputs.shape[1], len(seen)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        penalised = np.vstack([weights[:-1], np.zeros(len(seen))])
        log_p = scipy.special.log_softmax(inputs @ weights, axis=1)
        loss = 0.5 * np.sum(penalised**2) - np.sum(one_hot * log_p)
        return loss, (penalised + inputs.T @ (np.exp(log_p) - one_hot)).ravel()

    fit = scipy.optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B"
    )

    def predict(rows: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(rows), classes))
        probabilities[:, seen] = scipy.special.softmax(with_bias(rows) @ fit.x.reshape(shape), 1)
        return probabilities

    return predict


COSINE, RERANK, PROBE = "cosine", "rerank", "probe"
_EXAMPLES_AT_ONCE, _FRAMES_AT_ONCE = 32, 1024

Probe = Callable[[np.ndarray], np.ndarray]
Clips = list[list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Predictions:
    """For each example, the index of its class and the probability given to that class.

    `vectors` are kept for captioned clips, whose retrieval is scored too.
    """

    classes: np.ndarray
    confidence: np.ndarray
    vectors: np.ndarray | None = None


def _batches(
    model: Embedder, examples: Examples, items: Sequence[Example], counts: Sequence[int], title: str
) -> Iterator[tuple[slice, int, Clips]]:
    """Rows of `items`, a frame count and their frames, decoded while the model is busy."""
    short_side, size = model.preprocessing.short_side, model.preprocessing.image_size

    # Neighbouring windows, and the frame counts of one clip, share most of their frames.
    @functools.lru_cache(maxsize=256)
    def decode(jpeg: bytes) -> np.ndarray:
        frame = resize_short_side(decode_jpeg(jpeg), short_side)
        return model.as_square(frame) if size <= (short_side or size) else frame

    def read(rows: slice) -> tuple[slice, dict[int, Clips]]:
        clips: dict[int, Clips] = {count: [] for count in counts}
        for item in items[rows]:
            for count in counts:
                clips[count].append([decode(jpeg) for jpeg in examples.frames(item, count)])
        return rows, clips

    at_once = min(max(_FRAMES_AT_ONCE // sum(counts), 1), _EXAMPLES_AT_ONCE)
    jobs = (slice(start, start + at_once) for start in range(0, len(items), at_once))
    threads = min(max(usable_cores() // 2, 1), 4)
    with (
        concurrent.futures.ThreadPoolExecutor(threads) as pool,
        tqdm(total=len(items) * sum(counts), desc=title, unit="frame", disable=None) as bar,
    ):
        for rows, clips in in_order(lambda job: pool.submit(read, job), jobs, lambda: threads + 1):
            for count in counts:
                yield rows, count, clips[count]
                bar.update(count * len(clips[count]))


def embed(
    model: Embedder, examples: Examples, items: Sequence[Example], counts: Sequence[int], title: str
) -> dict[int, np.ndarray]:
    """The vectors of `items` at each frame count."""
    vectors: dict[int, list[np.ndarray]] = collections.defaultdict(list)
    for _, count, clips in _batches(model, examples, items, counts, title):
        vectors[count].append(model.embed(clips))
    return {count: np.concatenate(parts) for count, parts in vectors.items()}


def rows_by_video(items: Sequence[Example]) -> dict[str, list[int]]:
    rows = collections.defaultdict(list)
    for row, item in enumerate(items):
        rows[item.video].append(row)
    return dict(sorted(rows.items()))


def smooth(
    scores: np.ndarray, items: Sequence[Example], seconds: float, causal: bool
) -> np.ndarray:
    """Averages each video's scores over time, as a timeline does. A gap counts for nothing."""
    smoothed = np.empty_like(scores)
    step_ms = np.mean([item.end_ms - item.start_ms for item in items])
    span = max(round(1000 * seconds / step_ms), 1)
    for rows in rows_by_video(items).values():
        # No window reaches across a gap of its own length, so a longer one need not be laid out.
        gaps = np.rint(np.diff([items[row].start_ms for row in rows]) / step_ms)
        steps = np.cumsum([0, *gaps.clip(1, span)]).astype(int)
        in_time = np.full((steps[-1] + 1, scores.shape[1]), np.nan)
        in_time[steps] = scores[rows]
        smoothed[rows] = moving_average(in_time, span, causal)[steps]
    return smoothed


def fit_probes(
    model: Embedder,
    examples: Examples,
    shots: Sequence[Example],
    counts: Sequence[int],
    labels: Sequence[str],
) -> dict[int, Probe]:
    vectors = embed(model, examples, shots, counts, "Fitting the probe")
    targets = np.array([labels.index(shot.label) for shot in shots])
    return {count: fit_probe(its, targets, len(labels)) for count, its in vectors.items()}


def rerank(nearness: np.ndarray, matches: np.ndarray, prompts: Prompts, top: int) -> np.ndarray:
    """Each of the `top` nearest classes scores its prompts' mean match probability, the rest 0."""
    sizes = np.array([len(texts) for texts in prompts.values()])
    by_class = np.add.reduceat(matches, np.cumsum(sizes) - sizes, axis=1) / sizes
    ranks = np.argsort(np.argsort(-nearness, axis=1, kind="stable"), axis=1)
    return np.where(ranks < top, by_class + np.finfo(np.float32).tiny, 0)


def predict(
    model: Embedder,
    examples: Examples,
    prompts: Prompts,
    counts: Sequence[int],
    rerank_top: int = 0,
    probes: Mapping[int, Probe] | None = None,
) -> dict[int, dict[str, Predictions]]:
    """Frame count -> method -> predictions, for COSINE and for the methods that were asked for."""
    protocol = examples.protocol
    classifier = PromptClassifier(model.embed_texts, prompts, model.temperature)
    texts = [text for its_texts in prompts.values() for text in its_texts]
    found: dict[tuple[int, str], list[np.ndarray]] = collections.defaultdict(list)
    kept: dict[int, list[np.ndarray]] = collections.defaultdict(list)
    for _, count, clips in _batches(model, examples, examples.items, counts, "Evaluating"):
        if rerank_top:
            vectors, matches = model.embed_and_match(clips, texts)
        else:
            vectors = model.embed(clips)
        scores = {COSINE: classifier.probabilities(vectors)}
        if rerank_top:
            scores[RERANK] = rerank(scores[COSINE], matches, prompts, rerank_top)
        if probes:
            scores[PROBE] = probes[count](vectors)
        for method, values in scores.items():
            found[count, method].append(values)
        if examples.already_cut:
            kept[count].append(vectors)
    predictions: dict[int, dict[str, Predictions]] = {count: {} for count in counts}
    for (count, method), parts in found.items():
        values = np.concatenate(parts, dtype=float)
        if protocol.smooth:
            values = smooth(values, examples.items, protocol.smooth, protocol.causal)
        its_vectors = np.concatenate(kept[count]) if kept and method == COSINE else None
        best = values.argmax(axis=1), values.max(axis=1)
        predictions[count][method] = Predictions(*best, its_vectors)
    return predictions

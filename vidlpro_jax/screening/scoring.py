"""How likely each frame is to be outside the body, from a model of pictures and texts."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from surgical_jax.errors import UserError
from surgical_jax.media.crop import is_blank
from surgical_jax.media.images import resize_square
from vidlpro_jax.inference.embedder import Embedder
from vidlpro_jax.prompts import Prompts, PromptSource, load_prompts

# A border is dark grey and noisy more often than it is black.
_BRIGHTEST_BORDER = 24
# A smaller lit patch is part of a dark scene, and would lose its context if it were enlarged.
_LEAST_SIDE = 0.4
_MARK_CONTRAST = 32
# A recorder that has lost its signal may still draw its clock or a message this near the edge.
_OVERLAY_BAND = 0.1


def _lit_span(lit: np.ndarray) -> slice:
    [places] = np.nonzero(lit)
    if not len(places) or places[-1] + 1 - places[0] < _LEAST_SIDE * len(lit):
        return slice(None)
    return slice(places[0], places[-1] + 1)


def as_judged(frame: np.ndarray, size: int) -> np.ndarray:
    """The frame without its black bars, squashed to a square.

    `media.crop` would also cut off a panel beside the endoscope's picture, which may show a face.
    """
    lit = frame.max(axis=-1) > _BRIGHTEST_BORDER
    return resize_square(frame[_lit_span(lit.any(axis=1)), _lit_span(lit.any(axis=0))], size)


def shows_nothing(frame: np.ndarray) -> bool:
    """Whether a frame is black or of one colour.

    `is_blank` alone also passes a slide that holds a line of text, which may be a patient's name.
    """
    if not is_blank(frame):
        return False
    background = np.median(frame[::4, ::4], axis=(0, 1))
    if background.max() <= _BRIGHTEST_BORDER:
        top, left = (round(_OVERLAY_BAND * side) for side in frame.shape[:2])
        frame = frame[top : frame.shape[0] - top, left : frame.shape[1] - left]
    return bool(np.abs(frame - background).max() <= _MARK_CONTRAST)


INSIDE, OUTSIDE = "inside", "outside"
PROMPTS: Prompts = {
    # They describe what tissue looks like. A prompt that names a kind of endoscopy also matches
    # the room when it is seen through the scope.
    INSIDE: [
        "an endoscopic view of organs and tissue inside the body",
        "a laparoscopic photo of wet pink tissue and yellow fat",
        "a close-up of glistening red organs with blood vessels",
        "a metal grasper pulling on wet tissue",
        "a close-up of pink mucosa",
    ],
    OUTSIDE: [
        "a photo of an operating room",
        "a photo of surgeons and nurses in gowns and masks",
        "a photo of a person",
        "a photo of a face",
        "a gloved hand",
        "surgical drapes and gauze",
        "blue or green surgical drapes",
        "a blurry photo of drapes in an operating room",
        "a patient's skin",
        "a photo of a room",
        "a floor or a ceiling with lights",
        "a blurry photo of a room",
        "a photo in a round frame",
        "a room seen through a peephole",
        "a photo of an object",
        "a photo of an animal",
        "a photo of food",
        "an outdoor photo",
        "a black and white photo",
        "a texture",
        "a microscope image",
        "a drawing",
        "a photo",
        "an x-ray or a scan",
        "a document or a name tag",
        "a computer screen",
        "a diagram or a chart",
        "a logo",
        "a presentation slide with text",
        "a title card with text",
        "text on a plain background",
        # The model reads, so a slide about surgery matches the inside prompts without these.
        "a lecture slide with text about surgery",
        "white text on a plain background about endoscopy",
        "a slide with bullet points about the liver and gallbladder",
        "a title card with the name of an operation",
        "a slide with text and a small picture of surgery",
    ],
}
# Vectors are turned into scores this many frames at a time, so that memory stays flat.
_FRAMES_AT_ONCE = 1024


def screening_prompts(source: PromptSource | None) -> Prompts:
    """The user's prompts, which replace the built-in ones of the same label."""
    if source is None:
        return PROMPTS
    given = load_prompts(source)
    prompts = {label.strip().lower(): texts for label, texts in given.items()}
    if unknown := prompts.keys() - PROMPTS.keys():
        raise UserError(
            f"The prompts have the label {min(unknown)!r}. For screening, label each prompt "
            f"{INSIDE} or {OUTSIDE}."
        )
    return PROMPTS | prompts


class FrameScorer:
    """A frame's score is the share of a softmax over all prompts that falls on the outside ones.

    The prompts of a label are not averaged, as those of a phase are: a face and a slide have
    nothing in common.
    """

    def __init__(self, model: Embedder, prompts: Prompts) -> None:
        self._model, self._first_outside = model, len(prompts[INSIDE])
        self._texts = model.embed_texts([*prompts[INSIDE], *prompts[OUTSIDE]])

    def scores_of_vectors(self, vectors: np.ndarray) -> np.ndarray:
        logits = vectors @ self._texts.T / self._model.temperature
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights[:, self._first_outside :].sum(axis=1) / weights.sum(axis=1)

    def scores(
        self, frames: Iterable[np.ndarray | None], known: dict[bytes, float]
    ) -> Iterator[float]:
        """A score for each frame: NaN for one that is lost, black or of one colour.

        `known` has the scores of earlier frames by their hash, and gains these. So the model sees
        a slide or a frozen picture only once.
        """
        frames = iter(frames)
        while True:
            keys, new = list[bytes | None](), dict[bytes, None]()
            clips = self._unseen(itertools.islice(frames, _FRAMES_AT_ONCE), known, keys, new)
            vectors = self._model.embed_videos(clips)
            if not keys:
                return
            if new:
                known.update(zip(new, self.scores_of_vectors(vectors).tolist(), strict=True))
            yield from (np.nan if key is None else known[key] for key in keys)

    def _unseen(
        self,
        frames: Iterable[np.ndarray | None],
        known: dict[bytes, float],
        keys: list[bytes | None],
        new: dict[bytes, None],
    ) -> Iterator[list[np.ndarray]]:
        """Clips of one picture. On the way, `keys` gains every frame's hash and `new` theirs."""
        for frame in frames:
            if frame is None or shows_nothing(frame):
                keys.append(None)
                continue
            keys.append(key := hashlib.sha256(frame.tobytes()).digest())
            if key not in known and key not in new:
                new[key] = None
                yield [as_judged(frame, self._model.preprocessing["image_size"])]

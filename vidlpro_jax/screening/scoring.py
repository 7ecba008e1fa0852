"""How likely each frame is to be outside the body, from a model of pictures and texts."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from surgical_jax.encoders.encoder import Clip, Encoder, Frame, Preprocessing
from surgical_jax.errors import UserError
from surgical_jax.media.crop import is_blank
from surgical_jax.media.identity import file_stamp
from surgical_jax.media.images import resize_square
from surgical_jax.nn.prediction import resolve_dtype, unusual_dtype
from surgical_jax.storage.buckets import is_bucket
from surgical_jax.storage.cache import digest
from surgical_jax.storage.files import PathLike
from surgical_jax.weights.bundle import locate_bundle
from surgical_jax.weights.named_models import is_a_place
from surgical_jax.weights.sources import read_config
from vidlpro_jax.inference.embedder import EachFrameOnce, Embedder, require_embedder
from vidlpro_jax.prompts import Prompts, PromptSource, load_prompts
from vidlpro_jax.weights.kinds import load_model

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


_loading = threading.Lock()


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


def _identity(model: PathLike | Embedder) -> str:
    """Tells models apart without loading them, so that a cached result comes at once."""
    if isinstance(model, Embedder):
        return " in ".join([model.fingerprint, *unusual_dtype(model).values()])
    if not isinstance(model, Path):
        return str(model)
    # A workdir keeps its weights in a subfolder.
    stamps = repr((model, file_stamp(model), file_stamp(model / "model")))
    return f"{model.name}-{hashlib.sha256(stamps.encode()).hexdigest()[:12]}"


def _is_synthetic(model: PathLike | Embedder) -> bool:
    """As its bundle says, so that a cached result needs no model."""
    if isinstance(model, Path):
        with contextlib.suppress(UserError, KeyError, TypeError):
            return bool(read_config(locate_bundle(model))["training"]["synthetic"])
    return isinstance(model, Embedder) and model.synthetic


class FrameScorer(Encoder):
    """A frame's vector is one score: the outside prompts' share of a softmax over all prompts.

    The prompts of a label are not averaged, as those of a phase are: a face and a slide have
    nothing in common. A model that is named is loaded when it is first needed.
    """

    width = 1
    # Twice what SigLIP takes, so that a round picture in a wide frame is not enlarged.
    preprocessing = Preprocessing(short_side=448)

    def __init__(self, model: PathLike | Embedder, prompts: Prompts, dtype: str) -> None:
        # Resolved here, since "auto" may mean another precision on a worker.
        self.dtype = resolve_dtype(dtype)
        if not isinstance(model, Embedder):
            dtype = dtype if self.dtype == "float32" else self.dtype
            if is_a_place(model) and not is_bucket(model):
                model = Path(model).expanduser().resolve()  # A cluster's workers start elsewhere.
        self.name = _identity(model) + ("" if dtype == "auto" else f" in {dtype}")
        self.fingerprint, self.synthetic = digest(self.name, prompts), _is_synthetic(model)
        self._model, self._prompts = model, prompts
        self._loaded: EachFrameOnce | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model for itself, on its own device or worker."""
        return self.__dict__ | {"_loaded": None}

    def load(self) -> EachFrameOnce:
        with _loading:
            if self._loaded is None:
                model = self._model
                if not isinstance(model, Embedder):
                    model = require_embedder(load_model(model, self.dtype), model)
                texts = model.embed_texts([*self._prompts[INSIDE], *self._prompts[OUTSIDE]])
                self._loaded = EachFrameOnce(functools.partial(self._scores, model, texts))
            return self._loaded

    def _scores(self, model: Embedder, texts: np.ndarray, frames: Iterable[np.ndarray]) -> Any:
        clips = ([as_judged(frame, model.preprocessing.image_size)] for frame in frames)
        shares = softmax(model.embed(clips) @ texts.T / model.temperature, axis=1)
        return shares[:, len(self._prompts[INSIDE]) :].sum(axis=1)

    def picture(self, frame: np.ndarray) -> Frame:
        return None if shows_nothing(frame) else frame

    def embed(self, clips: Iterable[Clip]) -> np.ndarray:
        return np.array(self.load()(clips))

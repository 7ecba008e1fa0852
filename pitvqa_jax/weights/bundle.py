"""A trained PitVQA++ with all that answering and scoring need, to and from its bundle."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pitvqa_jax.modeling.model import PitVqaConfig, merge_adapters, param_shapes, without_adapters
from pitvqa_jax.referral.calibration import Calibration
from pitvqa_jax.referral.familiar import Familiar
from pitvqa_jax.referral.second_opinion import SecondOpinion
from surgical_jax.media.images import Box
from surgical_jax.nn.tracing import kept
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import bundle as bundles
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, check_shapes, read_bundle
from surgical_jax.weights.provenance import Provenance
from surgical_jax.weights.tokenizer import Tokenizer

KIND = "pitvqa"
KEPT_ANSWERS = 500
_USAGE = (
    'import pitvqa_jax\n\nmodel = pitvqa_jax.load("FOLDER")\n'
    'model.ask("frame.png", ["Which phase is this?"])'
)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """A frame is shrunk to `short_side`, as the records were, then squashed to `image_size`.

    If the training pictures were cut from video frames, `crop` is the part that they show, and
    `cropped_sizes` has their widths and heights. `clip_seconds` are the lengths of the shortest,
    the median and the longest training clip.
    """

    image_size: int
    short_side: int | None = None
    answer_tokens: int = 64  # Generation stops here at the latest.
    crop: Box | None = None
    cropped_sizes: tuple[Sequence[int], ...] = ()
    clip_seconds: tuple[float, ...] = ()
    denial: tuple[int, ...] = ()  # See `generate.Denial`.

    def is_odd_length(self, seconds: float) -> bool:
        """Whether a clip's frames lie much closer or further apart than in any training clip."""
        known = self.clip_seconds
        return bool(seconds and known) and not known[0] / 2 <= seconds <= 2 * known[-1]


@dataclasses.dataclass(frozen=True)
class Description:
    """A bundle's config.json. `blind` gives each training question its commonest answer.

    `questions` are the commonest of them, as they were spelt. `answers` are the commonest
    training answers, from which generation guesses ahead.
    """

    model: PitVqaConfig
    preprocessing: Preprocessing
    training: Provenance = dataclasses.field(default_factory=Provenance)
    referral: Calibration = dataclasses.field(default_factory=Calibration)
    blind: dict[str, str] = dataclasses.field(default_factory=dict)
    questions: tuple[str, ...] = ()
    familiar: Familiar = dataclasses.field(default_factory=Familiar)
    answers: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Trained:
    description: Description
    params: trees.Params
    tokenizer: Tokenizer

    def described(self, **changes: Any) -> "Trained":
        description = dataclasses.replace(self.description, **changes)
        return dataclasses.replace(self, description=description)

    def merged(self) -> "Trained":
        """The same answers, from GPT-2's kernels with the adapters added in."""
        config, params = merge_adapters(self.description.model, self.params)
        return dataclasses.replace(self, params=params).described(model=config)

    def without_adapters(self) -> "Trained":
        """Another model, so the referral threshold and the probe go too."""
        config, params = without_adapters(self.description.model, self.params)
        referral = Calibration(note="The adapters are switched off.")
        familiar = dataclasses.replace(self.description.familiar, opinion=SecondOpinion())
        changed = dataclasses.replace(self, params=params)
        return changed.described(model=config, referral=referral, familiar=familiar)

    def to_bundle(self, data: str = "None.", scores: str = "None.") -> Bundle:
        """`data` and `scores` are sentences for the model card."""
        from surgical_jax.reports.training import model_card

        origin = self.description.training
        card = model_card("PitVQA++", _USAGE, origin.backbones, data, scores, origin.synthetic)
        return Bundle(KIND, dataclasses.asdict(self.description), self.params, self.tokenizer, card)


def as_description(stored: dict[str, Any], source: PathLike = "the model") -> Description:
    return bundles.restore_description(Description, stored, source)


def read_trained(source: PathLike) -> Trained:
    """A trained model's `description`, float32 `params` and `tokenizer`.

    Args:
        source: A bundle, a finished run's workdir, a gs:// address or a hub name.
    """
    return from_bundle(read_bundle(source, KIND), source)


def from_bundle(bundle: Bundle, source: PathLike) -> Trained:
    description = as_description(bundle.config, source)
    config, flat = description.model, trees.flatten(bundle.params)

    def check() -> bool:
        check_shapes(flat, param_shapes(config), source)
        return True

    kept(param_shapes, (config, {name: each.shape for name, each in flat.items()}), check)
    return Trained(description, bundle.params, bundle.tokenizer)

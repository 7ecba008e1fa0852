"""A `torch` export on its way back, without the referral that was fitted to other weights."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from pitvqa_jax.referral.calibration import Calibration
from pitvqa_jax.referral.familiar import PictureCheck
from pitvqa_jax.referral.second_opinion import SecondOpinion
from pitvqa_jax.weights.bundle import KIND
from surgical_jax.export.pytorch import is_torch_export, read_export
from surgical_jax.storage.files import PathLike
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import Bundle, read_bundle

logger = logging.getLogger(__name__)

# In the export's config.json: the fingerprint of the image encoder, as float32.
VISION_KEY = "vision_fingerprint"
FINE_TUNED = "It has been fine-tuned in PyTorch, so any earlier threshold was dropped."


def without_stale_referral(config: Mapping[str, Any], vision_changed: bool) -> dict[str, Any]:
    """config.json after fine-tuning. The check of pictures depends on the image encoder alone."""
    pictures = {"pictures": dataclasses.asdict(PictureCheck())} if vision_changed else {}
    referral = dataclasses.asdict(Calibration(note=FINE_TUNED))
    stale = pictures | {"opinion": dataclasses.asdict(SecondOpinion())}
    return {**config, "referral": referral, "familiar": config.get("familiar", {}) | stale}


def read_bundle_or_torch(source: PathLike, mapped: bool = False) -> Bundle:
    if not is_torch_export(source):
        return read_bundle(source, KIND, mapped=mapped)
    bundle, changed = read_export(source, KIND, "PitVQA++")
    config = dict(bundle.config)
    exported_vision = config.pop(VISION_KEY, None)
    if changed:
        vision_changed = trees.fingerprint(bundle.params.get("vision", {})) != exported_vision
        config = without_stale_referral(config, vision_changed)
        logger.warning(
            "%s has been fine-tuned, so it has no referral threshold%s. Make it a bundle with "
            "`pitvqa export`, then run `pitvqa calibrate`.",
            source,
            " and no check for unfamiliar pictures" * vision_changed,
        )
    return dataclasses.replace(bundle, config=config)

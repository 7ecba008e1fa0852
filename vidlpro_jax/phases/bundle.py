"""A phase model's bundle: its backbone, its own weights, and what they were fitted on."""

import dataclasses
import typing
from pathlib import Path
from typing import Any

import numpy as np

from surgical_jax.encoders.encoder import Preprocessing
from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike, write_json
from surgical_jax.weights import trees
from surgical_jax.weights.bundle import (
    open_bundle_tensors,
    read_bundle_config,
    restore_dataclass,
    save_tensors,
    write_card,
)
from surgical_jax.weights.provenance import Provenance, read_provenance
from vidlpro_jax.phases.backbone import Backbone, restore_backbone
from vidlpro_jax.phases.elapsed_time import ElapsedTimeBaseline
from vidlpro_jax.phases.frame_scores import Layout, Readout, all_familiar
from vidlpro_jax.phases.hmm import plain_evidence
from vidlpro_jax.phases.recogniser import Recogniser
from vidlpro_jax.phases.tracks import Nesting, TrackModel, TrackModels
from vidlpro_jax.weights.kinds import PHASES, is_phase_model

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class PhaseBundle:
    """The backbone's `preprocessing` says how the training frames were stored.

    `stored_fingerprint` is that of the weights as they were read, whatever their version.
    """

    labels: list[str]
    instruments: list[str]
    provenance: Provenance
    backbone: Backbone
    recogniser: Recogniser
    baseline: ElapsedTimeBaseline
    tracks: TrackModels = dataclasses.field(default_factory=dict)
    stored_fingerprint: str = ""

    @property
    def fingerprint(self) -> str:
        return self.stored_fingerprint or _fingerprint(self.backbone, _own_tensors(self))


def _fingerprint(backbone: Backbone, tensors: dict[str, Any]) -> str:
    further = {"tracks": tensors["tracks"]} if "tracks" in tensors else {}
    return trees.fingerprint({backbone.fingerprint: tensors["recogniser"]} | further)


def _as_tree(value: Any) -> Any:
    """Nested named tuples as nested dictionaries."""
    if not isinstance(value, tuple):
        return np.asarray(value)
    return {name: _as_tree(part) for name, part in value._asdict().items()}  # type: ignore[attr-defined]


def _from_tree(kind: Any, tree: Any) -> Any:
    if not isinstance(tree, dict):
        return int(tree.item()) if kind is int else tree
    fields = typing.get_type_hints(kind)
    return kind(**{name: _from_tree(part, tree[name]) for name, part in fields.items()})


def _own_tensors(bundle: PhaseBundle) -> dict[str, Any]:
    """Further tracks go by number, since their names are the user's."""
    tracks = {
        str(number): {
            key: _as_tree(x) for key, x in model._asdict().items() if isinstance(x, tuple)
        }
        for number, model in enumerate(bundle.tracks.values())
    }
    own = {"recogniser": _as_tree(bundle.recogniser), "clock": _as_tree(bundle.baseline)}
    return own | ({"tracks": tracks} if tracks else {})


def _track_model(labels: list[str], tree: dict[str, Any]) -> TrackModel:
    return TrackModel(
        labels,
        _from_tree(Recogniser, tree["recogniser"]),
        _from_tree(ElapsedTimeBaseline, tree["baseline"]),
        _from_tree(Nesting, tree["nesting"]) if "nesting" in tree else None,
    )


def _from_version_1(old: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """It has one readout, whose scores become log-likelihoods, and knows no unfamiliar frame."""
    weights, bias = old["readout"]["weights"], old["readout"]["bias"] - old["usual_scores"]
    readout = _as_tree(Readout(weights, bias, np.zeros(0), np.zeros((layout.token, 0))))
    appearance = _as_tree(plain_evidence(len(old["instrument_shares"])))
    added = {"readout": readout, "appearance": appearance, "partial_share": np.zeros(())}
    modes = {name: old[name] | added for name in ("offline", "causal")}
    for mode in modes.values():
        no_excerpts = {"excerpt_floor": np.zeros(()), "fading_seconds": np.ones(())}
        mode |= {"projection": mode["classifier"], "confidence": mode["confidence"] | no_excerpts}
    familiar = _as_tree(all_familiar(layout))
    return old | modes | {"readout": readout, "layout": _as_tree(layout), "familiar": familiar}


def write_phase_bundle(folder: Path, bundle: PhaseBundle, card: str) -> None:
    """Fills `folder`, which should come from `files.whole_directory`."""
    tensors = trees.flatten(_own_tensors(bundle) | {"backbone": bundle.backbone.params})
    save_tensors(folder / "model.safetensors", tensors)
    config = {
        "format_version": FORMAT_VERSION,
        "kind": PHASES,
        "labels": bundle.labels,
        "instruments": bundle.instruments,
        "tracks": [
            {"name": name, "labels": model.labels, "exclusive": model.exclusive}
            for name, model in bundle.tracks.items()
        ],
        "preprocessing": bundle.backbone.preprocessing.to_dict(),
        "backbone": bundle.backbone.description,
        "training": dataclasses.asdict(bundle.provenance),
        "fingerprint": bundle.fingerprint,
    }
    write_json(folder / "config.json", config)
    write_card(folder, card)


def read_phase_bundle(model: PathLike, dtype: str = "auto") -> PhaseBundle:
    config = read_bundle_config(model, PHASES, newest=FORMAT_VERSION)
    tensors = trees.nest({name: t.read() for name, t in open_bundle_tensors(model).items()})
    try:
        provenance, params = read_provenance(config["training"]), tensors.get("backbone", {})
        backbone = restore_backbone(config["backbone"], params, provenance, dtype)
        stored = tensors["recogniser"]
        current = (
            _from_version_1(stored, backbone.layout) if config["format_version"] < 2 else stored
        )
        bundle = PhaseBundle(
            labels=config["labels"],
            instruments=config["instruments"],
            provenance=provenance,
            backbone=backbone.reading(restore_dataclass(Preprocessing, config["preprocessing"])),
            recogniser=_from_tree(Recogniser, current),
            baseline=_from_tree(ElapsedTimeBaseline, tensors["clock"]),
            tracks={
                each["name"]: _track_model(each["labels"], tensors["tracks"][str(number)])
                for number, each in enumerate(config.get("tracks", ()))
            },
            stored_fingerprint=_fingerprint(backbone, tensors),
        )
        whole = bundle.fingerprint == config["fingerprint"]
    except KeyError as error:
        raise UserError(f"{model} lacks {error}. Copy it again, or run `vidlpro fit`.") from error
    named = len(bundle.labels) + len(bundle.instruments)
    if not whole or named != len(bundle.recogniser.readout.bias):
        raise UserError(
            f"config.json and model.safetensors in {model} do not belong together. Copy it again."
        )
    return bundle


def takes_arrays(model: PathLike) -> bool:
    """Whether it is a phase model that was fitted to the user's own features."""
    config = (
        read_bundle_config(model, PHASES, newest=FORMAT_VERSION) if is_phase_model(model) else {}
    )
    return "features_fps" in config.get("backbone", {})

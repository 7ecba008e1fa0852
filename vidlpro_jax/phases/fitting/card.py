"""A phase model's card: what another site must know before it uses or adapts the model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from surgical_jax.reports.training import model_card
from surgical_jax.tables.formatting import Table, as_markdown, as_text
from surgical_jax.timeline.track import INSTRUMENTS, PHASES
from vidlpro_jax.phases.backbone import GivenFeatures
from vidlpro_jax.phases.bundle import PhaseBundle
from vidlpro_jax.phases.fitting.report import headline_table, track_tables
from vidlpro_jax.phases.labelled_features import LabelledFeatures

_USAGE = 'import vidlpro_jax\n\nmodel = vidlpro_jax.load("FOLDER")\nmodel.phases("operation.{}")'
_ADAPTING = (
    "The scores hold for operations like these. At another site, label some of your own and run "
    "`vidlpro evaluate`. `vidlpro fit --init_from FOLDER` adapts the model to them, and `--rename` "
    "gives its labels your names."
)


def _counts(bundle: PhaseBundle, videos: Sequence[LabelledFeatures]) -> Iterator[list[str]]:
    labels = {PHASES: bundle.labels, INSTRUMENTS: bundle.instruments}
    for track, names in (labels | {k: x.labels for k, x in bundle.tracks.items()}).items():
        flags = (
            {PHASES: x.targets(len(names)), INSTRUMENTS: x.instruments, **x.tracks}[track]
            for x in videos
        )
        frames = np.array([(each == 1).sum(axis=0) for each in flags])
        for name, its in zip(names, frames.T, strict=False):
            operations = {videos[index].operation for index in np.flatnonzero(its).tolist()}
            yield [track, name, f"{len(operations):,}", f"{its.sum():,}"]


def _input(bundle: PhaseBundle) -> str:
    backbone, stored = bundle.backbone, bundle.backbone.preprocessing
    if isinstance(backbone, GivenFeatures):
        return f"{backbone.width} features a frame from the fitting site's own backbone, not video"
    size = f", shrunk to a short side of {stored.short_side} pixels" * bool(stored.short_side)
    return f"Video{size}, without its black border"


def phase_card(
    bundle: PhaseBundle, videos: Sequence[LabelledFeatures], learnt: str, results: Mapping[str, Any]
) -> str:
    """`results` must be anonymous."""
    minutes = [(x.seconds[-1] + x.step_seconds) / 60 for x in videos if not x.scattered]
    about: Table = [
        ["About", ""],
        ["Procedure", results["procedure"] or "Not stated"],
        ["Cameras", results["cameras"] or "Not stated"],
        ["Learnt from", learnt],
        [
            "Minutes a video",
            "{1:.1f}, from {0:.1f} to {2:.1f}".format(*np.quantile(minutes, [0, 0.5, 1])),
        ],
        ["Input", _input(bundle)],
        ["Frames a second", f"{bundle.backbone.preprocessing.fps:g}"],
    ]
    if start := results["init_from"]:
        about.append(["Started from", f"The phase model {start['weights'][:12]}"])
        about.append(["Operations seen before", f"{start['operations']:,}"])
    counts = [["Track", "Label", "Operations", "Frames"], *_counts(bundle, videos)]
    data = "\n".join([as_markdown(about), as_markdown(counts), _ADAPTING])
    tables = map(as_text, [headline_table(results), *track_tables(results)])
    scores = "\n".join([*results["warnings"], f"{results['tested']}.", "\n\n".join(tables)])
    usage = _USAGE.format("npy" if isinstance(bundle.backbone, GivenFeatures) else "mp4")
    provenance = bundle.provenance
    return model_card(
        "A phase model", usage, provenance.backbones, data, scores, provenance.synthetic
    )

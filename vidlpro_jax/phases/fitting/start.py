"""Another site's phase model as the start of a fit. It takes only what the bundle holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from surgical_jax.errors import UserError, unknown
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.labels import find_label
from surgical_jax.tables.reader import read_table
from surgical_jax.timeline.track import INSTRUMENTS, PHASES, TrackNames
from vidlpro_jax.phases import hmm
from vidlpro_jax.phases.bundle import PhaseBundle, read_phase_bundle
from vidlpro_jax.phases.elapsed_time import ElapsedTimeBaseline
from vidlpro_jax.phases.frame_scores import Readout
from vidlpro_jax.phases.recogniser import Recogniser
from vidlpro_jax.phases.tracks import Nesting

# The other site's readout counts as so many of one's own videos, and its HMM as so many.
_READOUT_VIDEOS, _HMM_VIDEOS = 2, 10


class Start(NamedTuple):
    """One recogniser of that model. `phases` and `instruments` [its, ours] are 1 for a match."""

    recogniser: Recogniser
    baseline: ElapsedTimeBaseline
    phases: np.ndarray
    instruments: np.ndarray
    nesting: Nesting | None = None

    @property
    def is_unchanged(self) -> bool:
        """Whether its labels are ours, one for one."""
        return all(np.array_equal(x, np.eye(len(x))) for x in (self.phases, self.instruments))

    @property
    def columns(self) -> np.ndarray:
        """Turns its scores into ours. They are standardised, and so is the sum of merged ones."""
        (phases, ours), instruments = self.phases.shape, self.instruments.shape
        joined = np.pad(self.phases, ((0, instruments[0]), (0, instruments[1])))
        joined[phases:, ours:] = self.instruments
        return joined / np.sqrt(np.maximum(joined.sum(axis=0), 1))

    def visits(self) -> list[hmm.Visits]:
        """Courses of the operation, drawn from its HMM, which stand in for its labels."""
        rng, found = np.random.default_rng(0), []
        for _ in range(_HMM_VIDEOS):
            phases, seconds = hmm.sample_visits(self.recogniser.workflow, rng)
            if (kept := self.phases[phases].sum(axis=1) > 0).any():
                found.append(
                    hmm.joined_visits(self.phases.argmax(axis=1)[phases[kept]], seconds[kept])
                )
        return found

    def blended(self, theirs: Readout, ours: Readout, videos: np.ndarray) -> Readout:
        """`videos` counts, for each score, those of our own videos that taught it."""
        columns, count = self.columns, self.phases.shape[1]
        share = np.where(columns.any(axis=0), videos / (videos + _READOUT_VIDEOS), 1)

        def mixed(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> np.ndarray:
            return ((1 - share) * old + share * new).astype(np.float32)

        attention = ours.attention
        if theirs.attention.size:
            old = theirs.attention @ self.instruments / np.maximum(self.instruments.sum(axis=0), 1)
            attention = mixed(old, attention if attention.size else old, share[count:])
        weights = mixed(theirs.weights @ columns, ours.weights, share)
        return Readout(
            weights, mixed(theirs.bias @ columns, ours.bias, share), ours.lags, attention
        )


@dataclasses.dataclass(frozen=True)
class Source:
    """A model to start from. `renames` has our name for some of its labels, or "" to drop one."""

    bundle: PhaseBundle
    renames: Mapping[str, str]

    @property
    def _own(self) -> dict[str, TrackNames]:
        bundle = self.bundle
        main = {PHASES: TrackNames(bundle.labels, True)}
        main[INSTRUMENTS] = TrackNames(bundle.instruments, False)
        return main | {k: TrackNames(x.labels, x.exclusive) for k, x in bundle.tracks.items()}

    @property
    def tracks(self) -> dict[str, TrackNames]:
        """The labels of each, phases and instruments too, as they are renamed."""
        return {
            name: TrackNames(list(filter(None, dict.fromkeys(map(self._renamed, labels)))), kind)
            for name, (labels, kind) in self._own.items()
        }

    def describe(self) -> dict[str, Any]:
        bundle = self.bundle
        return {"weights": bundle.fingerprint, "operations": len(bundle.provenance.operations)}

    def _renamed(self, label: str) -> str:
        return self.renames.get(label, label)

    def starts(self, tracks: Mapping[str, TrackNames]) -> dict[str, Start]:
        """For the phases and each further track. `tracks` are all that the new model has."""

        def matches(name: str) -> np.ndarray:
            ours, theirs = tracks[name].labels, self._own[name].labels
            found = [find_label(self._renamed(label), ours) for label in theirs]
            return np.equal.outer(np.array(found, object), np.array(ours, object)).astype(float)

        bundle, phases = self.bundle, matches(PHASES)
        found = {PHASES: Start(bundle.recogniser, bundle.baseline, phases, matches(INSTRUMENTS))}
        for name in bundle.tracks.keys() & tracks.keys():
            (_, recogniser, baseline, nesting), own = bundle.tracks[name], matches(name)
            if nesting:
                nesting = nesting._replace(holds=phases.T @ nesting.holds @ own)
                found[name] = Start(recogniser, baseline, own, np.zeros((0, 0)), nesting)
            else:
                found[name] = Start(recogniser, baseline, phases, own)
        return found


def _read_renames(table: PathLike, bundle: PhaseBundle) -> dict[str, str]:
    """From rows of `from` and `to`. Each `from` must be a label of the model, in any track."""
    further = (label for model in bundle.tracks.values() for label in model.labels)
    labels: Sequence[str] = list(dict.fromkeys([*bundle.labels, *bundle.instruments, *further]))
    renames: dict[str, str] = {}
    for row in read_table(table, ("from", "to")):
        if (old := find_label(row.text("from"), labels)) is None:
            raise UserError(
                f"{row.where}: {unknown('label of the model', row.text('from'), labels)}"
            )
        if renames.setdefault(old, new := row.text("to", allow_empty=True)) != new:
            raise UserError(f"{row.where} gives {old!r} a second name. A label cannot be split.")
    return renames


def read_source(model: PathLike | None, rename: PathLike | None) -> Source | None:
    if model is None:
        if rename:
            raise UserError("--rename renames the labels of --init_from. Name that model too.")
        return None
    bundle = read_phase_bundle(model)
    return Source(bundle, _read_renames(rename, bundle) if rename else {})

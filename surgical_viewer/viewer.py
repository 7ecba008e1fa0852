"""One running viewer: its cases, the user's corrections, and what the models make of them."""

import contextlib
import dataclasses
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from surgical_jax.errors import UserError
from surgical_jax.weights.named_models import find_named
from surgical_viewer.asking import what_is_seen
from surgical_viewer.catalogue import Catalogue, ListedCase
from surgical_viewer.fitting.job import FitJob
from surgical_viewer.following import following
from surgical_viewer.reading.readings import Readings, Shown
from surgical_viewer.reading.settings import DESCRIPTIONS, FITTED_MODEL, NAMED_MODEL, Settings
from surgical_viewer.session import Session, prompts_as_text
from vidlpro_jax.inference.search import Example, search_recordings
from vidlpro_jax.labels.corrections import Corrections, checked_corrections, checked_lanes
from vidlpro_jax.labels.folder import HOW_TO_MERGE, LabelFolder
from vidlpro_jax.labels.naming import distinct
from vidlpro_jax.phases.fitting.fit import DEFAULT_BACKBONE
from vidlpro_jax.phases.model import PhaseModel

_IN_ONE, _IN_ALL = 6, 24  # Moments that a search gives.


class Viewer:
    """Uploads and a fit's frames go to a folder that only this user can read, until it stops."""

    def __init__(self, session: Session) -> None:
        self.session, self._syncing = session, threading.Lock()
        self._changing, self._asking = threading.RLock(), threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="surgical-viewer-")
        scratch = Path(self._scratch.name)
        self.catalogue = Catalogue(session.videos, scratch / "uploads")
        self.labels = LabelFolder(session.labels, self.catalogue.usable())
        self.fit = FitJob(self.labels, scratch, self._use_fitted)
        models = {
            DESCRIPTIONS: session.vidlpro,
            NAMED_MODEL: session.phase_model,
            FITTED_MODEL: self.fit.kept_model(),
        }
        self.models: dict[str, Any] = {source: model for source, model in models.items() if model}
        source = [None, *self.models][-1]
        self.settings = Settings(source, prompts_as_text(session.prompts), session.prompts)
        self._corrections: dict[str, Corrections] = {}
        self._synced: object = None
        self._named: object = None
        self.readings = Readings(self.catalogue, self.settings.predictor(self.models), session)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        results = following(self.session.timelines, self.labels)
        with self._scratch, contextlib.closing(self.readings), results:
            self.readings.start()
            try:
                yield
            finally:
                self.fit.cancel()

    def corrections(self) -> Mapping[str, Corrections]:
        """Every case's, after taking in what others have done to the labels and the videos."""
        with self._syncing:
            self.labels.refresh()
            cases = list(self.catalogue)
            if rewritten := [each for each in cases if each.was_rewritten()]:
                self.readings.forget(rewritten)
            if self._synced != (now := (self.labels.generation, len(cases))) or rewritten:
                before, self._synced = self._corrections, now
                self._corrections = {each.id: self.labels.corrections(each) for each in cases}
                for case_id, corrections in self._corrections.items():
                    if before.get(case_id) != corrections:
                        self.catalogue.touch(case_id)
            if self._named != (named := (self.labels.naming.renames, self._predicted_phases())):
                self._named = named
                for each in cases:
                    self.catalogue.touch(each.id)
            return self._corrections

    def in_own_words(self, prediction: Shown | None) -> Shown | None:
        """With its phases as the user has renamed and merged them."""
        if not prediction:
            return None
        return prediction.renamed(self.labels.model_names(prediction.labels, prediction.weights))

    def prediction(self, listed: ListedCase) -> Shown | None:
        return self.in_own_words(self.readings.prediction(listed))

    def _predicted_phases(self) -> list[str]:
        if predictor := self.readings.predictor:
            models = {(tuple(predictor.labels), predictor.settings["weights"]): None}
        else:
            stored = filter(None, (self.readings[each].prediction for each in self.catalogue))
            models = dict.fromkeys((tuple(each.labels), each.weights) for each in stored)
        return [name for model in models for name in self.labels.model_names(*model).values()]

    def phases(self) -> list[str]:
        """Those on offer, in the order of their numbers."""
        return distinct([*self.labels.naming.phases, *self._predicted_phases(), *self.labels.used])

    def remove_phase(self, name: str) -> None:
        self.corrections()
        if name in self._predicted_phases():
            raise UserError(f"The model predicts “{name}”. {HOW_TO_MERGE}")
        self.labels.name_phases([each for each in self.phases() if each != name], removed=name)

    def rename_phase(self, old: str, new: str, merge: bool) -> None:
        self.corrections()
        self.labels.rename(old, new, self.phases(), merge)

    def _fix_numbers(self) -> None:
        """The phases of the user's own table are numbered by time, which an edit would change."""
        self.labels.refresh()
        phases = self.phases()
        if not self._predicted_phases() and len(self.labels.naming.phases) < len(phases):
            with contextlib.suppress(UserError):  # A table may have names that the page may not.
                self.labels.name_phases(phases)

    def correct(
        self,
        listed: ListedCase,
        revision: str,
        segments: Any,
        reviewed: bool,
        tracks: Mapping[str, Any] | None = None,
        **origin: Any,
    ) -> Corrections:
        """Without `tracks`, those stay. `origin` is `guided` and `replaces`, as for `save`."""
        seconds = listed.seconds or listed.measure()
        self._fix_numbers()
        lanes = (
            self.labels.corrections(listed).lanes
            if tracks is None
            else checked_lanes(tracks, seconds)
        )
        corrections = checked_corrections(segments, reviewed, seconds, lanes)
        saved = self.labels.save(listed, revision, corrections, **origin)
        # If it is undone before the next poll, that finds no change, though a tab may have seen it.
        self.catalogue.touch(listed.id)
        return saved

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        with self._changing:
            settings = self.settings.changed(changes, list(self.models))
            predictor = settings.predictor(self.models)
            self.settings = settings
            before = self.readings.predictor
            if (predictor and predictor.settings) != (before and before.settings):
                self.readings.use(predictor)

    def _use_fitted(self, model: PhaseModel) -> None:
        with self._changing:
            self.models = self.models | {FITTED_MODEL: model}
            self.change_settings({"source": FITTED_MODEL})
        self.readings.read(c for c in self.catalogue if not self.labels.corrections(c).reviewed)

    def start_fit(self) -> None:
        """It reads frames as the model in use does, so that features in the cache serve again."""
        self._fix_numbers()
        if self.labels.problem:
            raise UserError(self.labels.problem)
        reviewed = {}  # Two copies of a video can share their labels, and must count as one.
        for listed in self.catalogue.usable():
            if (labels := self.labels.find(listed)) and labels.corrections.reviewed:
                reviewed[labels.video] = listed, labels
        frames, backbone = dict[str, Any](), DEFAULT_BACKBONE
        if model := self.models.get(FITTED_MODEL) or self.models.get(NAMED_MODEL):
            frames = {
                key: getattr(model.preprocessing, key) for key in ("fps", "short_side", "crop")
            }
            described = model.bundle.backbone.description
            name = described.get("embedder") or described["name"]
            backbone = name if "embedder" in described or find_named(name) else backbone
        self.fit.start(
            list(reviewed.values()),
            backbone=self.session.backbone or backbone,
            cache=self.session.cache,
            frames=frames | ({"fps": self.session.fps} if self.session.fps else {}),
        )

    def search(
        self, query: str | Example, within: ListedCase | None, again: bool
    ) -> dict[str, Any]:
        """Cases that have not been read are passed over. If it is the only one, it is read.

        A search of all cases leaves out an example's own, whose pictures would crowd out the rest.
        """
        model: Any = self.session.vidlpro
        predictor, options = self.readings.predictor, dict[str, Any]()
        if isinstance(query, Example) and predictor and predictor.encoder is not model:
            model, options["step"] = predictor.encoder, predictor.settings["step"]
        if not model:
            raise UserError(
                "Search needs a model as --vidlpro, and for words one that embeds text."
            )
        if isinstance(query, str) and not query.strip():
            raise UserError("Type what you are looking for.")
        # Asked first, since a reading that ends in between must not look like a cancelled one.
        waiting = bool(within and self.readings.queue.state(within.id))
        own = query.source if isinstance(query, Example) else None
        cases = [within] if within else [x for x in self.catalogue.usable() if x.case != own]
        by_name, unread = {str(each.case): each for each in cases}, list[dict[str, str]]()
        options |= {"cache": self.session.cache, "skipped": unread, "only_cached": True}
        top = _IN_ONE if within else _IN_ALL
        best = search_recordings(model, [x.usable() for x in cases], query, top, **options)
        searched = len(cases) - len(unread)
        if within and not searched and not again:
            if model is self.session.vidlpro:
                self.readings.read(cases, first=True, search=True)
            else:
                self.readings.read_for_review(within)
            waiting = True
        moments = [
            {"case": by_name[m.video].id, "name": by_name[m.video].name}
            | {"time": m.time, "start": m.start, "end": m.end, "score": m.score}
            for m in best
        ]
        return {
            "text": None if own else query,
            "case": within and within.id,
            "moments": moments,
            "searched": searched,
            "unsearched": len(cases) - searched,
            "waiting": waiting and not searched,
        }

    def ask(
        self, listed: ListedCase, time: float, question: str, seconds: float = 0
    ) -> dict[str, Any]:
        """About the frame at `time`, or about a clip of `seconds` around it."""
        if not self.session.pitvqa:
            raise UserError("Questions need a PitVQA++ model, as --pitvqa.")
        seen, place = what_is_seen(listed, time, seconds)
        with self._asking:
            (reply,) = self.session.pitvqa.ask(seen, question)
        return place | dataclasses.asdict(reply) | {"explanation": reply.explanation}

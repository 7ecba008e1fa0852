"""The runs behind the studies. They share a folder, so a run that two need is made once."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from input_pipeline.questions.records import QuestionRecords
from input_pipeline.records.store import read_info
from input_pipeline.synthetic.demo_records import demo_questions
from pitvqa_jax.evaluation.benchmark import score_records
from pitvqa_jax.modeling.text import training_texts
from pitvqa_jax.training.build import starting_point
from pitvqa_jax.training.task import AnsweringTask
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.errors import UserError
from surgical_jax.storage.files import exclusive, read_json, whole_directory, write_json
from surgical_jax.training import trainer
from surgical_jax.training.config import load_config
from surgical_jax.training.storage.run_record import earlier_settings, has_finished, with_settings
from surgical_jax.training.storage.workdir import Workdir
from surgical_jax.weights.bundle import read_bundle_config
from surgical_jax.weights.tokenizer import byte_tokenizer

log = logging.getLogger(__name__)

Settings = Mapping[str, Any]
Results = dict[str, Any]

# The shortened schedules on synthetic data, unless the user sets a length.
_DEMO_FIRST_STEPS = 700
_DEMO_SECOND_STEPS = 120
_DEMO_SCORED_FRAMES = 40


class UnfinishedError(UserError):
    """Gathering met work that is still to be done."""


@dataclasses.dataclass(frozen=True)
class Runs:
    """Trains the config `spec` with the user's `overrides`, under `folder`.

    Without data.path both datasets are synthetic. With `gathering`, finished runs are read and
    nothing is trained or scored. Several processes may share the folder.
    """

    spec: str
    overrides: Settings
    folder: Path
    second_data: str | None = None
    gathering: bool = False

    def _turn(self, name: str) -> contextlib.AbstractContextManager[bool]:
        """The first task of an array to need something makes it, and the others wait."""
        waiting = f"Waiting for another task to finish {name}."
        return exclusive(self.folder / ".locks" / name, waiting, wait=True)

    @functools.cached_property
    def config(self) -> Any:
        return load_config(self.spec, self.overrides)

    @property
    def is_demo(self) -> bool:
        return not self.config.data.path

    @functools.cached_property
    def datasets(self) -> tuple[str, ...]:
        if self.is_demo:
            domains = ("endoscopic", "robotic")
            with self._turn("data"):
                return tuple(demo_questions(self.folder / "data" / name, name) for name in domains)
        return tuple(filter(None, (self.config.data.path, self.second_data)))

    def _config(self, settings: Settings) -> Any:
        # The preset is spelt out, since naming data would otherwise switch it.
        name = self.spec.removesuffix(f":{self.config.preset}")
        # A study compares what the decoders say, which a probe must not put right.
        changes = {**self.overrides, **settings, "probe.overrules": False}
        return load_config(f"{name}:{self.config.preset}", changes)

    def check(self, settings: Settings) -> None:
        """Raises now what a run with these settings would raise hours from now."""
        starting_point(self._config(settings))

    def _schedule(self, steps: int) -> Settings:
        if not self.is_demo or {"train.steps", "train.epochs"} & self.overrides.keys():
            return {}
        frames = self.config.evaluation.final_frames or _DEMO_SCORED_FRAMES
        return {"train.steps": steps, "train.eval_every": 0, "evaluation.final_frames": frames}

    def _train(self, name: str, seed: int, settings: Settings) -> Path:
        workdir = self.folder / "runs" / f"{name}-seed{seed}"
        config = self._config({**settings, "seed": seed})
        if self.gathering:
            fingerprint = read_info(config.data.path, "questions").fingerprint
            config = with_settings(config, earlier_settings(Workdir(workdir), config.to_dict()))
            if not has_finished(Workdir(workdir), config.to_dict(), fingerprint):
                raise UnfinishedError(f"{workdir} has not finished.")
            return workdir
        log.info("Run %s", workdir.name)
        with self._turn(workdir.name):
            trainer.train(config, workdir, AnsweringTask)
        return workdir

    def _shared_tokenizer(self) -> Settings:
        """A new tokenizer must know the second dataset's words too, as a pretrained one does."""
        model, folder = self.config.model, self.folder / "tokenizer"
        if model.decoder_init or model.tokenizer or self.config.train.init_from:
            return {}
        pairs = (QuestionRecords(path, "train").all_pairs() for path in self.datasets)
        with self._turn("tokenizer"):
            if not folder.exists():
                with whole_directory(folder) as draft:
                    byte_tokenizer(itertools.chain(*map(training_texts, pairs))).save(draft)
        return {"model.tokenizer": str(folder)}

    def first(self, seed: int) -> Path:
        """Full fine-tuning on the first dataset."""
        tokenizer = self._shared_tokenizer()
        settings = {"data.path": self.datasets[0], "adapters.method": "full"}
        settings |= {**tokenizer, **self._schedule(_DEMO_FIRST_STEPS)}
        return self._train("first" if tokenizer else "full", seed, settings)

    def second(self, name: str, seed: int, settings: Settings) -> Path:
        """Adapts that model to the second dataset."""
        first = self.first(seed)
        start = {"data.path": self.datasets[1], "train.init_from": str(first)}
        # Lengthening a study changes the first model, and what was adapted from it must not resume.
        name += f"-from-{read_bundle_config(first, 'pitvqa')['fingerprint'][:6]}"
        schedule = self._schedule(_DEMO_SECOND_STEPS)
        return self._train(f"second-{name}", seed, {**settings, **start, **schedule})

    def variant(self, name: str, seed: int, settings: Settings) -> Path:
        """Adapters need something to adapt. The demo has no backbones, so it trains them first."""
        return (self.second if self.is_demo else self._train)(name, seed, settings)

    def on_first_dataset(self, workdir: Path, split: str) -> Results:
        """A finished run's scores on the first dataset, kept until its weights change."""
        path = workdir / "first-dataset.json"
        weights = read_bundle_config(workdir, "pitvqa")["fingerprint"]
        if not path.exists() or read_json(path)["weights"] != weights:
            if self.gathering:
                raise UnfinishedError(f"{workdir} has not been scored on the first dataset.")
            trained = read_trained(workdir)
            most = read_json(workdir / "config.json")["config"]["evaluation"]["final_frames"]
            scored = score_records(trained, self.datasets[0], split, most, controls=False)
            write_json(path, scored.results | {"weights": weights})
        return read_json(path)

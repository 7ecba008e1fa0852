"""What each study compares: the paper's Tables I, II and III.

A study runs in one process, or as a job array with one task for each variant and seed.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.records.store import read_info
from pitvqa_jax.modeling.model import is_adapter
from pitvqa_jax.studies.runs import Results, Runs, Settings, UnfinishedError
from pitvqa_jax.training.build import starting_point
from surgical_jax.errors import UserError
from surgical_jax.storage.files import read_json
from surgical_jax.weights.bundle import open_bundle_tensors

METHOD_NAMES = {
    "full": "Full fine-tuning",
    "lora": "LoRA",
    "mora": "MoRA",
    "molora": "MoLoRA",
    "vector_molora": "Vector-MoLoRA",
}
# The first and last rank of MoRA and of LoRA. The ranks fall evenly, every second of 12 layers.
RANK_VECTORS = (
    ((80, 40), (40, 20)),
    ((72, 32), (36, 16)),
    ((64, 24), (32, 12)),
    ((56, 16), (28, 8)),
    ((56, 16), (18, 8)),
    ((36, 16), (28, 8)),
    ((18, 8), (18, 8)),
)


@dataclasses.dataclass(frozen=True)
class Arm:
    """A row of a study. Each dataset's name has that row's results for every seed.

    `records` are those of its last dataset.
    """

    label: str
    decoder_parameters: int
    results: dict[str, list[Results]]
    records: str = ""


@dataclasses.dataclass(frozen=True)
class Variant:
    """A row that is yet to be run. `run(seed)` gives its workdir and each dataset's results."""

    label: str
    run: Callable[[int], tuple[Path, dict[str, Results]]]


def fit_ranks(first: int, last: int, layers: int) -> tuple[int, ...]:
    """The paper's twelve ranks, read at even depths for a decoder of another size."""
    twelve = np.repeat(np.linspace(first, last, 6).round().astype(int), 2)
    return tuple(twelve[np.linspace(0, 11, layers).round().astype(int)].tolist())


def _results(workdir: Path) -> Results:
    return read_json(workdir / "results.json")


def _trained_in_decoder(workdir: Path) -> int:
    sizes = {name: math.prod(x.shape) for name, x in open_bundle_tensors(workdir).items()}
    adapters = sum(size for name, size in sizes.items() if is_adapter(name))
    return adapters or sum(size for name, size in sizes.items() if name.startswith("decoder/"))


def _variant(runs: Runs, label: str, name: str, settings: Settings) -> Variant:
    def run(seed: int) -> tuple[Path, dict[str, Results]]:
        workdir = runs.variant(name, seed, settings)
        return workdir, {"": _results(workdir)}

    runs.check(settings)
    return Variant(label, run)


def _adapter_variants(runs: Runs) -> list[Variant]:
    return [
        _variant(runs, label, name, {"adapters.method": name})
        for name, label in METHOD_NAMES.items()
    ]


def _rank_variants(runs: Runs) -> list[Variant]:
    layers, configured = starting_point(runs.config).model.decoder.layers, runs.config.adapters
    variants = []
    for ends in RANK_VECTORS:
        mora, lora = (fit_ranks(first, last, layers) for first, last in ends)
        label = f"MoRA {mora[0]} to {mora[-1]}, LoRA {lora[0]} to {lora[-1]}"
        name = f"mora{ends[0][0]}-lora{ends[1][0]}"
        if (mora, lora) == (tuple(configured.mora_ranks), tuple(configured.lora_ranks)):
            name = "vector_molora"
        vectors = {"adapters.mora_ranks": mora, "adapters.lora_ranks": lora}
        variants.append(
            _variant(runs, label, name, {"adapters.method": "vector_molora", **vectors})
        )
    return variants


def _forgetting_variants(runs: Runs) -> list[Variant]:
    methods = ("full", "vector_molora")
    runs.check({"adapters.method": methods[1]})
    if len(runs.datasets) < 2:
        raise UserError("The forgetting study needs a second dataset: pass --second_data RECORDS.")
    read_info(runs.datasets[1], "questions")

    def before(seed: int) -> tuple[Path, dict[str, Results]]:
        workdir = runs.first(seed)
        return workdir, {"First dataset": _results(workdir)}

    def after(method: str, seed: int) -> tuple[Path, dict[str, Results]]:
        split = _results(runs.first(seed))["split"]
        workdir = runs.second(method, seed, {"adapters.method": method})
        first = runs.on_first_dataset(workdir, split)
        return workdir, {"First dataset": first, "Second dataset": _results(workdir)}

    adapted = (Variant(METHOD_NAMES[name], functools.partial(after, name)) for name in methods)
    return [Variant("Before adapting", before), *adapted]


# Listing a study's variants checks their settings, and trains nothing.
VARIANTS = {
    "adapters": _adapter_variants,
    "ranks": _rank_variants,
    "forgetting": _forgetting_variants,
}


def run_study(study: str, runs: Runs, seeds: Sequence[int]) -> list[Arm]:
    """Trains whatever has not finished."""
    arms = []
    for variant in VARIANTS[study](runs):
        workdirs, scores = zip(*map(variant.run, seeds), strict=True)
        results = {dataset: [seed[dataset] for seed in scores] for dataset in scores[0]}
        adapted = runs.is_demo or len(results) > 1
        records = runs.datasets[-1 if adapted else 0]
        arms.append(Arm(variant.label, _trained_in_decoder(workdirs[0]), results, records))
    return arms


@dataclasses.dataclass(frozen=True)
class ArrayTask:
    number: int
    variant: Variant
    seed: int

    def __str__(self) -> str:
        return f"{self.number:>3}  {self.variant.label}, seed {self.seed}"

    def run(self) -> Path:
        return self.variant.run(self.seed)[0]


def array_tasks(study: str, runs: Runs, seeds: Sequence[int]) -> list[ArrayTask]:
    """A variant's seeds are neighbours, so the runs that others start from come first."""
    pairs = itertools.product(VARIANTS[study](runs), seeds)
    return [ArrayTask(number, *pair) for number, pair in enumerate(pairs)]


def pick_task(tasks: Sequence[ArrayTask], number: int) -> ArrayTask:
    if not 0 <= number < len(tasks):
        raise UserError(
            f"There is no task {number}. With these --seeds the study has {len(tasks)}: "
            f"submit it with --array=0-{len(tasks) - 1}."
        )
    return tasks[number]


def require_finished(tasks: Sequence[ArrayTask]) -> None:
    """The tasks must come from `Runs` that are gathering, and so train nothing."""
    unfinished = []
    for task in tasks:
        try:
            task.run()
        except UnfinishedError:
            unfinished.append(task)
    if unfinished:
        listed = "\n".join(map(str, unfinished))
        raise UserError(
            f"{len(unfinished)} of {len(tasks)} tasks have not finished with these settings:\n"
            f"{listed}\nWait for them, or resume them with "
            f"--array={','.join(str(task.number) for task in unfinished)}, and gather again."
        )

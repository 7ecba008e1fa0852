"""What each study compares: the paper's Tables I, II and III."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from input_pipeline.records.store import read_info
from pitvqa_jax.modeling.model import is_adapter
from pitvqa_jax.studies.runs import Results, Runs, Settings
from pitvqa_jax.training.build import starting_point
from surgical_jax.errors import UserError
from surgical_jax.files import read_json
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
    """A row of a study. Each dataset's name has that row's results for every seed."""

    label: str
    decoder_parameters: int
    results: dict[str, list[Results]]


def fit_ranks(first: int, last: int, layers: int) -> tuple[int, ...]:
    """The paper's twelve ranks, read at even depths for a decoder of another size."""
    twelve = np.repeat(np.linspace(first, last, 6).round().astype(int), 2)
    return tuple(twelve[np.linspace(0, 11, layers).round().astype(int)].tolist())


def _results(workdirs: Sequence[Path]) -> list[Results]:
    return [read_json(workdir / "results.json") for workdir in workdirs]


def _trained_in_decoder(workdir: Path) -> int:
    sizes = {name: math.prod(x.shape) for name, x in open_bundle_tensors(workdir).items()}
    adapters = sum(size for name, size in sizes.items() if is_adapter(name))
    return adapters or sum(size for name, size in sizes.items() if name.startswith("decoder/"))


def _compare(
    runs: Runs, seeds: Sequence[int], variants: Sequence[tuple[str, str, Settings]]
) -> list[Arm]:
    for *_, settings in variants:
        runs.check(settings)
    arms = []
    for label, name, settings in variants:
        workdirs = [runs.variant(name, seed, settings) for seed in seeds]
        arms.append(Arm(label, _trained_in_decoder(workdirs[0]), {"": _results(workdirs)}))
    return arms


def adapters(runs: Runs, seeds: Sequence[int]) -> list[Arm]:
    variants = [(label, name, {"adapters.method": name}) for name, label in METHOD_NAMES.items()]
    return _compare(runs, seeds, variants)


def ranks(runs: Runs, seeds: Sequence[int]) -> list[Arm]:
    layers, configured = starting_point(runs.config).model.decoder.layers, runs.config.adapters
    variants = []
    for ends in RANK_VECTORS:
        mora, lora = (fit_ranks(first, last, layers) for first, last in ends)
        label = f"MoRA {mora[0]} to {mora[-1]}, LoRA {lora[0]} to {lora[-1]}"
        name = f"mora{ends[0][0]}-lora{ends[1][0]}"
        if (mora, lora) == (tuple(configured.mora_ranks), tuple(configured.lora_ranks)):
            name = "vector_molora"
        vectors = {"adapters.mora_ranks": mora, "adapters.lora_ranks": lora}
        variants.append((label, name, {"adapters.method": "vector_molora", **vectors}))
    return _compare(runs, seeds, variants)


def forgetting(runs: Runs, seeds: Sequence[int]) -> list[Arm]:
    methods = ("full", "vector_molora")
    runs.check({"adapters.method": methods[1]})
    if len(runs.datasets) < 2:
        raise UserError("The forgetting study needs a second dataset: pass --second_data RECORDS.")
    read_info(runs.datasets[1], "questions")
    firsts = [runs.first(seed) for seed in seeds]
    before = _results(firsts)
    arms = [Arm("Before adapting", _trained_in_decoder(firsts[0]), {"First dataset": before})]
    for method in methods:
        workdirs = [runs.second(method, seed, {"adapters.method": method}) for seed in seeds]
        results = {
            "First dataset": [runs.on_first_dataset(w, before[0]["split"]) for w in workdirs],
            "Second dataset": _results(workdirs),
        }
        arms.append(Arm(METHOD_NAMES[method], _trained_in_decoder(workdirs[0]), results))
    return arms


STUDIES = {"adapters": adapters, "ranks": ranks, "forgetting": forgetting}

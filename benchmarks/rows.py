"""Every row of the comparison, and the measurement of one. Each runs in a process of its own."""

import dataclasses
import importlib
import importlib.util
import json
import resource
import statistics
import sys
import time
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks.workers import Worker, wait_for_turn
from benchmarks.workload import WORKLOADS, Contender

_SECONDS_TO_FILL = 3  # Quick rows are repeated more often than asked.
_MOST_REPEATS = 50
NARROW_DTYPES = ("bfloat16", "int8")  # On a CPU. On a GPU every row is in bfloat16.


class Row(NamedTuple):
    """`benchmarks.MODULE.KEY(workload, **options)` makes the contender."""

    key: str
    name: str
    module: str
    options: dict[str, Any]


def _rows(key: str, baseline: str, savings: bool = False, **ours: dict[str, Any]) -> list[Row]:
    ours = {"ours": {}, **ours}
    return [
        Row(key, "pytorch", baseline, {}),
        Row(key, "pytorch_compiled", baseline, {"compiled": True}),
        *([Row(key, "pytorch_savings", baseline, {"savings": True})] if savings else []),
        *(Row(key, name, "ours", options) for name, options in ours.items()),
    ]


def _narrow_rows(key: str, baseline: str, answers: bool = False) -> Iterator[Row]:
    for dtype in NARROW_DTYPES:
        yield Row(key, f"pytorch_{dtype}", baseline, {"dtype": dtype})
        yield Row(key, f"ours_{dtype}", "ours", {"dtype": dtype})
        if answers:
            yield Row(key, f"pytorch_savings_{dtype}", baseline, {"dtype": dtype, "savings": True})
            yield Row(key, f"ours_one_question_{dtype}", "ours", {"dtype": dtype, "questions": 1})


ROWS = [
    Row("matrix_product", "pytorch", "baselines.torch_running", {}),
    Row("matrix_product", "ours", "ours", {}),
    *_rows(
        "vidlpro_train",
        "baselines.torch_vidlpro",
        ours_remat={"remat": True},
        ours_half_the_patches={"patch_drop": 0.5},
        ours_bfloat16={"dtype": "bfloat16"},
    ),
    Row("vidlpro_train", "pytorch_bfloat16", "baselines.torch_vidlpro", {"dtype": "bfloat16"}),
    *_rows("vidlpro_embed", "baselines.torch_vidlpro"),
    *_narrow_rows("vidlpro_embed", "baselines.torch_vidlpro"),
    *_rows("pitvqa_train", "baselines.torch_pitvqa", savings=True),
    *_rows(
        "pitvqa_answer", "baselines.torch_pitvqa", savings=True, ours_one_question={"questions": 1}
    ),
    *_narrow_rows("pitvqa_answer", "baselines.torch_pitvqa", answers=True),
]


def do_without_jaxtyping() -> None:
    """A bare accelerator host may lack it, and the models use it only for annotations."""
    if importlib.util.find_spec("jaxtyping") is None:
        stand_in = sys.modules["jaxtyping"] = types.ModuleType("jaxtyping")
        kinds = dict.fromkeys(("Bool", "Float", "Int", "UInt8"), typing.Annotated)
        vars(stand_in).update(kinds, Array=importlib.import_module("jax").Array)


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def build(row: Row, workload: dict[str, Any]) -> Contender:
    """`workload` has a `size` from WORKLOADS, and any fields to change."""
    if row.module == "ours":
        do_without_jaxtyping()
    work = WORKLOADS[workload["size"]]
    settings = {name: value for name, value in (workload | row.options).items() if name != "size"}
    shapes = {name: settings.pop(name) for name in list(settings) if hasattr(work, name)}
    module = importlib.import_module(f"benchmarks.{row.module}")
    return getattr(module, row.key)(dataclasses.replace(work, **shapes), **settings)


def measure(row: Row, workload: dict[str, Any], repeats: int) -> dict[str, Any]:
    """Once it has compiled, it waits until the device is its alone."""
    contender = build(row, workload)
    compiling = _timed(contender.compile) if contender.compile else None
    wait_for_turn()

    flops, seconds = contender.warm_up(), list[float]()
    fill = 0 if workload["size"] == "tiny" else _SECONDS_TO_FILL
    while len(seconds) < repeats or (sum(seconds) < fill and len(seconds) < _MOST_REPEATS):
        seconds.append(_timed(contender.run))

    median = statistics.median(seconds)
    module = sys.modules[f"benchmarks.{row.module}"]
    device, peak = getattr(module, "running", module).device()
    return {
        "device": device,
        "units": contender.units,
        "seconds": seconds,
        "per_second": contender.units / median,
        "spread": (max(seconds) - min(seconds)) / median,
        "peak_memory": peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "compile_seconds": compiling,
        "flops": flops,
        "flops_per_second": flops / median,
    }


def start(row: Row, workload: dict[str, Any], repeats: int) -> Worker:
    return Worker("benchmarks.rows", [ROWS.index(row), workload, repeats])


if __name__ == "__main__":
    index, workload, repeats = json.loads(sys.argv[1])
    print(json.dumps(measure(ROWS[index], workload, repeats)))

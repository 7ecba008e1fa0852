"""What is checked. Each function compiles, and returns the part that needs the device.

That part gives its figures, a "summary" of one line, and any "problems" that make it fail.
"""

import collections
import contextlib
import dataclasses
import logging
import logging.handlers
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import ours
from benchmarks.precision import Differences, compile_comparison
from benchmarks.workload import WORKLOADS, Workload
from surgical_jax.host import mixed_cuda_wheels
from surgical_jax.nn import attention
from surgical_jax.nn.layers import Compute, Linear, default_dtype
from surgical_jax.training.optimizer import OptimizerConfig
from surgical_jax.training.planning import GIB, device_memory, memory_needed

Check = Callable[[], dict[str, Any]]

_OBJECTIVES = {"vidlpro": ours.vidlpro_objective, "pitvqa": ours.pitvqa_objective}
_FLOAT32_ERROR = 1e-5  # Real float32 gives about 3e-7 here, and a GPU's 10-bit products 3e-4.
# Wide enough for bfloat16's 8 bits through twelve layers. A wrong kernel gives about 1.
_BFLOAT16_ERRORS = {"outputs": 0.05, "loss": 0.02}
_BFLOAT16_GRADIENT_ERROR = 0.25
_LEARNING_STEPS = 60
_LOSS_MUST_FALL_TO = 0.98  # Of its start. PitVQA++'s frozen random decoder cannot go far.
_IMAGE_LAYER = re.compile(r"(video/image|vision)/layer_\d+/attention")


def _small_batch(size: str) -> Workload:
    return WORKLOADS["tiny" if size == "tiny" else "cpu"]


def device(size: str) -> Check:
    """That JAX has the GPU, that float32 is float32 there, and that cuDNN's attention is right."""

    def run() -> dict[str, Any]:
        x, kernel = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
        product = Linear(512, use_bias=False).apply({"params": {"kernel": kernel}}, x)
        exact = x.astype(np.float64) @ kernel
        error = float(np.linalg.norm(np.asarray(product) - exact) / np.linalg.norm(exact))
        on_gpu = jax.default_backend() == "gpu"
        towers = {"ViT": False, "BEiT": True} if on_gpu else {}
        fused = {n: attention.fused_agrees(12, (197, 197), 64, bias) for n, bias in towers.items()}
        problems = [f"cuDNN's attention fails for {name}" for name, ok in fused.items() if not ok]
        if size == "gpu" and not on_gpu:
            problems.append('JAX sees no GPU: pip install ".[cuda13]" or ".[cuda]"')
        if mixed := mixed_cuda_wheels():
            problems.append(f"these overwrite each other: {', '.join(mixed)}")
        if not error < _FLOAT32_ERROR:
            problems.append("float32 products are rounded")
        devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        return {
            "summary": f"{devices}, JAX {jax.__version__}, float32 products within {error:.0e}",
            "problems": problems,
            "backend": jax.default_backend(),
            "float32_error": error,
            "cudnn_agrees": fused,
        }

    return run


def precision_problems(differences: Differences) -> list[str]:
    """bfloat16 must stay near float32, and cuDNN about as near as XLA's attention does."""
    problems = []
    for kernel, parts in differences.items():
        for part, error in parts.items():
            limit = _BFLOAT16_ERRORS.get(part, _BFLOAT16_GRADIENT_ERROR)
            if kernel != "xla":
                limit = min(limit, 2 * differences["xla"][part] + 0.005)
            if not error <= limit:
                problems.append(f"{kernel}: {part} off by {error:.1e}, over {limit:.1e}")
    return problems


def precision(size: str, model: str) -> Check:
    compare = compile_comparison(model, _small_batch(size))

    def run() -> dict[str, Any]:
        differences = compare()
        summary = "; ".join(
            f"{kernel}: " + ", ".join(f"{part} {error:.1e}" for part, error in parts.items())
            for kernel, parts in differences.items()
        )
        problems = precision_problems(differences)
        return {"summary": summary, "problems": problems, "differences": differences}

    return run


def _kernels_chosen_by(trace: Callable[[], None]) -> dict[str, str]:
    """Each layer's attention, from what `attend` logs while it is traced."""
    heard = logging.handlers.BufferingHandler(sys.maxsize)
    attention.log.addHandler(heard)
    attention.log.setLevel(logging.DEBUG)
    trace()
    attention.log.removeHandler(heard)
    attention.log.setLevel(logging.NOTSET)
    lines = (record.getMessage() for record in heard.buffer if record.levelno == logging.DEBUG)
    return dict(line.split(": ", 1) for line in lines)


def _grouped(kernels: dict[str, str]) -> list[str]:
    counts = collections.Counter((re.sub(r"\d+", "*", name), k) for name, k in kernels.items())
    return [f"{count} x {layers}: {kernel}" for (layers, kernel), count in counts.items()]


def learning(size: str, model: str) -> Check:
    """The real step, with the default settings, must start to learn one batch by heart."""
    objective, batch = _OBJECTIVES[model](_small_batch(size), Compute(default_dtype()))
    rate = 3e-2 if size == "tiny" else 1e-4
    settings = OptimizerConfig(_LEARNING_STEPS, 5, rate, "constant", clip_norm=1.0)
    step = ours.TrainStep(objective, batch, settings)
    kernels = _kernels_chosen_by(step.compile)

    def run() -> dict[str, Any]:
        step.start()
        losses = step.run(_LEARNING_STEPS)
        first, last = np.mean(losses[:5]), np.mean(losses[-5:])
        problems = [] if last < _LOSS_MUST_FALL_TO * first else ["the loss does not fall"]
        image_kernels = {kernel for name, kernel in kernels.items() if _IMAGE_LAYER.fullmatch(name)}
        if size == "gpu" and image_kernels != {"cudnn"}:
            problems.append("the image tower's attention is not fused")
        return {
            "summary": f"the loss goes from {first:.3f} to {last:.3f} in {len(losses)} steps",
            "details": _grouped(kernels),
            "problems": problems,
            "losses": losses,
            "attention": kernels,
        }

    return run


@contextlib.contextmanager
def _unless_out_of_memory() -> Iterator[None]:
    """Leaves the block early if the device is full, which is a finding and no fault."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise


def memory(size: str, model: str, remat: str = "") -> Check:
    """The paper's batch, split over all the devices here. A step that fits is also run."""
    work = WORKLOADS[size]
    if size != "tiny":  # 11 pairs nearly fill the preset's rows of 320 tokens.
        work = dataclasses.replace(work, clips=256, pictures=8, questions=11)
    objective, batch = _OBJECTIVES[model](work, Compute(default_dtype(), remat=bool(remat)))
    rows = len(batch["tokens"])
    devices = max(count for count in range(1, jax.device_count() + 1) if rows % count == 0)
    step = ours.TrainStep(objective, batch, OptimizerConfig(1000), devices)
    setting = f"batch {rows} on {devices} device(s)"
    report: dict[str, Any] = {"batch_size": rows, "devices": devices, "fits": False}

    def timed() -> dict[str, Any]:
        step.start()
        step.run(1)
        started = time.perf_counter()
        step.run(2)
        seconds = (time.perf_counter() - started) / 2
        return {"fits": True, "step_seconds": seconds, "peak_memory": ours.device()[1]}

    def run() -> dict[str, Any]:
        needed, capacity = memory_needed(step.compiled), device_memory(jax.devices()[0], devices)
        found = report | {"needed": needed, "capacity": capacity}
        verdict = "does not fit"
        if needed <= (capacity or needed):
            # The checks that wait for their turn hold some of the card too.
            verdict = "ran out of memory beside the other checks; run it alone, with --only"
            with _unless_out_of_memory():
                found |= timed()
                verdict = f"about {found['step_seconds']:.2g} s a step"
        sizes = f"{needed / GIB:.2f} of {(capacity or 0) / GIB:.1f} GiB each"
        return found | {"summary": f"{setting} needs {sizes}: {verdict}"}

    with _unless_out_of_memory():
        step.compile()
        return run
    return lambda: report | {"summary": f"{setting} runs out of memory while compiling"}

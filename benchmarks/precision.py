"""Compares this device's bfloat16 with float32, on both full-size models with random weights.

  python -m benchmarks.precision

Each figure is the norm of the difference over the norm. Dropout is on, and the same on both sides.
"""

import argparse
import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import ours
from benchmarks.workload import WORKLOADS, Workload
from pitvqa_jax.modeling.model import PitVqa, Text
from surgical_jax.nn.layers import Compute
from surgical_jax.weights import trees
from vidlpro_jax.modeling.model import VidLPRO

_EXACT = Compute("float32", attention="xla")
Differences = dict[str, dict[str, float]]  # From float32, by attention kernel and by what differs.


def _vidlpro_outputs(work: Workload, compute: Compute, params: trees.Params, batch: Any) -> Any:
    model = VidLPRO(ours.vidlpro_config(work), compute)
    return model.apply({"params": params}, batch["clips"], method="encode_video")[0]


def _pitvqa_outputs(work: Workload, compute: Compute, params: trees.Params, batch: Any) -> Any:
    model, text = PitVqa(ours.pitvqa_config(work), compute), Text(*map(batch.get, Text._fields))
    features = model.run("encode_images", params, batch["image"])
    return model.run("__call__", params, features, text, batch["picks"])


_MODELS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "vidlpro": (ours.vidlpro_objective, _vidlpro_outputs),
    "pitvqa": (ours.pitvqa_objective, _pitvqa_outputs),
}


def _compiled(name: str, work: Workload, compute: Compute) -> Callable[[], dict[str, trees.Params]]:
    make_objective, outputs = _MODELS[name]
    objective, batch = make_objective(work, compute)
    batch["example"] = np.arange(len(batch["tokens"]))
    key = jax.random.key(0)
    shapes = jax.eval_shape(objective.init, key)

    def everything(params: trees.Params, batch: Any) -> Any:
        (loss, _), gradients = jax.value_and_grad(objective.loss, has_aux=True)(params, batch, key)
        return outputs(work, compute, params, batch), loss, trees.flatten(gradients)

    compiled = jax.jit(everything).lower(shapes, batch).compile()

    def results() -> dict[str, trees.Params]:
        output, loss, gradients = jax.device_get(compiled(ours.random_params(shapes), batch))
        found = {"outputs": {"": output}, "loss": {"": loss}}
        found["gradients"] = {n: x for n, x in gradients.items() if objective.trains(n)}
        # Too small to show among the others, and cuDNN computes them apart.
        if biases := {n: x for n, x in gradients.items() if "position_bias" in n}:
            found["position bias gradients"] = biases
        return found

    return results


def _difference(found: trees.Params, exact: trees.Params) -> float:
    error = sum(np.sum((np.float64(found[name]) - exact[name]) ** 2) for name in exact)
    return float(np.sqrt(error / sum(np.sum(np.float64(x) ** 2) for x in exact.values())))


def compile_comparison(name: str, work: Workload) -> Callable[[], Differences]:
    """Compiles float32 and each attention kernel here. Nothing is put on the device yet."""
    kernels = ("xla", "cudnn") if jax.default_backend() == "gpu" else ("xla",)
    computes = [_EXACT, *(Compute("bfloat16", attention=kernel) for kernel in kernels)]
    with concurrent.futures.ThreadPoolExecutor() as threads:
        programs = list(threads.map(functools.partial(_compiled, name, work), computes))

    def differences() -> Differences:
        exact, *others = (program() for program in programs)
        return {
            kernel: {part: _difference(found[part], exact[part]) for part in exact}
            for kernel, found in zip(kernels, others, strict=True)
        }

    return differences


def compare(name: str, work: Workload) -> Differences:
    return compile_comparison(name, work)()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", choices=_MODELS)
    only = parser.parse_args().only
    for name in [only] if only else _MODELS:
        for kernel, parts in compare(name, WORKLOADS["cpu"]).items():
            figures = ", ".join(f"{part} {value:.1e}" for part, value in parts.items())
            print(f"{name}, {kernel} attention: {figures}", flush=True)

"""Runs a PyTorch baseline as a competent user would: bfloat16 on a GPU, and a fused optimizer."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import flop_counter
from transformers.pytorch_utils import Conv1D

from benchmarks.workload import Contender, Workload

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")


def device() -> tuple[str, int | None]:
    """Its name, and its peak memory in bytes unless it is the CPU."""
    if DEVICE == "cpu":
        return "cpu", None
    return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()


def sizes(work: Workload) -> dict[str, Any]:
    return {
        "hidden_size": work.width,
        "num_hidden_layers": work.layers,
        "num_attention_heads": work.heads,
        "intermediate_size": 4 * work.width,
    }


def loaded(array: np.ndarray) -> torch.Tensor:
    """As a DataLoader hands it over: pinned, so that its copy to a GPU does not stall the host."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if DEVICE == "cuda" else tensor


def tokens_on_device(tokens: np.ndarray | torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(tokens).to(DEVICE, non_blocking=True).long()


def pixel_values(pixels: np.ndarray | torch.Tensor) -> torch.Tensor:
    return torch.as_tensor(pixels).to(DEVICE, non_blocking=True).movedim(-1, -3) / 127.5 - 1


def _cpu_attention_flops(passes: int, queries: int) -> Callable[..., int]:
    def count(*shapes: Any, **_: Any) -> int:
        return passes * 4 * int(np.prod(shapes[queries])) * shapes[queries + 1][-2]

    return count


def _contender(
    work: Callable[[], Any],
    units: int,
    place: Callable[[], object],
    compile_: Callable[[], None] | None = None,
) -> Contender:
    """`place()` moves the model to the device, as late as may be."""

    def run() -> Any:
        result = work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return result

    def run_compiled() -> None:
        place()
        if compile_:
            compile_()
        run()
        torch.cuda.empty_cache()

    def warm_up() -> int:
        aten = torch.ops.aten
        uncounted = {
            aten._scaled_dot_product_flash_attention_for_cpu: _cpu_attention_flops(1, 0),
            aten._scaled_dot_product_flash_attention_for_cpu_backward: _cpu_attention_flops(2, 1),
        }
        counter = flop_counter.FlopCounterMode(display=False, custom_mapping=uncounted)
        place()
        with torch.compiler.set_stance("force_eager"), counter:
            run()
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
            run()
        return counter.get_total_flops()

    return Contender(run, units, warm_up, run_compiled if compile_ else None)


def training(
    model: torch.nn.Module,
    inputs: Callable[[], tuple],
    units: int,
    decay: float,
    steps: int,
    compiled: bool,
    dtype: str = "auto",
) -> Contender:
    """`model(*inputs())` is the loss."""
    trained = [p for p in model.train().parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, (0.9, 0.95), weight_decay=decay, fused=True)

    def train() -> float:
        for _ in range(steps):
            with torch.autocast(DEVICE, torch.bfloat16, float_type(dtype) == torch.bfloat16):
                loss = model(*inputs())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    compile_ = model.compile if compiled else None
    return _contender(train, steps * units, lambda: model.to(DEVICE), compile_)


def float_type(dtype: str) -> torch.dtype:
    return torch.bfloat16 if dtype == "bfloat16" else DTYPE


def _quantise(model: torch.nn.Module) -> None:
    """PyTorch's dynamic int8. It takes only linear layers, so GPT-2's become such layers first."""
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = torch.nn.Linear(*module.weight.shape)
            linear.load_state_dict({"weight": module.weight.T, "bias": module.bias})
            model.set_submodule(name, linear)
    torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)


def predicting(
    model: torch.nn.Module,
    work: Callable[[], Any],
    units: int,
    compile_: Callable[[], None] | None = None,
    dtype: str = "auto",
) -> Contender:
    model.eval().requires_grad_(False)
    if dtype == "int8":
        _quantise(model)
    place = functools.partial(model.to, DEVICE, float_type(dtype))
    return _contender(torch.no_grad()(work), units, place, compile_)


def matrix_product(work: Workload) -> Contender:
    side = work.width * (4 if DEVICE == "cpu" else 12)
    x = torch.rand(side, side, device=DEVICE, dtype=DTYPE)
    return _contender(lambda: x @ x, 1, lambda: None)

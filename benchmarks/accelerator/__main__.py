"""Checks both full-size models on a GPU, and then times them.

The most valuable checks come first, and the results file is rewritten after each one. It needs
JAX, Flax, Optax and einops, with PyTorch and transformers for the baselines, and no network.

Examples:
  python -m benchmarks.accelerator --out accelerator.json
  python -m benchmarks.accelerator --only device learning
  python -m benchmarks.accelerator --size tiny        # on a CPU, to check the checks
"""

import argparse
import collections
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import rows
from benchmarks.workers import Worker, has_gpu
from surgical_jax.host import usable_cores
from surgical_jax.storage.files import write_json

_SPEEDS = {
    f"speed/{row.key}/{row.name}": row
    for row in rows.ROWS
    if row.name in ("ours", "pytorch") and row.key != "matrix_product"
}
CHECKS = (
    "device",
    "precision/vidlpro",
    "precision/pitvqa",
    "learning/vidlpro",
    "learning/pitvqa",
    "memory/vidlpro/remat",
    "memory/pitvqa",
    "memory/vidlpro",
    *_SPEEDS,
)
_MEMORY_TO_COMPILE = 7 * 2**30  # Of the host, for each check.

Result = dict[str, Any]


def _start(name: str, size: str) -> Worker:
    if name in _SPEEDS:
        return rows.start(_SPEEDS[name], {"size": size}, repeats=3)
    return Worker("benchmarks.accelerator.worker", [name, size])


def _host_can_compile_at_once() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(usable_cores(), memory // _MEMORY_TO_COMPILE), 1)


def run_in_order(names: list[str], size: str, seconds: float) -> Iterator[tuple[str, Result]]:
    """Later checks compile while earlier ones run. At the time limit all are stopped."""
    workers: dict[str, Worker] = {}
    out_of_time = threading.Event()

    def stop() -> None:
        out_of_time.set()
        for worker in list(workers.values()):
            worker.kill()

    timer, at_once = threading.Timer(seconds, stop), _host_can_compile_at_once()
    timer.start()
    try:
        for index, name in enumerate(names):
            for coming in names[index : index + at_once]:
                if coming not in workers and not out_of_time.is_set():
                    workers[coming] = _start(coming, size)
            if out_of_time.is_set():
                stop()  # A worker may have started just as the timer went off.
            elif name in _SPEEDS:  # Nothing is timed while another process compiles.
                for coming in names[index : index + at_once]:
                    workers[coming].wait_until_compiled()
            result = workers[name].result() if name in workers else {"error": "not started"}
            if "error" in result and out_of_time.is_set():
                result = {"status": "unfinished", "summary": "out of time"}
            yield name, result
    finally:
        timer.cancel()
        stop()


def _speed_summary(name: str, result: Result, earlier: dict[str, Result]) -> str:
    summary = f"{result['per_second']:.4g} a second on {result['device']}"
    baseline = earlier.get(name.replace("/ours", "/pytorch"), {})
    # Only one of the two libraries may have found the GPU.
    if "device" in baseline and (baseline["device"] == "cpu") == (result["device"] == "cpu"):
        summary += f", {result['per_second'] / baseline['per_second']:.2f} times eager PyTorch"
    return summary


def judged(name: str, result: Result, earlier: dict[str, Result]) -> Result:
    """The result with a "status" and a "summary". Memory and speed are only "measured"."""
    if "error" in result:
        return result | {"status": "failed", "summary": result["error"]}
    if "per_second" in result:
        result = result | {"summary": _speed_summary(name, result, earlier)}
    if "problems" not in result:
        return {"status": "measured"} | result
    return {"status": "failed" if result["problems"] else "passed"} | result


def _chosen(only: list[str] | None, parser: argparse.ArgumentParser) -> list[str]:
    def under(start: str) -> list[str]:
        return [name for name in CHECKS if f"{name}/".startswith(f"{start}/")]

    for start in only or ():
        if not under(start):
            parser.error(f"Unknown check {start}. Choose from: {', '.join(CHECKS)}")
    names = [name for name in CHECKS if not only or any(name in under(start) for start in only)]
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        print("The baselines are left out: they need PyTorch and transformers.", file=sys.stderr)
        return [name for name in names if not name.endswith("/pytorch")]
    return names


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accelerator",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument(
        "--out", type=Path, default=Path("runs/accelerator.json"), help="default: %(default)s"
    )
    parser.add_argument("--only", nargs="+", metavar="CHECK", help="names, or their first parts")
    parser.add_argument("--size", choices=("gpu", "tiny"), default="gpu")
    parser.add_argument("--minutes", type=float, default=7.5, help="time limit (%(default)s)")
    args = parser.parse_args(arguments)
    if args.size == "gpu" and not has_gpu():
        parser.error("There is no NVIDIA GPU here. --size tiny runs on a CPU.")
    names = _chosen(args.only, parser)

    results: dict[str, Result] = {name: {"status": "unfinished"} for name in names}
    report = {"format_version": 1, "size": args.size, "checks": results}
    write_json(args.out, report)
    started = time.monotonic()
    for name, found in run_in_order(names, args.size, 60 * args.minutes):
        result = results[name] = judged(name, found, results)
        result["finished_after"] = seconds = round(time.monotonic() - started)
        write_json(args.out, report)
        print(f"{seconds:>4} s  {result['status']:<10} {name}: {result['summary']}", flush=True)
        for line in (*result.get("problems", ()), *result.get("details", ())):
            print(f"{'':>21}{line}", flush=True)
        if args.size == "gpu" and result.get("backend", "gpu") != "gpu":
            break  # Full-size models on a CPU would only use up the time.
    counts = collections.Counter(result["status"] for result in results.values())
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"{tally}. The figures are in {args.out}.")
    return 1 if counts["failed"] or counts["unfinished"] else 0


if __name__ == "__main__":
    sys.exit(main())

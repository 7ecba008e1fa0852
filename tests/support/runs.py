"""Tiny real runs of both models, in this process or in others."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMON = {
    "train.steps": 8,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.eval_every": 0,
    "train.checkpoint_every": 4,
    "data.image_size": 16,
    "model.random.width": 16,
    "model.random.heads": 2,
    "model.random.patch_size": 8,
}
TINY = {
    "vidlpro": COMMON
    | {
        "data.frames": 2,
        "data.text_length": 12,
        "data.flip": True,
        "data.colour_jitter": 0.1,
        "model.dropout": 0.1,
        "model.embedding_size": 8,
        "model.random.vision_layers": 2,
    },
    "pitvqa": COMMON
    | {
        "model.random.layers": 2,
        "train.eval_every": 8,
        "model.decoder_input": "residual",
        "model.decoder_dropout": 0.1,
        "adapters.dropout": 0.1,
        "adapters.lora_ranks": "3,1",
        "adapters.mora_ranks": "6,2",
        "adapters.mora_factor": 1,
    },
}


def tiny_records(model, folder):
    """Few enough for 8 steps to cross an epoch. No batch size divides the held-out count."""
    from input_pipeline import synthetic

    if model == "vidlpro":
        from input_pipeline.prepare.clips import prepare_clips as prepare

        manifest = synthetic.write_clips(
            folder, operations=3, validation=1, clips_per_operation=11, clip_seconds=3
        )
    else:
        from input_pipeline.prepare.questions import prepare_questions as prepare

        manifest = synthetic.write_questions(
            folder, operations=3, validation=1, test=0, frames_per_operation=11, held_out_frames=3
        )
    prepare(manifest, folder / "records", synthetic=True, short_side=32)
    return folder / "records"


def flags(model, records, workdir, **overrides):
    """Keys are given with __ for the dot."""
    settings = TINY[model] | {"data.path": records} | dotted(overrides)
    return [
        f"--config={model}:demo",
        f"--workdir={workdir}",
        *(f"--config.{key}={value}" for key, value in settings.items()),
    ]


def train_here(model, arguments):
    from surgical_jax import cli

    return cli.main(model, f"{model}_jax.commands", ["train", *arguments])


@contextlib.contextmanager
def launched(arguments, hosts=1, devices=1):
    """launch.py once for each host, on loopback. Each process leads its own group."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--num_processes={hosts}"]
    processes = [
        subprocess.Popen(
            [
                sys.executable,
                "launch.py",
                *arguments,
                *([*cluster, f"--process_id={host}"] * (hosts > 1)),
            ],
            cwd=ROOT,
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            start_new_session=True,
        )
        for host in range(hosts)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def exit_codes(processes):
    return [process.wait(timeout=1500) for process in processes]


def launch(arguments, hosts=1, devices=1):
    with launched(arguments, hosts, devices) as processes:
        assert exit_codes(processes) == [0] * hosts


def wait_until(condition, processes):
    """Returns whether the condition came true before a process ended."""
    while not condition():
        if any(process.poll() is not None for process in processes):
            return False
        time.sleep(0.005)
    return True


def logged(workdir):
    path = workdir / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def losses(workdir):
    return [line["loss"] for line in logged(workdir)]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def weights(workdir):
    import safetensors.numpy

    tensors = safetensors.numpy.load_file(workdir / "model" / "model.safetensors")
    return {name: value.tobytes() for name, value in tensors.items()}


def manifest_rows(folder):
    """The rows of the manifest that `tiny_records` wrote in `folder`, with absolute paths."""
    (manifest,) = folder.glob("*.jsonl")
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    return [
        row | {k: str(folder / row[k]) for k in row.keys() & {"video", "image"}} for row in rows
    ]


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def dotted(overrides):
    return {key.replace("__", "."): value for key, value in overrides.items()}


def first_update(objective):
    """How far the optimizer's first step moves each trained parameter, in learning rates."""
    import jax
    import numpy as np

    from surgical_jax.training.optimizer import OptimizerConfig, make_optimizer
    from surgical_jax.weights import trees

    names = trees.flatten(jax.eval_shape(objective.init, jax.random.key(0)))
    ones = trees.nest({name: np.float32(1) for name in names if objective.trains(name)})
    settings = OptimizerConfig(steps=1, warmup_steps=0, learning_rate=1.0, schedule="constant")
    optimizer = make_optimizer(settings, objective.rate_scale)
    updates, _ = optimizer.update(ones, optimizer.init(ones), ones)
    return {name: round(-float(x), 3) for name, x in trees.flatten(updates).items()}


def with_a_learnt_head(bundle):
    """Lets a tiny VidLPRO bundle match, where only the mechanics are tested."""
    path, learnt = bundle / "config.json", {"accuracy": 1.0, "pairs": 99, "learnt": True}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"matching": learnt}))
    return bundle

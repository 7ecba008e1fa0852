"""Runs the real launch.py at the paper's size on a GPU host that has no network.

First pack a folder, where there is a network, and take it along with the clone. The host needs JAX,
Flax, Optax, Orbax, Matplotlib and transformers. The backbones are random, so the run shows speed,
memory and that training works, and its scores mean little.

Examples:
  python -m benchmarks.accelerator.offline offline --pack clips.csv --python 3.12
  python -m benchmarks.accelerator.offline offline
  python -m benchmarks.accelerator.offline offline --config.train.batch_size=64
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
# What training imports and such a host lacks.
WHEELS = """
array-record chardet dm-tree docstring-parser googleapis-common-protos grain immutabledict
ml-collections portpicker simple-parsing tensorboardX tensorflow-datasets tensorflow-metadata
termcolor toml
"""
# Few and small frames, so that 800 clips take about 30 MB. Training enlarges them to 224 px.
_FRAMES = ("--max_frames=6", "--short_side=128")
_SETTINGS = {
    "train.dtype": "bfloat16",
    "train.attention": "cudnn",  # Unlike "auto", this stops if cuDNN cannot run.
    "train.remat": True,
    "train.steps": 40,
    "train.log_every": 5,
    "train.eval_every": 0,
}


def _python(*words: object, **variables: str) -> None:
    subprocess.run([sys.executable, *map(str, words)], env=os.environ | variables, check=True)


def pack(folder: Path, manifest: Path, python: str) -> None:
    _python("-m", "vidlpro_jax", "prepare", manifest, "--out", folder / "records", *_FRAMES)
    flags = "--no-deps", "--only-binary=:all:", f"--python-version={python}"
    pins = f"--constraint={ROOT / 'requirements.txt'}"
    _python("-m", "pip", "download", "-q", *flags, pins, "-d", folder / "wheels", *WHEELS.split())
    # TFDS also needs this one, which is published only as source.
    _python("-m", "pip", "wheel", "-q", "--no-deps", pins, "-w", folder / "wheels", "promise")
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} holds {size / 2**20:.0f} MiB.")


def write_random_start(records: str, folder: str) -> None:
    """A bundle of the paper's architecture, with a tokenizer made from the captions."""
    import jax

    from input_pipeline.clips.records import ClipRecords
    from surgical_jax.training.config import load_config
    from surgical_jax.weights.bundle import write_bundle
    from vidlpro_jax.modeling.model import ModelConfig, VidLPRO, init_params
    from vidlpro_jax.training.build import blueprint, make_bundle

    captions = [clip.caption for clip in ClipRecords(records, "train").without_frames()]
    random = {"model.vision_init": "", "model.text_init": "", "model.random.text_layers": 4}
    plan = blueprint(load_config("vidlpro:paper", random), captions)
    plan = dataclasses.replace(plan, model=VidLPRO(ModelConfig()))
    params = jax.jit(init_params, static_argnums=0)(plan.model.config, jax.random.key(0))
    Path(folder).mkdir()
    write_bundle(Path(folder), make_bundle(plan, params))


def run(folder: Path, out: Path, flags: list[str]) -> None:
    records = folder / "records"
    with tempfile.TemporaryDirectory() as temporary:
        packages, start, workdir = (Path(temporary, name) for name in ("lib", "start", "run"))
        wheels = sorted((folder / "wheels").glob("*.whl"))
        _python("-m", "pip", "install", "-q", "--no-index", "--no-deps", "-t", packages, *wheels)
        paths = [ROOT, packages, *filter(None, [os.environ.get("PYTHONPATH")])]
        offline = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HF_HUB_OFFLINE": "1"}
        # In a process of its own, which has those packages and gives the GPU's memory back.
        code = f"import sys, {__spec__.name} as it; it.write_random_start(*sys.argv[1:])"
        _python("-c", code, records, start, **offline)
        settings = _SETTINGS | {"data.path": records, "train.init_from": start}
        _python(
            ROOT / "launch.py",
            f"--config={ROOT / 'configs' / 'vidlpro.py'}",
            f"--workdir={workdir}",
            *(f"--config.{key}={value}" for key, value in settings.items()),
            *flags,
            **offline,
        )
        out.mkdir(parents=True, exist_ok=True)
        for name in ("config.json", "metrics.jsonl", "results.json", "report.html"):
            (out / name).write_bytes((workdir / name).read_bytes())
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    rate, wait = (statistics.median(x[k] for x in lines) for k in ("clips_per_second", "data_wait"))
    print(
        f"{rate:.3g} clips a second, with {wait:.0%} of the time spent waiting for the loader. The "
        f"loss went from {lines[0]['loss']:.2f} to {lines[-1]['loss']:.2f}. The rest is in {out}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        f"python -m {__spec__.name}",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pack", type=Path, metavar="MANIFEST", help="fill the folder, and stop")
    parser.add_argument("--python", default="3.12", help="the host's (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("runs/offline"), help="%(default)s")
    args, flags = parser.parse_known_args()
    if not (args.pack or (args.folder / "wheels").is_dir()):
        parser.error(f"{args.folder} has no wheels. Fill it first, with --pack MANIFEST.")
    try:
        if args.pack:
            pack(args.folder, args.pack, args.python)
        else:
            run(args.folder, args.out, flags)
    except subprocess.CalledProcessError as error:  # It has said why.
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Small labelled operations, as simulated features or as videos whose colour is their phase."""

import numpy as np

from benchmarks.simulated_operations import simulate
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.tables.reader import write_csv
from tests.support.colour_model import COLOURS, colour_frame
from tests.support.numbered_videos import write_video
from vidlpro_jax.phases.labelled_features import LabelledFeatures


def simulated(seed, order=(0, 1, 2, 3), count=4, **changes):
    """A frame every 4 s. Its one instrument comes and goes in phase 1."""
    rng = np.random.default_rng(seed)
    phases = np.repeat(order, rng.integers(100, 300, len(order)))
    features, phases = simulate(phases, count, seed)[::4], phases[::4]
    in_view = (phases == 1) & (np.arange(len(phases)) // 5 % 2 == 0)
    features[:, :8] += 2 * in_view[:, None]
    fields = {
        "name": f"op{seed}",
        "operation": f"op{seed}",
        "features": lambda: features,
        "phases": phases,
        "instruments": in_view[:, None].astype(np.int8),
        "ticks": np.arange(len(phases)),
        "step_seconds": 4.0,
    }
    return LabelledFeatures(**fields | changes)


def gestures(seed, speed=0.15, **changes):
    """Two frames a second of a hand that goes left, right or nowhere. No one frame tells which."""
    rng = np.random.default_rng(seed)
    phases = np.repeat(rng.integers(1, 3, 30).cumsum() % 3, rng.integers(6, 14, 30))
    features = 0.1 * rng.normal(size=(len(phases), 64))
    place = np.cumsum(speed * (phases - 1))
    features[:, :16] += (place - place.mean())[:, None]
    labels = {"phases": phases, "instruments": 0 * phases[:, None], "ticks": np.arange(len(phases))}
    return simulated(seed, features=features.copy, **labels | {"step_seconds": 0.5} | changes)


def frames_of(stretches, seed=0):
    """One a second. A white bar, the probe, is in view for the first 4 s of every 10."""
    rng = np.random.default_rng(seed)
    names = [name for name, seconds in stretches for _ in range(seconds)]
    for second, name in enumerate(names):
        frame = colour_frame(name)
        if name:
            frame += rng.integers(0, 12, 3, dtype=np.uint8)
            frame[8:24, 16:32] |= 255 * (second % 10 < 4)
        yield frame


def write_labelled_operations(folder, operations, splits=None):
    """Records in `folder`/records, from {name: (colour, seconds) pairs}."""
    phases, instruments = [], []
    for seed, (name, stretches) in enumerate(operations.items()):
        video, end = write_video(folder / f"{name}.mp4", frames_of(stretches, seed), fps=1).name, 0
        for colour, seconds in stretches:
            start, end = end, end + seconds
            phases.append([video, start, end, colour or "dark", (splits or {}).get(name, "")])
        instruments += [[video, at, min(at + 4, end), "probe"] for at in range(0, end, 10)]
    write_csv(folder / "phases.csv", ["video", "start", "end", "label", "split"], phases)
    write_csv(folder / "instruments.csv", ["video", "start", "end", "label"], instruments)
    records = folder / "records"
    prepare_clips(folder / "phases.csv", records, instruments=folder / "instruments.csv", workers=1)
    return records


def in_order(*seconds):
    return list(zip(COLOURS, seconds, strict=False))


def write_simulated_tracks(folder, seeds, names="abc", world=0):
    """labels.csv and features/opN.npy. Each phase has two steps, and `smoke` comes and goes."""
    rows = []
    (folder / "features").mkdir(parents=True)
    for seed in seeds:
        lengths = np.random.default_rng(seed).integers(15, 40, 6)
        steps, ends = np.repeat(np.arange(6), lengths), lengths.cumsum()
        looks = np.random.default_rng([1, world]).normal(0, 1, (6, 64))
        features = looks[steps] + np.random.default_rng(seed).normal(size=(len(steps), 64))
        for step, end in enumerate(ends):
            phase, start = names[step // 2], end - lengths[step]
            smoke = (step + seed) % 3 == 0
            features[start:end, :16] += 4 * smoke
            rows.append([f"op{seed}.mp4", start, end, phase, f"s{step}", "smoke" * smoke])
        np.save(folder / "features" / f"op{seed}.npy", features)
    write_csv(folder / "labels.csv", ["video", "start", "end", "phase", "step", "event"], rows)
    return [f"--data={folder / 'labels.csv'}", f"--features={folder / 'features'}"]

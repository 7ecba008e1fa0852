"""How often a trained model's results in bfloat16 and int8 are those of float32.

python -m benchmarks.dtypes phases PHASE_MODEL VIDEO... [--step S]
python -m benchmarks.dtypes answers PITVQA_MODEL RECORDS [--max_frames N]
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np

from pitvqa_jax.evaluation import benchmark
from pitvqa_jax.weights.bundle import read_trained
from surgical_jax.host import DTYPES
from surgical_jax.meanings import ABSENT
from surgical_jax.storage.cache import open_cache
from vidlpro_jax.phases.model import load

Results = dict[str, np.ndarray]


def phases(model: str, videos: Sequence[str], step: float | None, dtype: str) -> Results:
    loaded, found, cache = load(model, dtype), {}, open_cache(False)
    for name, causal in (("offline phase", False), ("causal phase", True)):
        timelines = (loaded.phases(v, causal=causal, step=step, cache=cache) for v in videos)
        found[name] = np.concatenate([each.probabilities.argmax(1) for each in timelines])
    return found


def answers(model: str, records: str, most_frames: int, dtype: str) -> Results:
    trained, given = read_trained(model), list[benchmark.Prediction]()
    benchmark.score_records(
        trained, records, "validation", most_frames, dtype, controls=False, observe=given.append
    )
    given = [each for each in given if each.asked.type != ABSENT]  # As in a report.
    verdict = trained.description.referral.verdict
    return {
        "answer": np.array([each.text for each in given]),
        "right": np.array([each.exact for each in given]),
        "referred": np.array([bool(verdict(each, each.objection)[0]) for each in given]),
    }


def compared(found: Results, reference: Results) -> Iterator[str]:
    for name, values in found.items():
        share = f", true of {values.mean():.1%}" if values.dtype == bool else ""
        same = np.mean(values == reference[name])
        yield f"  {name}: {same:.1%} of {len(values):,} the same{share}"
    if "referred" in found:
        yield f"  right, of those not referred: {found['right'][~found['referred']].mean():.1%}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=("phases", "answers"))
    parser.add_argument("model")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--step", type=float)
    parser.add_argument("--max_frames", type=int, default=0)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES[2:], choices=DTYPES[2:])
    args, reference = parser.parse_args(argv), None
    for dtype in ("float32", *args.dtypes):
        if args.measure == "phases":
            found = phases(args.model, args.data, args.step, dtype)
        else:
            found = answers(args.model, args.data[0], args.max_frames, dtype)
        reference = reference or found
        print(dtype, *compared(found, reference), sep="\n", flush=True)


if __name__ == "__main__":
    main()

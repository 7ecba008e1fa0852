"""CPU time and peak memory of `pitvqa prepare` and `pitvqa score` as the pairs grow.

    python -m benchmarks.question_scale 75000 750000
    python -m benchmarks.question_scale 75000 750000 --distinct
    python -m benchmarks.question_scale 1000 10000 --model runs/pitvqa-demo

The data is generated: 16-pixel PNG frames of 25 operations, asked about with the pituitary
procedure's sentences, and predictions of which a third answer for another frame. With --model it
measures `pitvqa ask --table` instead.
"""

import argparse
import itertools
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.usage import usage
from input_pipeline.questions.procedure import frame_pairs, load_procedure

OPERATIONS = 25


def rows(folder: Path, distinct: bool) -> Iterator[dict[str, str]]:
    rng, procedure = random.Random(0), load_procedure("pituitary")
    instruments = list(
        itertools.product(("suction", "drill", "curette"), procedure.positions.values())
    )
    for number in itertools.count():
        image = folder / f"video_{number % OPERATIONS:02d}" / f"{number:06d}.png"
        image.parent.mkdir(exist_ok=True)
        Image.frombytes("RGB", (16, 16), rng.randbytes(16 * 16 * 3)).save(image)
        true, other = (
            frame_pairs(procedure, rng.choice(procedure.steps), [rng.choice(instruments)])
            for _ in range(2)
        )
        ending = f" See frame {number}." if distinct else ""
        for pair, guess in itertools.islice(zip(true, other, strict=True), 7):
            yield {
                **pair._asdict(),
                "image": str(image.relative_to(folder)),
                "operation": image.parent.name,
                "answer": pair.answer + ending,
                "prediction": rng.choice((pair, pair, guess)).answer + ending,
            }


def measure(*words: object) -> str:
    seconds, peak = usage("pitvqa", *words)
    return f"{words[0]} {seconds:.1f} s, {peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="+")
    parser.add_argument("--distinct", action="store_true", help="no two answers are the same")
    parser.add_argument("--model", help="answer the questions with this model")
    args = parser.parse_args()
    for count in args.pairs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            manifest = folder / "questions.jsonl"
            with manifest.open("w") as file:
                for row in itertools.islice(rows(folder, args.distinct), count):
                    print(json.dumps(row), file=file)
            if args.model:
                where = "--table", manifest, "--out", folder / "answers.jsonl"
                print(
                    f"{count:,} questions: {measure('ask', *where, '--model', args.model)}",
                    flush=True,
                )
                continue
            prepare = measure("prepare", manifest, "--out", folder / "records", "--workers", 1)
            print(f"{count:,} pairs: {prepare}; {measure('score', manifest)}", flush=True)


if __name__ == "__main__":
    main()

"""The search figures in docs/measurements.md. Run from the project's folder:

python -m benchmarks.search build DIR    makes a library of made-up embeddings: 10 GB by default
python -m benchmarks.search time DIR     searches it, and compares with scoring every window

The query's vector is given, so no model runs.
"""

import argparse
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.search.library import QUERIES, TRUTH_FILE, WEIGHTS, build
from vidlpro_jax.inference.search import read_index, search

_TOP = 10


class _KnownQueries:
    fingerprint = WEIGHTS

    def __init__(self, queries: np.ndarray) -> None:
        self._queries = queries

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        return self._queries[list(map(int, texts))]


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def measure(folder: Path, count: int, exact: bool) -> None:
    with np.load(folder / TRUTH_FILE) as truth:
        model: Any = _KnownQueries(truth["queries"])
        best = truth["best"]
    before, walls, cpus, firsts, found = _peak_megabytes(), [], [], 0, list[bool]()
    for query in range(count):
        wall, cpu = time.perf_counter(), time.process_time()
        moments = search(read_index(folder), model, str(query), _TOP, exact=exact)
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        shown = [int(Path(moment.video).stem) for moment in moments]
        # A video that beats the last moment shown should have been shown.
        ranking = np.argsort(-best[:, query])[:_TOP]
        found += [video in shown for video in ranking if best[video, query] >= moments[-1].score]
        firsts += shown[0] == ranking[0]
    print(f"{len(best):,} videos, {count} searches, each with reading the index")
    print(f"Seconds: first {walls[0]:.2f}, median {statistics.median(walls):.2f}")
    print(f"CPU seconds: median {statistics.median(cpus):.2f}")
    print(f"Peak memory: {_peak_megabytes():.0f} MB, of which {before:.0f} MB before searching")
    print(f"The best moment came first in {firsts} of {count} searches")
    print(f"Of {len(found)} videos that belong in the top {_TOP}, {sum(found)} were there")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=("build", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--videos", type=int, default=20_000)
    parser.add_argument("--minutes", type=int, default=40, help="of each video")
    parser.add_argument("--size", type=int, default=256, help="of each vector")
    parser.add_argument(
        "--like",
        type=Path,
        nargs="+",
        default=(),
        help=".npy features of real frames, one a second",
    )
    parser.add_argument(
        "--queries", type=int, default=QUERIES, choices=range(1, QUERIES + 1), metavar="N"
    )
    parser.add_argument("--approximate", action="store_true")
    args = parser.parse_args()
    if args.step == "build":
        build(args.folder, args.videos, args.minutes, args.size, args.like)
    else:
        measure(args.folder, args.queries, not args.approximate)


if __name__ == "__main__":
    main()

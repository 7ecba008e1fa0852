"""Keeps a large dataset's plan of rows, so that only its first run reads every question."""

import contextlib
import dataclasses
import hashlib
import zipfile

import numpy as np

from pitvqa_jax.frames import Frames
from pitvqa_jax.training.batches import plan_rows
from pitvqa_jax.training.packing import Rows
from surgical_jax.files import cache_folder, whole_file
from surgical_jax.weights.tokenizer import Tokenizer

FORMAT_VERSION = 1  # Part of a file's name. Raise it when the template or the packing changes.
FEWEST_FRAMES = 10_000  # Fewer take under a second to plan.


def kept_rows(frames: Frames, tokenizer: Tokenizer, row_tokens: int) -> tuple[Rows, int]:
    """The result of `plan_rows`, cached on disk. If the cache fails, the rows are planned anew."""
    records = frames.records
    if len(records) < FEWEST_FRAMES:
        return plan_rows(frames, tokenizer, row_tokens)
    key = repr((records.info.fingerprint, records.split, tokenizer.definition, row_tokens))
    name = f"v{FORMAT_VERSION}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
    path = cache_folder() / "rows" / name
    damaged = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile
    with contextlib.suppress(*damaged), path.open("rb") as file, np.load(file) as stored:
        return Rows(*stored["table"]), int(stored["longest"])
    rows, longest = plan_rows(frames, tokenizer, row_tokens)
    with contextlib.suppress(OSError), whole_file(path) as draft, draft.open("wb") as output:
        np.savez(output, table=dataclasses.astuple(rows), longest=longest)
    return rows, longest

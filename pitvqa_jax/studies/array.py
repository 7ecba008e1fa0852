"""A study as a job array: one task for each variant and seed, and then a gathering."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from pitvqa_jax.studies.designs import VARIANTS, Variant
from pitvqa_jax.studies.runs import Runs, UnfinishedError
from surgical_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class ArrayTask:
    number: int
    variant: Variant
    seed: int

    def __str__(self) -> str:
        return f"{self.number:>3}  {self.variant.label}, seed {self.seed}"

    def run(self) -> Path:
        return self.variant.run(self.seed)[0]


def array_tasks(study: str, runs: Runs, seeds: Sequence[int]) -> list[ArrayTask]:
    """A variant's seeds are neighbours, so the runs that others start from come first."""
    pairs = itertools.product(VARIANTS[study](runs), seeds)
    return [ArrayTask(number, *pair) for number, pair in enumerate(pairs)]


def pick(tasks: Sequence[ArrayTask], number: int) -> ArrayTask:
    if not 0 <= number < len(tasks):
        raise UserError(
            f"There is no task {number}. With these --seeds the study has {len(tasks)}: "
            f"submit it with --array=0-{len(tasks) - 1}."
        )
    return tasks[number]


def require_finished(tasks: Sequence[ArrayTask]) -> None:
    """The tasks must come from `Runs` that are gathering, and so train nothing."""
    unfinished = []
    for task in tasks:
        try:
            task.run()
        except UnfinishedError:
            unfinished.append(task)
    if unfinished:
        listed = "\n".join(map(str, unfinished))
        raise UserError(
            f"{len(unfinished)} of {len(tasks)} tasks have not finished with these settings:\n"
            f"{listed}\nWait for them, or resume them with "
            f"--array={','.join(str(task.number) for task in unfinished)}, and gather again."
        )

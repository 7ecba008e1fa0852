"""The reviewed cases as `vidlpro prepare` takes them, at the moment that a fit starts."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from surgical_jax.files import write_text
from surgical_jax.media.cases.case import Case, safe_name
from surgical_jax.tables.reader import write_csv
from surgical_viewer.catalogue import ListedCase
from surgical_viewer.labels.table import LabelledCase, table_text

Reviewed = Sequence[tuple[ListedCase, LabelledCase]]


def write_tables(folder: Path, reviewed: Reviewed) -> dict[str, Path]:
    """The arguments of `prepare_clips`. Unlike the user's table, these say where uploads are."""
    uses = collections.Counter(listed.case.name.casefold() for listed, _ in reviewed)
    labelled, parts = [], []
    for listed, labels in reviewed:
        name = listed.case.name if uses[listed.case.name.casefold()] == 1 else listed.name
        case = Case(safe_name(name), listed.case.parts)
        cells = {"operation": name, **labels.cells}
        labelled.append(dataclasses.replace(labels, video=str(case.path), cells=cells))
        if len(case.parts) > 1:
            parts += [[case.name, str(part), number] for number, part in enumerate(case, 1)]
    write_text(folder / "labels.csv", table_text(labelled))
    if not parts:
        return {"source": folder / "labels.csv"}
    write_csv(folder / "cases.csv", ["operation", "video", "part"], parts)
    return {"source": folder / "labels.csv", "cases": folder / "cases.csv"}

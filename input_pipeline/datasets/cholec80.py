"""Cholec80: 80 cholecystectomies at 25 fps, as videos, as frames, or with SurgVLP's tables."""

from pathlib import Path

from input_pipeline.datasets.phase_benchmarks import PhaseDataset, name_phases
from input_pipeline.phases.label_files import read_phase_file
from surgical_jax.tables.reader import read_table

PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
INSTRUMENTS = ("Grasper", "Bipolar", "Hook", "Scissors", "Clipper", "Irrigator", "SpecimenBag")
_FRAME_MS = 40


def read_labels(path: Path) -> dict[int, str]:
    table = read_phase_file(path)
    # SurgVLP counts seconds and numbers the phases from 1. The others count frames, and from 0.
    step, first_id = (1000, 1) if table.by_picture else (_FRAME_MS, 0)
    labels = {number * step: label for number, label in table.labels.items()}
    return name_phases(labels, PHASES, first_id)


def read_instruments(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """From video01-tool.txt: a row for every 25th frame, with a 0 or a 1 for each instrument."""
    rows = list(read_table(path, ("Frame", *INSTRUMENTS)))
    times = [row.integer("Frame") * _FRAME_MS for row in rows]
    seen = {
        time // 1000: [name for name in INSTRUMENTS if row.integer(name)]
        for time, row in zip(times, rows, strict=True)
        if time % 1000 == 0
    }
    return list(INSTRUMENTS), seen


def split_of(number: int) -> str:
    return "test" if 49 <= number <= 80 else "validation" if 41 <= number <= 48 else "train"


PHASE_DATASET = PhaseDataset(
    name="cholec80",
    phases=PHASES,
    label_files=(r"video(\d+)[-_]phase\.(?:txt|csv|tsv)", r"video(\d+)\.csv"),
    media=r"video(\d+)",
    operation="video{:02}",
    first_picture=1,
    read_labels=read_labels,
    frame_at=lambda time_ms: time_ms // _FRAME_MS,
    split_of=split_of,
    prompts="cholec80",
    published_operations=80,
    published_frames=184_498,
    instrument_files=(r"video(\d+)[-_]tool\.(?:txt|csv|tsv)",),
    read_instruments=read_instruments,
)

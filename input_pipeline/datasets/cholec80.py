"""Cholec80: 80 cholecystectomies at 25 fps, as videos, as frames, or with SurgVLP's tables."""

from pathlib import Path

from input_pipeline.phases.benchmarks import PhaseDataset, name_phases
from input_pipeline.phases.label_files import read_phase_file

PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
_FRAME_MS = 40


def read_labels(path: Path) -> dict[int, str]:
    table = read_phase_file(path)
    # SurgVLP counts seconds and numbers the phases from 1. The others count frames, and from 0.
    step, first_id = (1000, 1) if table.by_picture else (_FRAME_MS, 0)
    labels = {number * step: label for number, label in table.labels.items()}
    return name_phases(labels, PHASES, first_id)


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
)

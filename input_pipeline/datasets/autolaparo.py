"""AutoLaparo, task 1: 21 hysterectomies, labelled once a second. Everything counts from 1."""

from pathlib import Path

from input_pipeline.datasets.phase_benchmarks import PhaseDataset, name_phases
from input_pipeline.phases.label_files import read_phase_file

PHASES = (
    "Preparation",
    "Dividing Ligament and Peritoneum",
    "Dividing Uterine Vessels and Ligament",
    "Transecting the Vagina",
    "Specimen Removal",
    "Suturing",
    "Washing",
)


def read_labels(path: Path) -> dict[int, str]:
    labels = {(number - 1) * 1000: label for number, label in read_phase_file(path).labels.items()}
    return name_phases(labels, PHASES, first_id=1)


PHASE_DATASET = PhaseDataset(
    name="autolaparo",
    phases=PHASES,
    label_files=(r"label_(\d\d?)\.(?:txt|csv|tsv)", r"(\d\d)\.csv"),
    media=r"(\d\d?)",
    operation="{:02}",
    first_picture=1,
    read_labels=read_labels,
    frame_at=lambda time_ms: time_ms // 1000 + 1,
    split_of=lambda number: "train" if number <= 10 else "validation" if number <= 14 else "test",
    prompts="autolaparo",
    published_operations=21,
)

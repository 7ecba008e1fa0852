"""Public datasets whose labels are tables. `input_pipeline.annotations.published` reads them."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from input_pipeline.datasets import cholec80, pitvqa
from input_pipeline.datasets.phase_benchmarks import phase_dataset

# Gives each operation's split, or "", by its id. It is made from all files of the download.
Splits = Callable[[Sequence[Path]], Callable[[str], str]]


@dataclasses.dataclass(frozen=True)
class Table:
    """Where one track is written. Patterns match a file's whole name, whatever its case.

    Attributes:
        files: Captures the operation's id, unless that is in the column `id`.
        start: The column of times. Without an `end`, a row lasts until the next.
        labels: The columns of labels. With `flags`, each is a 0 or a 1 for the label of its name.
        sampled: Each row is about one frame or second.
        headless: There may be no header. The columns are then in the order of `columns`.
        names: The name of each id, or the pattern of a file that gives them.
        lowest: An id below this is no label.
        between: The label of the time between rows.
        key: In a JSON file, where the rows are.
    """

    files: str
    start: str
    labels: Sequence[str]
    end: str = ""
    id: str = ""
    sampled: bool = False
    flags: bool = False
    headless: bool = False
    names: Mapping[int, str] | str = ""
    lowest: int = 0
    between: str = ""
    key: str = ""

    @property
    def columns(self) -> list[str]:
        return list(filter(None, (self.id, self.start, self.end, *self.labels)))


@dataclasses.dataclass(frozen=True)
class TableDataset:
    """A dataset is told by the files of its first track.

    Attributes:
        videos: What an operation's video may be called, best first, with {} for its id.
        per_second: The unit of its times. None counts the video's own frames.
        operation: What folds and leak checks call the operation with an id.
        from_one: Frames count from 1, and a row's end is its last frame.
        prompts: The built-in prompts that describe its phases, or "" to use their names.
    """

    name: str
    published_videos: int
    tracks: Mapping[str, Table]
    videos: Sequence[str]
    per_second: float | None
    operation: Callable[[str], str]
    splits: Splits = lambda _: lambda _: ""
    from_one: bool = False
    prompts: str = ""


def _first_fold(files: Sequence[Path]) -> Callable[[str], str]:
    """MultiBypass140's folds are pickles. They are searched for names, since loading runs code."""
    held_out = {
        name.decode(): split
        for folder, split in (("val", "validation"), ("test", "test"))
        for path in files
        if (path.parent.name, path.name) == (folder, "1fps_0.pickle")
        for name in re.findall(rb"[BS]BP\d\d", path.read_bytes())
    }
    return lambda name: held_out.get(name.upper(), "train" if held_out else "")


_BYPASS = Table(r"([BS]BP\d+)(?:\.mp4)?\.json", "start", ["label_name"], "end", key="phases")
_HEICHOLE = Table(
    r"Hei-?Chole(\d+)_Annotation_Phase\.[ct]sv",
    "frame",
    ["phase"],
    sampled=True,
    headless=True,
    names=dict(enumerate(cholec80.PHASES)),
)
_PITVIS = Table(
    r"annotations_(\d+)\.[ct]sv",
    "int_time",
    ["int_step"],
    sampled=True,
    names=r"map_steps?\.[ct]sv",
)

_DATASETS = (
    TableDataset(
        name="multibypass140",
        published_videos=140,
        tracks={"phases": _BYPASS, "steps": dataclasses.replace(_BYPASS, key="steps")},
        videos=["{}"],
        per_second=1000,
        operation=str.upper,
        splits=_first_fold,
    ),
    TableDataset(
        name="jigsaws",
        published_videos=103,
        tracks={
            "gestures": Table(
                r"((?:Suturing|Knot_Tying|Needle_Passing)_[B-I]\d{3})\.(?:txt|[ct]sv)",
                "first frame",
                ["gesture"],
                "last frame",
                headless=True,
            )
        },
        videos=["{}_capture1", "{}_capture2", "{}"],  # The two eyes of one trial.
        per_second=30,
        from_one=True,
        # The standard test leaves out one operator at a time, as folds do with operations.
        operation=lambda trial: f"operator {trial[-4].upper()}",
    ),
    TableDataset(
        name="cataract101",
        published_videos=101,
        tracks={
            "phases": Table(
                r"annotations\.[ct]sv", "FrameNo", ["Phase"], id="VideoID", names=r"phases\.[ct]sv"
            )
        },
        videos=["case_{}"],
        per_second=25,
        operation="case_{}".format,
    ),
    TableDataset(
        name="cataract1k",
        published_videos=56,
        tracks={
            "phases": Table(
                r"case_(\d+)_annotations_phases\.[ct]sv",
                "sec",
                ["comment"],
                "endSec",
                between="Idle",
            )
        },
        videos=["case_{}"],
        per_second=1,
        operation="case_{}".format,
    ),
    TableDataset(
        name="heichole",
        published_videos=24,
        tracks={
            "phases": _HEICHOLE,
            "instruments": Table(
                r"Hei-?Chole(\d+)_Annotation_Instrument\.[ct]sv",
                "frame",
                # The columns after these are reserved, or for a shaft of no known instrument.
                [
                    "Grasper",
                    "Clipper",
                    "Coagulation",
                    "Scissors",
                    "Irrigator",
                    "SpecimenBag",
                    "Stapler",
                ],
                sampled=True,
                flags=True,
                headless=True,
            ),
        },
        videos=["Hei-Chole{}", "HeiChole{}"],
        per_second=None,
        operation=lambda number: f"Hei-Chole{int(number)}",
        # The challenge tested on nine more, whose labels are not public.
        splits=lambda _: lambda number: "test" if int(number) > 24 else "",
        prompts="cholec80",
    ),
    TableDataset(
        name="pitvis",
        published_videos=25,
        tracks={
            "steps": _PITVIS,
            "instruments": dataclasses.replace(
                _PITVIS,
                labels=["int_instrument1", "int_instrument2"],
                names=r"map_instruments?\.[ct]sv",
                lowest=1,
            ),
        },
        videos=["video_{}", "video{}"],
        per_second=1,
        # PitVQA asks about these operations: sharing its names and split prevents leaks.
        operation=lambda number: f"video_{int(number):02}",
        splits=lambda _: lambda n: "validation" if int(n) in pitvqa.VALIDATION else "train",
    ),
)
TABLE_DATASETS = {dataset.name: dataset for dataset in _DATASETS}


def dataset_prompts(name: str) -> str:
    """The built-in prompts for any dataset's phases, or "" to use their names."""
    return (TABLE_DATASETS.get(name) or phase_dataset(name)).prompts

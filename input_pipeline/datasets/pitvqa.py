"""PitVQA, closed and open-ended: QA/video_02/00123.txt beside images/video_02/00123.png."""

import collections
import re
from pathlib import Path

from input_pipeline.datasets.question_files import add_operation, choose_set
from input_pipeline.questions.pairs import QuestionSource
from input_pipeline.questions.procedure import load_procedure

VALIDATION = (2, 6, 12, 13, 24)
_OPERATION = re.compile(r"video_?(\d+)", re.IGNORECASE)


def read_pitvqa(folder: Path, question_set: str | None = None) -> QuestionSource | None:
    """None if the folder is not laid out like PitVQA."""
    sets: dict[str, dict[str, list[Path]]] = collections.defaultdict(dict)
    # The open-ended files lie one folder deeper, above or below the operation's.
    for pattern in ("*/[Vv]ideo*/", "*/*/[Vv]ideo*/", "*/[Vv]ideo*/*/"):
        for place in sorted(folder.glob(pattern)):
            parts = place.relative_to(folder).parts
            numbers = [number for number in map(_number, parts) if number is not None]
            if numbers and (texts := sorted(place.glob("[!.]*.txt"))):
                name = "/".join(part for part in parts if _number(part) is None)
                sets[name][f"video_{numbers[0]:02d}"] = texts
    if not sets:
        return None
    source = QuestionSource("PitVQA", crop=load_procedure("pituitary").crop)
    pictures = {_number(path.name): path for path in sorted(folder.glob("[Ii]mages/*/"))}
    for operation, files in sorted(choose_set(sets, question_set).items()):
        number = _number(operation)
        split = "validation" if number in VALIDATION else "train"
        place = pictures.get(number, folder / "images" / operation)
        add_operation(source, operation, split, files, place)
    return source


def _number(name: str) -> int | None:
    match = _OPERATION.fullmatch(name)
    return int(match[1]) if match else None

"""EndoVis18-VQA: seq_1/vqa/Sentence/frame000_QA.txt beside seq_1/left_frames/frame000.png."""

import collections
import logging
import re
from pathlib import Path

from input_pipeline.datasets.question_files import add_operation, choose_set
from input_pipeline.questions.pairs import QuestionSource

logger = logging.getLogger(__name__)

TRAIN = (2, 3, 4, 6, 7, 9, 10, 11, 12, 14, 15)
VALIDATION = (1, 5, 16)


def read_endovis18(folder: Path, question_set: str | None = None) -> QuestionSource | None:
    """None if the folder is not laid out like EndoVis18-VQA."""
    sets: dict[str, dict[str, list[Path]]] = collections.defaultdict(dict)
    for place in sorted(folder.glob("seq_*/[Vv][Qq][Aa]/*/")):
        operation = place.parent.parent.name
        if re.fullmatch(r"seq_\d+", operation) and (texts := sorted(place.glob("[!.]*.txt"))):
            sets[place.name][operation] = texts
    if not sets:
        return None
    source = QuestionSource("EndoVis18-VQA")
    for operation, files in choose_set(sets, question_set).items():
        number = int(operation.removeprefix("seq_"))
        if number not in TRAIN + VALIDATION:
            logger.warning("%s is in neither published split: using train.", operation)
        places = [folder / operation / name for name in ("left_frames", "left_fr")]
        pictures = next((place for place in places if place.is_dir()), places[0])
        split = "validation" if number in VALIDATION else "train"
        add_operation(source, operation, split, files, pictures)
    return source

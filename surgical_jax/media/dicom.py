"""DICOM files, which hospitals' archives hand out and FFmpeg cannot be trusted to read."""

from collections.abc import Iterable
from pathlib import Path

from surgical_jax.errors import UserError
from surgical_jax.files import PathLike

DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_REMEDY = "Export video as MP4 and pictures as PNG, from the recorder or a DICOM viewer."
_MARK, _MARK_OFFSET = b"DICM", 128


def is_dicom(path: PathLike) -> bool:
    """Goes by the content, since archives often give these files no suffix."""
    try:
        with Path(path).open("rb") as file:
            return file.read(_MARK_OFFSET + len(_MARK))[_MARK_OFFSET:] == _MARK
    except OSError:
        return False


def refuse_dicom(paths: Iterable[PathLike]) -> None:
    for path in filter(is_dicom, paths):
        raise UserError(f"{path} is a DICOM file, which is not read. {DICOM_REMEDY}")

"""XML and JSON exports, opened within limits."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from surgical_jax.errors import UserError
from surgical_jax.tables.quantities import MAX_SECONDS
from surgical_jax.tables.text_files import open_text

MAX_DOCUMENT_BYTES = 500_000_000
MAX_STREAMED_BYTES = 20_000_000_000


def check_size(path: Path, size: int, limit: int = MAX_DOCUMENT_BYTES) -> None:
    if size > limit:
        raise UserError(
            f"{path} is over the limit of {limit // 10**6:,} MB. Export fewer videos at a time "
            "into one folder, and name that folder."
        )


@contextlib.contextmanager
def expecting(kind: str, path: Path) -> Iterator[None]:
    """Within the block, a missing or mistyped field means that the file is not a `kind`."""
    try:
        yield
    except UserError:
        raise
    except (ElementTree.ParseError, json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Export it again.") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UserError(
            f"{path} is not laid out as {kind} ({error!r}). Export it again."
        ) from error


def load_json(path: Path) -> Any:
    check_size(path, path.stat().st_size)
    with open_text(path) as file:
        return json.loads(file.read())


def xml_events(file: IO[Any]) -> Iterator[tuple[str, ElementTree.Element]]:
    """Each element's "start" and "end". The parser fetches nothing and bounds entity expansion."""
    return ElementTree.iterparse(file, ("start", "end"))


def milliseconds(seconds: Any) -> int:
    if not (math.isfinite(float(seconds)) and abs(float(seconds)) <= MAX_SECONDS):
        raise ValueError(f"{seconds} s is not a time in a video")
    return round(1000 * float(seconds))

"""JSON Lines, or one JSON list, read an entry at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike
from surgical_jax.tables.text_files import MAX_LINE_CHARACTERS

_BETWEEN_ENTRIES = re.compile(r"[\s,\x1a]*")
_BLOCK = 1 << 16


def json_rows(file: TextIO, path: PathLike) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    """The line number and the (key, value) pairs of each object, repeated keys included."""
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    buffer, position, line, in_list = "", 0, 1, False

    def read_more() -> bool:
        nonlocal buffer, position
        block = file.read(_BLOCK)
        buffer, position = buffer[position:] + block, 0
        return bool(block)

    def advance(end: int) -> None:
        nonlocal line, position
        line, position = line + buffer.count("\n", position, end), end

    while position < len(buffer) or read_more():
        gap = _BETWEEN_ENTRIES.match(buffer, position)
        if gap and gap.end() > position:
            advance(gap.end())
        elif buffer[position] == ("]" if in_list else "["):
            in_list = not in_list
            advance(position + 1)
        elif buffer[position] != "{":
            raise UserError(f'{path}, line {line}: expected a JSON object, as in {{"name": ...}}.')
        else:
            try:
                pairs, end = decoder.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                too_long = len(buffer) - position > MAX_LINE_CHARACTERS
                if not too_long and read_more():
                    continue
                cause = getattr(error, "msg", "too large or too deeply nested")
                limit = f", or over {MAX_LINE_CHARACTERS:,} characters" if too_long else ""
                raise UserError(
                    f"{path}, line {line}: this entry is not valid JSON ({cause}){limit}."
                ) from error
            yield line, list(pairs)
            advance(end)
    if in_list:
        raise UserError(f"{path} ends before its list is closed. The file was cut short.")

"""Keeps absolute paths out of what people share: folders are often named after patients."""

import os
import re

_START = re.compile(r"""(?<![^\s'"`(\[=,])/(?=[^\s/])""")
_FOLDERS_WITHOUT_SPACES = re.compile(r"""(?:[^\s/'"`]+/(?=[^\s/'"`,)]))*""")
_LONGEST_PATH = 4096


def without_folders(text: str) -> str:
    """Shortens each absolute path in a text to its last name."""
    kept, position = [], 0
    while found := _START.search(text, position):
        end = _end_of_folders(text, found.start())
        kept.append(text[position : found.start() if end else found.end()])
        position = end or found.end()
    return "".join(kept) + text[position:]


def _end_of_folders(text: str, start: int) -> int | None:
    """Only the disk can tell where a folder's name ends, since it may hold spaces."""
    end = start + 1
    while (slash := text.find("/", end, start + _LONGEST_PATH)) > 0:
        is_last = not text[slash + 1 : slash + 2].strip("'\"`,) \n")
        if is_last or not os.path.isdir(text[start:slash]):  # noqa: PTH112  It never raises.
            break
        end = slash + 1
    on_this_disk = end > start + 1
    rest = found[0] if (found := _FOLDERS_WITHOUT_SPACES.match(text, end)) else ""
    # A unit such as "12 /ml/min" is no path.
    return end + len(rest) if on_this_disk or rest.count("/") >= 2 else None

"""The path to give Orbax, so that it works under a folder such as `study [2024]`."""

import pathlib
from collections.abc import Iterator
from typing import Self

from etils.epath import gpath


class LiteralPath(gpath.PosixGPath):
    """A local path. The `glob` of etils would read `[` in the folder's own name as a pattern.

    It would find nothing, and Orbax would finish a checkpoint that has no index.
    """

    def glob(self, pattern: str) -> Iterator[Self]:
        return map(type(self), pathlib.Path(str(self)).glob(pattern))

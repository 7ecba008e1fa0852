"""Makes Orbax and TFDS work under a folder such as `study [2024]`.

Both list files with the `glob` of etils, which reads `[`, `*` and `?` in the folder's own name as
a pattern. It then finds nothing, and Orbax finishes a checkpoint that has no index.
"""

import functools
import pathlib
import re
from collections.abc import Iterator
from typing import Any


@functools.cache
def take_folder_names_literally() -> None:
    """Corrects etils for the whole process. Other folders are listed exactly as before."""
    from etils import epath

    path_class: Any = type(epath.Path("/"))
    original = path_class.glob

    @functools.wraps(original)
    def glob(folder: Any, pattern: str) -> Iterator[Any]:
        name = str(folder)
        if re.search(r"[\[*?]", name) and pathlib.Path(name).is_dir():
            return map(path_class, pathlib.Path(name).glob(pattern))
        return original(folder, pattern)

    path_class.glob = glob

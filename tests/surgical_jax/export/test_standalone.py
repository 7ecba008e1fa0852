"""Gathering definitions from several modules into files that need none of them."""

import importlib
import sys

import pytest

from surgical_jax.export.standalone import standalone_source, write_modules

SHAPES = '''"""Not copied."""
import math
import absent_library
from decimal import Decimal as Exact

# Why it is two.
POWER, OTHER = 2, 3  # And a remark.


def radius():
    return absent_library.radius


def area(radius):
    return Exact(math.floor(math.pi * radius**POWER))
'''


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes modules of a package that counts as this project's."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ours").mkdir()
    monkeypatch.setattr("surgical_jax.export.standalone.OUR_PACKAGES", ("ours",))

    def write(**modules):
        for name, text in ({"__init__": "raise ImportError", "shapes": SHAPES} | modules).items():
            (tmp_path / "ours" / f"{name}.py").write_text(text)
        importlib.invalidate_caches()

    return write


def test_only_what_is_used_is_copied_with_its_comments(package):
    package(
        discs="from ours.shapes import area\nUNIT = area(1)\n",
        main='"""Kept."""\nfrom ours.discs import UNIT, area\nfound = area(2) + UNIT\n',
    )
    source, names = standalone_source("ours.main"), {}
    exec(source, names)
    assert (names["found"], names["__doc__"]) == (15, "Kept.")
    assert "radius" not in names and source.count("def area") == 1
    assert "# Why it is two.\nPOWER, OTHER = 2, 3  # And a remark.\n" in source
    assert "ours" not in sys.modules


def test_files_written_together_import_each_other(package, tmp_path):
    package(main="from ours.shapes import area\nprint(area(2))\n")
    write_modules(tmp_path, {"geometry": "ours.shapes", "example": "ours.main"})
    assert (
        tmp_path / "example.py"
    ).read_text() == "from geometry import area\n\n\nprint(area(2))\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from ours.shapes import area\nPOWER = 5", "POWER means both"),
        ("from ours.shapes import area\nimport cmath as math", "math means both"),
        ("from ours import shapes", "by its own name"),
        ("import ours.shapes", "by its own name"),
        ("from ours.shapes import area as size", "by its own name"),
        ("def late():\n    from ours.shapes import area", "inside a function"),
    ],
)
def test_what_would_not_run_alone_is_refused(package, text, message):
    package(main=text)
    with pytest.raises(ValueError, match=message):
        standalone_source("ours.main")

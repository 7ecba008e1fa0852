"""A folder is one role, so it stays small enough to take in at a glance."""

import collections

from surgical_jax.cli import OUR_PACKAGES
from tests.support.runs import ROOT


def test_no_source_folder_has_more_than_16_modules():
    folders = collections.Counter(
        path.parent.relative_to(ROOT)
        for package in (*OUR_PACKAGES, "benchmarks")
        for path in (ROOT / package).rglob("[a-z]*.py")
    )
    assert len(folders) > 30
    assert {folder: count for folder, count in folders.items() if count > 16} == {}

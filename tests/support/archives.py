"""Small archives of videos, and comparing what commands made of them."""

import csv
import re

import numpy as np

from tests.support.colour_model import write_colour_video

_STAMPS = re.compile(rb'"stamps": [^"]*')


def write_archive(folder, count=3):
    """Case n is red for 5 + n seconds, then green for 10, then blue for 2 n."""
    for n in range(1, count + 1):
        write_colour_video(folder / f"case{n}.mp4", ("red", 5 + n), ("green", 10), ("blue", 2 * n))
    return folder


def contents(folder):
    """Every file's bytes, hidden ones included, and None for each folder.

    A receipt's stamps are left out, since they say when its video was last touched.
    """
    return {
        str(path.relative_to(folder)): _STAMPS.sub(b"", path.read_bytes())
        if path.is_file()
        else None
        for path in folder.rglob("*")
    }


def durations(out):
    table = {}
    for row in csv.DictReader((out / "durations.csv").read_text().splitlines()):
        table.setdefault(row["operation"], {})[row["label"]] = float(row["seconds"])
    return table


def assert_same_timeline(found, expected):
    def values(timeline):
        return vars(timeline) | {"tracks": {k: vars(x) for k, x in timeline.tracks.items()}}

    np.testing.assert_equal(values(found), values(expected))

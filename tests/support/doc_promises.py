"""What a page's tables say that its commands write, compared with what they wrote.

A table headed "Output" names files, and its second column their columns or keys. One headed
"Result key" names JSON keys, and one headed "Under `key`" the keys inside that one.
"""

import csv
import json
import re


def _tables(text):
    """The first header cell of each table, with the cells of its rows."""
    for block in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in block.splitlines())
        yield header[0].strip(), rows


def _names(cell):
    return re.findall(r"`([a-z_][\w./-]*)`", cell)


def _key_paths(value, prefix="."):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}{key}"
            yield from _key_paths(inner, f"{prefix}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from _key_paths(inner, prefix)


def _fields(path):
    """A file's columns or keys, as ".outer.inner"."""
    if path.suffix == ".csv":
        header = next(csv.reader(path.read_text("utf-8-sig").splitlines()), [])
        return {f".{name}" for name in header}
    if path.suffix == ".jsonl":
        return set(_key_paths([json.loads(line) for line in path.read_text().splitlines()]))
    return set(_key_paths(json.loads(path.read_text()))) if path.suffix == ".json" else set()


def _missing(names, paths):
    fields = set().union(*map(_fields, paths))
    return [name for name in names if not any(x.endswith(f".{name}") for x in fields)]


def broken_promises(text, written):
    """The files and keys that `text` promises and that are not among the paths `written`."""
    broken, results = [], [path for path in written if path.name == "results.json"]
    for header, rows in _tables(text):
        for first, second, *_ in (row for row in rows if len(row) > 1):
            if header == "Output":
                for name in _names(first):
                    found = [path for path in written if path.match(name)]
                    broken += [name] * (not found)
                    if found and name.endswith((".csv", ".json", ".jsonl")):
                        fields = [x for x in _names(second) if "." not in x and "/" not in x]
                        broken += [f"{name}: {field}" for field in _missing(fields, found)]
            elif header == "Result key":
                broken += _missing(_names(first), results)
            elif header.startswith("Under `"):
                broken += _missing([f"{_names(header)[0]}.{x}" for x in _names(first)], results)
    return broken

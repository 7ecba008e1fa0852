"""ELAN's .eaf files, and its export as tab-delimited text. Each tier is a track."""

import itertools
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from input_pipeline.annotations import clocks, documents
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.spans import Annotation, Declared, Found
from input_pipeline.records.splits import some_of
from surgical_jax.errors import UserError
from surgical_jax.tables.quantities import NumberReader
from surgical_jax.tables.reader import possible_names, split_each_way
from surgical_jax.tables.text_files import open_text, read_lines

KIND = "an ELAN file"
_TIME = re.compile(r"(?:\d\d:\d\d:)?\d+(?:[.,]\d{1,3})?")
_TIME_HEADER = re.compile(r"(Begin Time|End Time|Duration) - (\S+)", re.IGNORECASE)
# A tier's name, its participant, which is often blank, and at least two times.
_HEADERLESS_ROW = re.compile(rf"[^\t]+\t[^\t]*\t({_TIME.pattern})\t({_TIME.pattern})\t")
_MEDIA_LINE = re.compile(r'"?#(file:.*?) -- offset: (-?\d+)')
_NOT_TIERS = ("tier", "participant", "annotator", "file", "file path", "")


def _has_own_column(line: str) -> bool:
    return bool({"video", "caption"} & set(possible_names(line.lower())))


def recognises(path: Path, head: str) -> bool:
    lines = [line for line in head.splitlines()[:20] if line.strip()]
    return bool(
        (head.lstrip().startswith("<") and "<ANNOTATION_DOCUMENT" in head)
        or any(_MEDIA_LINE.match(line) for line in lines)
        or any(_TIME_HEADER.search(line) and not _has_own_column(line) for line in lines)
        or (lines and _HEADERLESS_ROW.match(lines[0]))
    )


def _file_name(url: str) -> str:
    return re.sub(r"^file:/*(?=/|[A-Za-z]:|\.)", "", urllib.parse.unquote(url))


def _read_eaf(path: Path, footage: Footage) -> Iterator[Found]:
    documents.check_size(path, path.stat().st_size)
    with open_text(path) as file:
        root = ElementTree.fromstring(file.read().lstrip())
    media = [m for m in root.iter("MEDIA_DESCRIPTOR") if "audio" not in m.get("MIME_TYPE", "")]
    linked = media[0].attrib if media else {}
    urls = (linked.get("RELATIVE_MEDIA_URL", ""), linked.get("MEDIA_URL", ""))
    video = footage.find([*map(_file_name, urls), path.stem], path)
    if len(media) > 1:
        footage.notes.append(f"{path.name} links several videos. The first is used: {video.name}.")
    # The time in the video at which the annotations' clock reads 0.
    origin = int(linked.get("TIME_ORIGIN") or 0)
    slots = {
        slot.attrib["TIME_SLOT_ID"]: documents.milliseconds(int(time) / 1000) + origin
        for slot in root.iter("TIME_SLOT")
        if (time := slot.get("TIME_VALUE"))
    }
    by_id = {each.attrib["ANNOTATION_ID"]: each for each in root.iterfind("TIER/ANNOTATION/*")}
    # Several annotations that subdivide one parent have an order, but no times.
    in_series = {each.get("PREVIOUS_ANNOTATION") for each in by_id.values()}

    def times(annotation: ElementTree.Element) -> list[int]:
        if annotation.tag == "ALIGNABLE_ANNOTATION":
            ends = (annotation.attrib[f"TIME_SLOT_REF{n}"] for n in (1, 2))
            return [slots[end] for end in ends if end in slots]
        if annotation.get("PREVIOUS_ANNOTATION") or annotation.get("ANNOTATION_ID") in in_series:
            return []
        return times(by_id[annotation.attrib["ANNOTATION_REF"]])

    untimed: dict[str, None] = {}
    for tier in root.iter("TIER"):
        name = tier.attrib["TIER_ID"]
        yield Declared(name)
        for annotation in tier.iterfind("ANNOTATION/*"):
            label, span = annotation.findtext("ANNOTATION_VALUE") or "", times(annotation)
            if len(span) == 2:
                place = f"annotation {annotation.attrib['ANNOTATION_ID']}"
                yield Annotation(video, span[0], span[1], label, name, path, place)
            else:
                untimed[name] = None
    if untimed:
        footage.notes.append(
            f"{path.name}: annotations without times of their own, in {some_of(untimed)}, are left "
            "out."
        )


def _time(text: str, in_milliseconds: bool) -> int:
    return NumberReader(True).milliseconds(text, "milliseconds" if in_milliseconds else "seconds")


def _by_position(cells: Sequence[str]) -> tuple[int, int, str, str]:
    """A row with no header: its start, end, value and file. Each time may be in several forms."""
    rest = cells[2:]
    texts = list(itertools.takewhile(_TIME.fullmatch, rest[:-1]))
    forms = [(":" in text, text.isdecimal()) for text in texts]
    count = forms.index(forms[0], 1)
    start, end, *duration = (_time(text, text.isdecimal()) for text in texts[::count])
    used = count * (3 if duration and abs(end - start - duration[0]) <= 1 else 2)
    return start, end, rest[used], rest[used + 1] if rest[used + 1 :] else ""


def _by_header(header: Sequence[str], cells: Sequence[str]) -> Iterator[tuple[int, int, str, str]]:
    """Start, end, value and tier. Tiers have a column each, or else are named in the first."""
    times, values = {}, []
    for name, cell in itertools.zip_longest(header, cells, fillvalue=""):
        if found := _TIME_HEADER.fullmatch(name):
            if cell.count(":") < 3:  # Other columns hold timecodes at a rate of their own.
                times[found[1].lower()] = _time(cell, found[2].lower() == "msec")
        elif name.casefold() not in _NOT_TIERS:
            values.append((cell, cells[0] if header[0].casefold() in ("tier", "") else name))
    start = times["begin time"]
    end = times["end time"] if "end time" in times else start + times["duration"]
    return ((start, end, value, tier) for value, tier in values)


def _fit(cells: Sequence[str]) -> tuple[bool, int]:
    """Split rightly, a line has two times, and its first cell has swallowed no others."""
    times = sum(bool(_TIME.fullmatch(cell) or _TIME_HEADER.fullmatch(cell)) for cell in cells)
    return times > 1, -len("".join(cells[:1]))


def _read_text(path: Path, footage: Footage) -> Iterator[Annotation]:
    header: list[str] = []
    names, separator = [path.stem], "\t"
    for number, line in enumerate(read_lines(path), 1):
        if linked := _MEDIA_LINE.match(line):
            names.insert(-1, _file_name(linked[1]))
            if int(linked[2]) and len(names) == 2:
                raise UserError(
                    f"{path} does not say whether its times include the video's offset of "
                    f"{linked[2]} ms. Name the .eaf file instead."
                )
            continue
        is_header, ways = bool(_TIME_HEADER.search(line)), split_each_way(line)
        if is_header or not header:  # A spreadsheet may have saved it with another separator.
            separator = max(ways, key=lambda each: _fit(ways[each]))
        cells = [cell.strip() for cell in ways[separator]]
        if is_header:
            header = cells
        elif sum(map(bool, cells)) > 1:
            try:
                if header:
                    file = dict(zip(map(str.casefold, header), cells, strict=False)).get("file", "")
                    found = list(_by_header(header, cells))
                else:
                    start, end, value, file = _by_position(cells)
                    found = [(start, end, value, cells[0])]
            except (ValueError, LookupError) as error:
                raise UserError(
                    f"{path}, line {number} has no clear begin and end time. Export both as "
                    "hh:mm:ss.ms, ss.msec or msec, or name the .eaf file instead."
                ) from error
            video = footage.find([file.removesuffix(".eaf")] if file else names, path)
            yield from (Annotation(video, *each, path, f"line {number}") for each in found)


def read(path: Path, footage: Footage) -> Iterator[Found]:
    with open_text(path) as file:
        is_xml = file.read(4096).lstrip().startswith("<")
    return clocks.from_player((_read_eaf if is_xml else _read_text)(path, footage), footage)

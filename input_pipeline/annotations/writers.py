"""Labels in the forms that CVAT, Label Studio and ELAN import, and that their readers here read."""

import datetime
import itertools
import math
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from input_pipeline.annotations import clocks
from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.further_tracks import lane_name
from input_pipeline.annotations.label_studio import RATE_FIELD
from surgical_jax.media.decoding.containers import open_video
from surgical_jax.media.decoding.decoder import ROUNDING_MS
from surgical_jax.media.spans import Segment
from surgical_jax.media.video import probe
from surgical_jax.storage.files import to_json

PHASE, INSTRUMENT = "phase", "instrument"
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class LabelledFile(NamedTuple):
    """One video file. Its tracks are PHASE, INSTRUMENT and any others, cut to the file."""

    name: str
    video: Path
    tracks: Mapping[str, Sequence[Segment]]
    notices: Sequence[str]
    overlapping: Collection[str] = (INSTRUMENT,)


# By track, every label that annotators may choose.
Choices = Mapping[str, Sequence[str]]
Files = Iterator[tuple[str, str]]


def _element(tag: str, *children: Element, text: object = None, **attributes: object) -> Element:
    element = Element(tag, {key: str(value) for key, value in attributes.items()})
    element.extend(children)
    element.text = None if text is None else str(text)
    return element


def _fields(**texts: object) -> Iterator[Element]:
    return (_element(tag, text=text) for tag, text in texts.items())


def _xml(root: Element, declared: bool = True) -> str:
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return '<?xml version="1.0" encoding="UTF-8"?>\n' * declared + text + "\n"


def _in_frames(
    segments: Iterable[Segment], starts_ms: np.ndarray, duration_ms: int
) -> list[tuple[int, int, str]]:
    """First frame, stop and label. A label starts with the frame that is on screen at its start."""

    def frame(seconds: float) -> int:
        if round(1000 * seconds) >= duration_ms:
            return len(starts_ms)
        return max(int(np.searchsorted(starts_ms, 1000 * seconds + ROUNDING_MS)) - 1, 0)

    runs = ((frame(each.start), frame(each.end), each.label or "") for each in segments)
    return [run for run in runs if run[0] < run[1]]


def _cvat_keyframes(
    runs: Sequence[tuple[int, int, str]], count: int
) -> list[tuple[int, str, bool]]:
    """Frame, label and whether the box is outside. The last says where the track ends."""
    keys = {min(stop, count - 1): (label, stop < count) for _, stop, label in runs}
    keys |= {first: (label, False) for first, _, label in runs}
    return [(frame, *keys[frame]) for frame in sorted(keys)]


def _cvat_file(file: LabelledFile, choices: Choices) -> Element:
    starts, length = clocks.frame_starts(Footage(), file.video), probe(file.video).duration_ms
    with open_video(file.video) as (_, stream):
        width, height = stream.codec_context.width, stream.codec_context.height
    labels = (
        _element(
            "label",
            *_fields(name=kind, type="rectangle"),
            _element(
                "attributes",
                _element(
                    "attribute",
                    *_fields(name="name", mutable=True, input_type="select"),
                    *_fields(default_value=names[0], values="\n".join(names)),
                ),
            ),
        )
        for kind, names in choices.items()
    )
    task = _element(
        "task",
        *_fields(name=file.name, size=len(starts), mode="interpolation", start_frame=0),
        *_fields(stop_frame=len(starts) - 1, source=file.video, notices=" ".join(file.notices)),
        _element("labels", *labels),
        _element("original_size", *_fields(width=width, height=height)),
    )
    root = _element("annotations", *_fields(version="1.1"), _element("meta", task))
    # One box holds all phases, so that moving a boundary cannot make two overlap.
    tracks = []
    for kind, segments in file.tracks.items():
        runs = _in_frames(segments, starts, length)
        tracks += [(kind, [run]) for run in runs] if kind in file.overlapping else [(kind, runs)]
    for number, (kind, runs) in enumerate(track for track in tracks if track[1]):
        row = 1 + choices[kind].index(runs[0][2]) % 9 if kind in file.overlapping else 0
        column = list(file.tracks).index(kind) % 5 * (kind != INSTRUMENT)
        place = {
            "xtl": column * width / 5,
            "ytl": row * height / 10,
            "xbr": (column + 1) * width / 5,
            "ybr": (row + 1) * height / 10,
        }
        boxes = (
            _element(
                "box",
                _element("attribute", text=label, name="name"),
                **{"frame": frame, "keyframe": 1, "outside": int(outside), "occluded": 0, **place},
            )
            for frame, label, outside in _cvat_keyframes(runs, len(starts))
        )
        root.append(_element("track", *boxes, id=number, label=kind, source="auto"))
    return root


def _cvat(files: Sequence[LabelledFile], choices: Choices) -> Files:
    select = {"name": "name", "mutable": True, "input_type": "select"}
    labels = [
        {
            "name": kind,
            "type": "rectangle",
            "attributes": [select | {"values": x, "default_value": x[0]}],
        }
        for kind, x in choices.items()
    ]
    yield "labels.json", to_json(labels, indent=2) + "\n"
    for file in files:
        yield f"{file.name}.xml", _xml(_cvat_file(file, choices))


def _studio_task(file: LabelledFile) -> dict[str, Any]:
    info, lead = probe(file.video), clocks.lead_ms(Footage(), file.video)
    fps = max(round(info.fps, 3), 1)  # Label Studio takes a rate below 1 for a frame's length.
    count = math.ceil((lead + info.duration_ms - 1) * fps / 1000)
    starts = np.arange(count) * 1000 / fps - lead
    results = [
        {
            "id": f"{kind}{number}",
            "from_name": kind,
            "to_name": "video",
            "type": "timelinelabels",
            "value": {"ranges": [{"start": first + 1, "end": stop}], "timelinelabels": [label]},
        }
        for kind, segments in file.tracks.items()
        for number, (first, stop, label) in enumerate(
            _in_frames(segments, starts, info.duration_ms)
        )
    ]
    path = urllib.parse.quote(file.video.relative_to(file.video.anchor).as_posix())
    data = {"video": f"/data/local-files/?d={path}", RATE_FIELD: fps}
    # As a prediction, it comes back as labels only once somebody has submitted it.
    prediction = {"model_version": "vidlpro", "result": results}
    return {"data": data | {"notices": " ".join(file.notices)}, "predictions": [prediction]}


def _label_studio(files: Sequence[LabelledFile], choices: Choices) -> Files:
    controls = (
        _element(
            "TimelineLabels",
            *(_element("Label", value=x) for x in names),
            name=kind,
            toName="video",
        )
        for kind, names in choices.items()
    )
    notices = _element("Header", value="$notices")
    video = _element("Video", name="video", value="$video", frameRate=f"${RATE_FIELD}")
    yield "interface.xml", _xml(_element("View", notices, *controls, video), declared=False)
    yield "tasks.json", to_json(list(map(_studio_task, files)), indent=2) + "\n"


def _eaf(file: LabelledFile, choices: Choices) -> Element:
    lead, order = clocks.lead_ms(Footage(), file.video), _element("TIME_ORDER")
    # A tier's annotations cannot overlap, so each instrument has its own.
    tiers: dict[str, tuple[str, Sequence[Segment]]] = {}
    for kind, names in choices.items():
        segments = file.tracks.get(kind, ())
        for name in names if kind in file.overlapping else [""]:
            its = [each for each in segments if name in ("", each.label)]
            tiers[lane_name(kind, name)] = kind, its
    numbers = itertools.count(1)

    def slot(seconds: float) -> str:
        name = f"ts{len(order) + 1}"
        order.append(
            _element("TIME_SLOT", TIME_SLOT_ID=name, TIME_VALUE=round(1000 * seconds) + lead)
        )
        return name

    def annotation(kind: str, each: Segment) -> Element:
        aligned = _element(
            "ALIGNABLE_ANNOTATION",
            _element("ANNOTATION_VALUE", text=each.label),
            ANNOTATION_ID=f"a{next(numbers)}",
            CVE_REF=f"{kind}{choices[kind].index(each.label or '')}",
            TIME_SLOT_REF1=slot(each.start),
            TIME_SLOT_REF2=slot(each.end),
        )
        return _element("ANNOTATION", aligned)

    def vocabulary(kind: str) -> Element:
        values = (_element("CVE_VALUE", text=name, LANG_REF="und") for name in choices[kind])
        entries = (_element("CV_ENTRY_ML", x, CVE_ID=f"{kind}{n}") for n, x in enumerate(values))
        return _element("CONTROLLED_VOCABULARY", *entries, CV_ID=kind)

    body = [
        _element(
            "TIER", *(annotation(kind, x) for x in its), TIER_ID=name, LINGUISTIC_TYPE_REF=kind
        )
        for name, (kind, its) in tiers.items()
    ]
    order[:] = sorted(order, key=lambda each: int(each.attrib["TIME_VALUE"]))
    media_type = "video/mp4" if file.video.suffix.lower() == ".mp4" else "video/*"
    header = _element(
        "HEADER",
        _element("MEDIA_DESCRIPTOR", MEDIA_URL=file.video.as_uri(), MIME_TYPE=media_type),
        _element("PROPERTY", text=next(numbers) - 1, NAME="lastUsedAnnotationId"),
        *(_element("PROPERTY", text=notice, NAME="notice") for notice in file.notices),
        TIME_UNITS="milliseconds",
    )
    types = (
        _element(
            "LINGUISTIC_TYPE",
            LINGUISTIC_TYPE_ID=x,
            TIME_ALIGNABLE="true",
            CONTROLLED_VOCABULARY_REF=x,
        )
        for x in choices
    )
    parts = (
        header,
        order,
        *body,
        *types,
        _element("LANGUAGE", LANG_ID="und"),
        *map(vocabulary, choices),
    )
    about = {
        "AUTHOR": "",
        "DATE": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    }
    about["xmlns:xsi"] = "http://www.w3.org/2001/XMLSchema-instance"
    about["xsi:noNamespaceSchemaLocation"] = "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
    return _element("ANNOTATION_DOCUMENT", *parts, FORMAT="3.0", VERSION="3.0", **about)


def _elan(files: Sequence[LabelledFile], choices: Choices) -> Files:
    return ((f"{file.name}.eaf", _xml(_eaf(file, choices))) for file in files)


# Each gives the name and the text of every file that the tool needs.
WRITERS: dict[str, Callable[[Sequence[LabelledFile], Choices], Files]] = {
    "cvat": _cvat,
    "label_studio": _label_studio,
    "elan": _elan,
}

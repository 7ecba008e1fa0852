"""One operation's labels, written as each annotation tool's documentation lays them out."""

import itertools
import json
import zipfile
from xml.sax.saxutils import escape, quoteattr

import av
import numpy as np

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_instruments, read_labels
from input_pipeline.clips.manifest import read_span
from tests.support.numbered_videos import HEIGHT, WIDTH, numbered_frame

FPS, SECONDS = 5, 20
PHASES = [(0, 4, "préparation"), (4, 12, "clip & cut"), (12, 20, "closure")]
TOOLS = [(1, 9, "grasper"), (6, 14, "hook"), (16, 18, "grasper")]


def spans(rows):
    """(video's name, start, end, label) in seconds, in order."""
    found = [(row.path("video").name, *read_span(row), row.text("label")) for row in rows]
    return sorted((v, a / 1000, b and b / 1000, label) for v, a, b, label in found)


def of(labelled, video="case 1.mp4"):
    return sorted((video, *each) for each in labelled)


def phases_in(source, **options):
    return spans(read_labels(source, Footage(**options)).rows)


def instruments_in(source, phases=(), **options):
    return spans(read_instruments(source, Footage(**options), phases))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def workbook(path, sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def eaf(tiers, video="case 1.mp4", origin_ms=0, more=""):
    slots, body, number = [], "", itertools.count(1)
    for tier, labelled in tiers.items():
        body += f'<TIER LINGUISTIC_TYPE_REF="default-lt" TIER_ID={quoteattr(tier)}>\n'
        for start, end, label in labelled:
            slots += [round(1000 * start) - origin_ms, round(1000 * end) - origin_ms]
            body += (
                f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{next(number)}" '
                f'TIME_SLOT_REF1="ts{len(slots) - 1}" TIME_SLOT_REF2="ts{len(slots)}">'
                f"<ANNOTATION_VALUE>{escape(label)}</ANNOTATION_VALUE>"
                "</ALIGNABLE_ANNOTATION></ANNOTATION>\n"
            )
        body += "</TIER>\n"
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{t}"/>\n' for n, t in enumerate(slots, 1)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">\n'
        '<HEADER MEDIA_FILE="" TIME_UNITS="milliseconds">\n'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/sound.wav" MIME_TYPE="audio/x-wav"/>\n'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/{video.replace(" ", "%20")}" '
        f'MIME_TYPE="video/mp4" TIME_ORIGIN="{origin_ms}"/>\n</HEADER>\n'
        f"<TIME_ORDER>\n{order}</TIME_ORDER>\n{body}{more}</ANNOTATION_DOCUMENT>\n"
    )


def cvat_task(number=1, source="case 1.mp4", step=1, first=0, subset="default", kind="task"):
    size = (FPS * SECONDS - first) // step
    return (
        f"<{kind}><id>{number}</id><size>{size}</size><mode>interpolation</mode>"
        f"<subset>{subset}</subset><start_frame>{first}</start_frame>"
        f"<stop_frame>{first + (size - 1) * step}</stop_frame>"
        f"<frame_filter>{f'step={step}' if step > 1 else ''}</frame_filter>"
        + (f"<name>first case</name><source>{source}</source>" if kind == "task" else "")
        + f"</{kind}>"
    )


def cvat(body, meta=None):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        f"<meta>{meta or cvat_task()}</meta>\n{body}</annotations>\n"
    )


def cvat_tracks(labelled, step=1, offset=0, task=1, every_frame=True):
    text = ""
    for start, end, label in labelled:
        frames = range(start * FPS, end * FPS, step)[: None if every_frame else 1]
        shapes = [(n, 0) for n in frames] + [(end * FPS, 1)] * (end < SECONDS)
        text += f'<track id="0" label={quoteattr(label)} task_id="{task}">\n'
        text += "".join(f'<box frame="{n + offset}" outside="{out}"></box>\n' for n, out in shapes)
        text += "</track>\n"
    return text


def cvat_images(tags=PHASES, boxes=(), step=1, first_frames_only=False, attribute=False):
    text = ""
    for index, frame in enumerate(range(0, FPS * SECONDS, step)):
        text += f'<image id="{index}" name="frame_{frame:06}">'
        for start, end, label in tags:
            if start * FPS <= frame < (start * FPS + 1 if first_frames_only else end * FPS):
                named = f'<attribute name="name">{escape(label)}</attribute>' * attribute
                text += f"<tag label={quoteattr('phase' if attribute else label)}>{named}</tag>"
        text += "".join(f'<box label="{x}"/>' for a, b, x in boxes if a * FPS <= frame < b * FPS)
        text += "</image>\n"
    return text


def zipped(path, text):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("annotations.xml", text)
    return path


def timeline_values(labelled=PHASES, fps=FPS):
    return [
        {"ranges": [{"start": start * fps + 1, "end": end * fps}], "timelinelabels": [label]}
        for start, end, label in labelled
    ]


def box_values(labelled=TOOLS, fps=FPS):
    def key(frame, enabled):
        return {"frame": frame, "enabled": enabled, "time": frame / fps, "x": 1, "y": 1}

    return [
        {
            "framesCount": fps * SECONDS,
            "duration": SECONDS,
            "sequence": [key(start * fps + 1, True), key(end * fps, False)],
            "labels": [label],
        }
        for start, end, label in labelled
    ]


def studio_annotation(controls, **more):
    values = [(name, value) for name, its in controls.items() for value in its]
    results = [
        {"id": f"r{n}", "from_name": name, "to_name": "video", "value": value}
        for n, (name, value) in enumerate(values)
    ]
    return {"result": results, "was_cancelled": False, "updated_at": "2025-01-01T00:00:00Z"} | more


def studio(*annotations, video="/data/upload/3/0a1b2c3d-case_1.mp4"):
    task = {"id": 7, "annotations": list(annotations), "data": {"video": video}}
    return json.dumps([task], indent=1, ensure_ascii=False)


def boris_events(categories, offset=0):
    """(time, behaviour, category, START or STOP). BORIS stops a state 1 ms before the next."""
    return sorted(
        (round(time + offset, 3), label, category, edge)
        for category, labelled in categories.items()
        for start, end, label in labelled
        for time, edge in (
            (start, "START"),
            (end - 0.001 * (labelled is PHASES and end < 20), "STOP"),
        )
    )


def boris_project(categories, files=None, offset=0, kind="State event"):
    files, events = files or {"C:/study/case 1.mp4": SECONDS}, boris_events(categories, offset)
    codes = {label: category for _, label, category, _ in events}
    observation = {
        "file": {"1": list(files), "2": []},
        "type": "MEDIA",
        "time offset": offset,
        "events": [
            [time, "", label, "", "", 0]
            for time, label, _, edge in events
            if edge == "START" or kind == "State event"
        ],
        "media_info": {"length": files},
    }
    ethogram = [{"type": kind, "code": code, "category": c} for code, c in codes.items()]
    project = {
        "project_format_version": "7.0",
        "behaviors_conf": dict(enumerate(ethogram)),
        "observations": {"operation 1": observation, "not begun": observation | {"events": []}},
    }
    return json.dumps(project, indent=1)


def boris_table(categories, aggregated, files=None, offset=0):
    """The rows of an export by version 8 or later."""
    files = files or {"C:/study/case 1.mp4": SECONDS}
    lengths = ";".join(f"{length:.3f}" for length in files.values())
    before = ["operation 1", f"player #1:{';'.join(files)}", offset, lengths, "No focal subject"]
    header = ["Observation id", "Source", "Time offset (s)", "Media duration (s)", "Subject"]
    header += ["Behavior", "Behavioral category", "Behavior type"]
    if not aggregated:
        events = boris_events(categories, offset)
        return [[*header, "Time"], *([*before, *rest, f"{time:.3f}"] for time, *rest in events)]
    return [[*header, "Start (s)", "Stop (s)", "Duration (s)"]] + [
        [*before, label, category, "STATE", *(f"{t:.3f}" for t in (a + offset, b + offset, b - a))]
        for category, labelled in categories.items()
        for a, b, label in labelled
    ]


def tabs(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def video_after_sound(path, lead):
    """Numbered frames that start `lead` seconds after the file's sound."""
    with av.open(str(path), "w") as container:
        picture, sound = container.add_stream("mpeg4", FPS), container.add_stream("aac", 8000)
        picture.width, picture.height = WIDTH, HEIGHT
        for number in range(FPS * SECONDS):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), "rgb24")
            frame.pts = lead * FPS + number
            container.mux(picture.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * lead), "float32"), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*sound.encode(silence), *sound.encode(), *picture.encode()])
    return path

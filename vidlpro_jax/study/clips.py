"""A video for each segment of some timelines, and a clip manifest of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from input_pipeline.annotations.footage import Footage
from input_pipeline.records.writer import Skipped
from surgical_jax.errors import UserError, unknown
from surgical_jax.media.cases.case import safe_name
from surgical_jax.media.spans import Segment
from surgical_jax.media.video import Recording
from surgical_jax.storage.files import whole_directory, whole_file, write_json
from surgical_jax.tables.labels import label_as_text, label_key
from surgical_jax.tables.reader import write_csv
from surgical_jax.timeline.timeline import Timeline, source_notices
from vidlpro_jax.screening.blanking import Cutter

FORMAT_VERSION = 1


def _cut(
    timeline: Timeline, segments: Sequence[Segment], draft: Path, before: int, footage: Footage
) -> list[dict[str, Any]]:
    """The manifest's rows. A number leads each name, since other names may be cut or alike."""
    cutter, name, rows = (
        Cutter(Recording(timeline.case)),
        timeline.case.name,
        list[dict[str, Any]](),
    )
    for each in segments:
        label = str(each.label)
        video = f"clips/{safe_name(f'{before + len(rows) + 1:04} {name} {label}')}.mp4"
        # A person may have labelled over what screening found outside the body.
        outside = [x for x in timeline.outside if x.start < each.end and x.end > each.start]
        try:
            with whole_file(draft / video) as file:
                start, end = cutter.write(each.start, each.end, file, outside)
        except UserError as error:
            footage.skipped.append(Skipped(name, str(error)))
            continue
        row: dict[str, Any] = {"video": video, "start": 0, "end": round(end - start, 3)}
        row |= {"caption": label_as_text(label), "label": label}
        row |= {"operation": timeline.settings.get("operation") or name, "case": name}
        row |= {"case_start": round(start, 3), "case_end": round(end, 3)}
        rows.append(row | {"source": timeline.source})
    damage = source_notices(timeline.case, cutter.recording.gaps, ())
    notices = dict.fromkeys([*timeline.notices, *damage])
    return [row | {"notices": " ".join(notices)} for row in rows]


def cut_clips(
    timelines: Sequence[Timeline],
    labels: Sequence[str],
    out: Path,
    footage: Footage,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Of the segments with one of `labels`, or of all if there are none. Returns what was done."""
    known = {label_key(label): label for each in timelines for label in each.main.labels}
    for label in labels:
        if label_key(label) not in known:
            raise unknown("label", label, known.values())
    wanted = set(map(label_key, labels)) or known.keys()
    chosen = {
        timeline: [x for x in timeline.segments if x.label and label_key(x.label) in wanted]
        for timeline in timelines
    }
    if not any(chosen.values()):
        raise UserError(f"No timeline has a segment of {' or '.join(labels) or 'any phase'}.")
    rows = list[dict[str, Any]]()
    with whole_directory(out, overwrite) as draft:
        for timeline in tqdm(
            list(filter(chosen.get, chosen)), "Cutting", unit="case", disable=None
        ):
            try:
                rows += _cut(timeline, chosen[timeline], draft, len(rows), footage)
            except UserError as error:
                footage.skipped.append(Skipped(timeline.case.name, str(error)))
        if not rows:
            raise footage.nothing_usable()
        write_csv(draft / "clips.csv", list(rows[0]), rows)
        done = {
            "count": len(rows),
            "without": [each.case.name for each in timelines if not chosen[each]],
            "notices": list(dict.fromkeys(filter(None, (row["notices"] for row in rows)))),
            "skipped": [{"source": x.source, "reason": x.reason} for x in footage.skipped],
        }
        # A search of a folder knows by this file that the clips are no recordings.
        write_json(draft / "cut_clips.json", {"format_version": FORMAT_VERSION, **done})
    return done | {"clips": rows}

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from input_pipeline.clips.manifest import read_span
from surgical_jax.errors import UserError
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import (
    PHASES,
    TOOLS,
    instruments_in,
    of,
    phases_in,
    spans,
    tabs,
    write,
)
from tests.support.numbered_videos import write_frames

BOTH = {"Phases": PHASES, "Instruments": TOOLS}
STUDIO = {"videoLabels": exports.timeline_values(), "tools": exports.box_values()}
OPEN_ENDED = [*PHASES[:2], (12, None, "closure")]


def clock(seconds):
    return f"00:00:{seconds:02}.000"


def elan_text(times):
    rows = [[tier, "", *times(a, b), x] for tier, its in BOTH.items() for a, b, x in its]
    return '"#file:///C:/study/case%201.mp4 -- offset: 0, duration: 00:00:20.000"\n\n' + tabs(rows)


def elan_columns():
    header = ["Begin Time - msec", "End Time - msec", "Phases", "Instruments", "File"]
    rows = [[1000 * a, 1000 * b, x, "", "case 1.eaf"] for a, b, x in PHASES]
    return tabs([header, *rows, *([1000 * a, 1000 * b, "", x, "case 1.eaf"] for a, b, x in TOOLS)])


def studio_minimal():
    return [{"video": "s3://b/case 1.mp4", "id": 1, **STUDIO, "annotation_id": 1, "lead_time": 2}]


def studio_csv():
    [entry], text = studio_minimal(), io.StringIO()
    cells = [json.dumps(v) if isinstance(v, list) else v for v in entry.values()]
    csv.writer(text).writerows([entry, cells])
    return text.getvalue()


def boris_7_tabular():
    above = [["Observation id", "operation 1", ""], [], ["Time offset (s)", "100.0", ""], []]
    header = ["Time", "Media file path", "Total length", "Subject", "Behavior"]
    events = exports.boris_events(BOTH, 100)
    rows = [[f"{time:.3f}", "case 1.mp4", "20.000", "", *rest] for time, *rest in events]
    return tabs([*above, [*header, "Behavioral category", "Status"], *rows])


EXPORTS = {
    "elan.eaf": exports.eaf(BOTH | {"Remarks": [(2, 3, "smoke")]}),
    "elan with an origin.eaf": exports.eaf(BOTH, origin_ms=-7000),
    "elan seconds.txt": elan_text(lambda a, b: [f"{a}.0", f"{b}.0"]),
    "elan every form.txt": elan_text(
        lambda a, b: [form for t in (a, b, b - a) for form in (clock(t), f"{t}.0", 1000 * t)]
    ),
    "elan columns.txt": elan_columns(),
    "elan resaved.csv": elan_columns().replace("\t", ";").replace("msec", "MSEC"),
    "elan resaved with no header.csv": elan_text(lambda a, b: [f"{a},0", f"{b},0"]).replace(
        "\t", ";"
    ),
    "studio resaved.csv": "Export of project 3\n\n"
    + studio_csv().replace("lead_time", "Lead Time"),
    "studio.json": exports.studio(exports.studio_annotation(STUDIO)),
    "studio at its own rate.json": exports.studio(
        exports.studio_annotation(
            {"a": exports.timeline_values(fps=30), "tools": exports.box_values(fps=30)}
        ),
        video="/data/local-files/?d=study/case%201.mp4",
    ),
    "studio minimal.json": json.dumps(studio_minimal()),
    "studio.csv": studio_csv(),
    "project.boris": exports.boris_project(BOTH),
    "project with an offset.boris": exports.boris_project(BOTH, offset=3600),
    "boris aggregated.tsv": tabs(exports.boris_table(BOTH, True, offset=-2)),
    "boris tabular.tsv": tabs(exports.boris_table(BOTH, False)),
    "boris 7 tabular.tsv": boris_7_tabular(),
    "boris 7 resaved.csv": boris_7_tabular().replace("\t", ";").replace(".0", ",0"),
    "boris 7 with bars.csv": boris_7_tabular().replace("\t", "|"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_the_same_phases_and_instruments(folder, name):
    labels = read_labels(write(folder / name, EXPORTS[name]), Footage())
    assert (spans(labels.rows), spans(labels.instruments)) == (of(PHASES), of(TOOLS))
    assert labels.rows[0].path("video") == folder / "videos/case 1.mp4"


def test_a_boris_workbook_has_an_observation_on_each_sheet(folder):
    sheets = {n: exports.boris_table(BOTH, False, {f"case {n}.mp4": 20}) for n in "12"}
    book = exports.workbook(folder / "events.xlsx", sheets)
    assert phases_in(book) == of(PHASES) + of(PHASES, "case 2.mp4")


@pytest.mark.parametrize("form", ["project", "aggregated", "version 7"])
def test_a_boris_clock_runs_on_through_an_observations_files(folder, form):
    files, labelled = {"case 2.mp4": 20, "case 1.mp4": 20}, [(0, 25, "a"), (25, 40, "b")]
    old = [["Observation id", "Media file", "Total length", "Behavior", "Behavior type"]]
    old[0] += ["Start (s)", "Stop (s)"]
    old += [["operation 1", f, "40.000", x, "STATE", a, b] for f, (a, b, x) in zip(files, labelled)]  # noqa: B905
    text = {
        "project": exports.boris_project({"": labelled}, files),
        "aggregated": tabs(exports.boris_table({"": labelled}, True, files)),
        "version 7": tabs(old),
    }[form]
    rows = read_labels(write(folder / "events.txt", text), Footage()).rows
    assert spans(rows) == of([(0, 5, "a"), (5, 20, "b")]) + of([(0, 20, "a")], "case 2.mp4")
    assert {row.text("operation") for row in rows} == {"operation 1"}
    if form == "version 7":
        with pytest.raises(UserError, match="longer than the files"):
            phases_in(write(folder / "events.txt", tabs(old[::2])))


def test_a_boris_state_that_is_never_stopped_runs_to_the_end(folder):
    text, footage = tabs(exports.boris_table({"": PHASES}, False)[:-1]), Footage()
    assert spans(read_labels(write(folder / "a.tsv", text), footage).rows) == of(PHASES)
    assert "closure (line 6) is never stopped" in footage.notes[0]


def test_point_events_are_phases_only_where_the_user_says_so(folder):
    path = write(folder / "a.boris", exports.boris_project({"": PHASES}, kind="Point event"))
    with pytest.raises(UserError, match=r"no usable track(.|\n)*events \(single moments\): prép"):
        phases_in(path)
    assert phases_in(folder / "a.boris#events") == of(OPEN_ENDED)


@pytest.mark.parametrize(
    ("body", "meta", "expected"),
    [
        (exports.cvat_tracks(PHASES), None, PHASES),
        (exports.cvat_tracks(PHASES, every_frame=False), None, PHASES),
        (exports.cvat_tracks(PHASES, step=5), exports.cvat_task(step=5), PHASES),
        (exports.cvat_tracks(PHASES[1:]), exports.cvat_task(first=20), PHASES[1:]),
        (exports.cvat_images(), None, PHASES),
        (exports.cvat_images(attribute=True), None, PHASES),
        (exports.cvat_images(step=5), exports.cvat_task(step=5), PHASES),
        (exports.cvat_images(first_frames_only=True), None, OPEN_ENDED),
        (exports.cvat_images(), exports.cvat_task(kind="job"), PHASES),
    ],
    ids=["tracks", "keyframes", "step", "late", "tags", "attribute", "tag step", "marks", "job"],
)
def test_cvat_frames_are_the_videos_own(folder, body, meta, expected):
    assert phases_in(exports.zipped(folder / "case 1.zip", exports.cvat(body, meta))) == of(
        expected
    )


def test_cvat_shapes_are_instruments_on_request(folder):
    path = write(folder / "a.xml", exports.cvat(exports.cvat_images(boxes=TOOLS)))
    assert not read_labels(path, Footage()).instruments
    assert instruments_in(folder / "a.xml#shapes") == of(TOOLS)
    write(path, exports.cvat(exports.cvat_tracks(PHASES + TOOLS)))
    with pytest.raises(UserError, match=r"shapes \(labels that overlap\)"):
        phases_in(path)
    assert phases_in(folder / "a.xml#Préparation,clip & cut,closure") == of(PHASES)
    assert instruments_in(path, [label for *_, label in PHASES]) == of(TOOLS)


@pytest.mark.parametrize(("subset", "offset"), [("Train", 100), ("Train", 0), ("Test", 0)])
def test_a_cvat_project_numbers_a_subsets_tasks_in_a_row(folder, subset, offset):
    tasks = exports.cvat_task(subset="Train") + exports.cvat_task(2, "case 2.mp4", subset=subset)
    body = exports.cvat_tracks(PHASES) + exports.cvat_tracks(PHASES, offset=offset, task=2)
    text = exports.cvat(body, f"<project><tasks>{tasks}</tasks></project>")
    rows = read_labels(write(folder / "annotations.xml", text), Footage()).rows
    assert spans(rows) == of(PHASES) + of(PHASES, "case 2.mp4")
    assert rows[-1].text("split") == ("Test" if subset == "Test" else "")


def test_labelled_pictures_come_from_cvat_and_label_studio(folder):
    write_frames(folder / "images/op", {"1.png": 1})
    image = '<image id="0" name="op/1.png"><tag label="closure"/><box label="hook"/></image>'
    path = write(folder / "a.xml", exports.cvat(image, "<task><mode>annotation</mode></task>"))
    controls = {"phase": [{"choices": ["closure"]}], "tool": [{"rectanglelabels": ["hook"]}]}
    text = exports.studio(exports.studio_annotation(controls), video="op/1.png")
    for source in (path, write(folder / "a.json", text)):
        assert phases_in(source) == [("1.png", 0, 1, "closure")]
        assert instruments_in(source, ["closure"]) == [("1.png", 0, 1, "hook")]


def studio_at(folder, fps, labelled=PHASES):
    annotation = exports.studio_annotation({"a": exports.timeline_values(labelled, fps)})
    return write(folder / "a.json", exports.studio(annotation))


@pytest.mark.parametrize("fps", [24, exports.FPS])
def test_label_studios_rate_shows_where_labels_end_with_the_video(folder, fps):
    assert phases_in(studio_at(folder, fps)) == of(PHASES)


@pytest.mark.parametrize(("fps", "labelled"), [(30, PHASES), (24, PHASES[:2]), (5, PHASES[:2])])
def test_label_studios_rate_is_otherwise_asked_for(folder, fps, labelled):
    with pytest.raises(UserError, match="--label_fps: 24 if the tag has none"):
        phases_in(studio_at(folder, fps, labelled))
    assert phases_in(folder / "a.json", label_fps=fps) == of(labelled)


def test_label_studio_takes_one_annotation_of_a_task(folder):
    def annotation(label, **more):
        return exports.studio_annotation(
            {"a": [{"start": 1, "end": 9.5, "labels": [label]}]}, **more
        )

    later = annotation("later", updated_at="2025-02-01T00:00:00Z")
    skipped = annotation("skipped", updated_at="2025-03-01T00:00:00Z", was_cancelled=True)
    for first, taken in ({}, "later"), ({"ground_truth": True}, "first"):
        text = exports.studio(later, annotation("first", **first), skipped)
        assert phases_in(write(folder / "a.json", text)) == of([(1, 9.5, taken)])


def test_an_elan_tier_may_take_its_times_from_its_parent(folder):
    child = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="b{n}" ANNOTATION_REF="a{n}">'
        f"<ANNOTATION_VALUE>phase {n}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for n in (1, 2)
    )
    text = exports.eaf({"cuts": [(0, 4, ""), (4, 9, "")]}, more=f'<TIER TIER_ID="x">{child}</TIER>')
    assert phases_in(write(folder / "a.eaf", text)) == of([(0, 4, "phase 1"), (4, 9, "phase 2")])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.eaf", exports.eaf({"Phases": []}), "no usable track"),
        ("a.eaf", exports.eaf({"Tools": TOOLS}), r"no usable track(.|\n)*Tools \(instruments\)"),
        ("a.eaf", exports.eaf({"A": PHASES, "B": PHASES}), "several tracks(.|\n)*'a.eaf#A'"),
        ("a.eaf", exports.eaf({"Phase": TOOLS}), "annotation a2: 'hook' starts at 00:06, during"),
        ("a.eaf", exports.eaf(BOTH)[:600], "damaged or cut short"),
        ("a.xml", exports.cvat(""), "no usable track"),
        ("a.xml", exports.cvat(exports.cvat_tracks(PHASES, offset=500)), "outside the frames"),
        ("a.xml", "<html></html>", "neither an ELAN file nor a CVAT export"),
        ("a.json", exports.studio(), "no usable track"),
        ("a.boris", exports.boris_project({}), "no usable track"),
        ("a.boris", '{"observations": 3}', "not laid out as a BORIS file"),
    ],
    ids=lambda value: value[:24],
)
def test_an_export_that_cannot_be_used_says_why(folder, name, text, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        phases_in(write(folder / name, text))


def test_tiers_without_text_are_labels_once_they_are_named(folder):
    path = write(folder / "a.eaf", exports.eaf({x: [(a, b, "")] for a, b, x in PHASES}))
    with pytest.raises(UserError, match="no usable track"):
        phases_in(path)
    assert phases_in(folder / "a.eaf#préparation,clip & cut,closure") == of(PHASES)


def test_phases_drawn_by_hand_are_joined_end_to_end(folder):
    drawn = [(0, 4.7, "a"), (4, 8, "b"), (7, 11.95, "b"), (12, 15, "a"), (16, 20, "c")]
    expected = [(0, 4, "a"), (4, 12, "b"), (12, 15, "a"), (16, 20, "c")]
    assert phases_in(write(folder / "a.eaf", exports.eaf({"x": drawn}))) == of(expected)


DAMAGED = {**EXPORTS, "cvat.xml": exports.cvat(exports.cvat_tracks(PHASES, every_frame=False))}


@pytest.mark.parametrize("name", [*list(EXPORTS)[::3], "cvat.xml"])
@given(st.floats(0, 1), st.integers(0, 12), st.sampled_from(["", "-", "9" * 12, '"', "null", "\n"]))
def test_a_damaged_export_gives_rows_or_a_user_error(video, name, place, length, insert):
    text = DAMAGED[name].replace("case 1", "a").replace("case%201", "a").replace("case_1", "a")
    at = int(place * len(text))
    path = write(video.with_name(name), text[:at] + insert + text[at + length :])
    try:
        found = [read_span(row) for row in read_labels(path, Footage()).rows]
    except UserError as error:
        assert str(error)
    else:
        assert found

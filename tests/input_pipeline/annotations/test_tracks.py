"""Which track is taken, and how long its states last."""

import json

import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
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

IN_TURN = [(0, 9, "hook"), (9, 20, "clipper")]
NUMBERED = [(0, 10, "1"), (10, 20, "2")]
OTHER = [(0, 5, "préparation"), (5, 13, "clip & cut"), (13, 20, "closure")]


def cvat_with(labels, body):
    declared = "".join(
        f"<label><name>{x}</name><type>{y}</type></label>" for x, y in labels.items()
    )
    return exports.cvat(
        body, exports.cvat_task().replace("</task>", f"<labels>{declared}</labels></task>")
    )


def attributed(shape, label, key):
    value = f'<attribute name="{key}">{{}}</attribute>'
    if shape == "tag":
        image = f'<image id="{{}}"><tag label="{label}">{value}</tag></image>'
        return "".join(image.format(n, 1 + n // 50) for n in range(100))
    box = f'<box frame="{{}}" outside="0">{value}</box>'
    return (
        f'<track label="{label}">{"".join(box.format(n, 1 + n // 50) for n in range(100))}</track>'
    )


@pytest.mark.parametrize("shape", ["tag", "box"])
@pytest.mark.parametrize("names", [("surgery", "phase"), ("Phase", "id"), ("surgery", "name")])
def test_cvat_phases_may_be_numbers(folder, shape, names):
    text = exports.cvat(attributed(shape, *names))
    if (shape, names[1]) == ("box", "name"):
        with pytest.raises(UserError, match="several tracks"):
            phases_in(write(folder / "a.xml", text))
        assert phases_in(folder / "a.xml#surgery.name") == of(NUMBERED)
    else:
        assert phases_in(write(folder / "a.xml", text)) == of(NUMBERED)


def studio(**controls):
    return exports.studio(
        exports.studio_annotation(controls | {"box": exports.box_values(IN_TURN)})
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cvat_with({"access": "tag"}, exports.cvat_tracks(IN_TURN)), "for images 1.1"),
        (cvat_with({"access": "any", "hook": "any"}, exports.cvat_tracks(IN_TURN)), "for images"),
        (cvat_with({"access": "tag"}, exports.cvat_images([], IN_TURN)), "the track 'tags'"),
        (exports.eaf({"Phases": [], "Notes": IN_TURN}), "the track 'Phases'"),
        (exports.eaf({"Phases": [(0, 9, "")], "Steps": IN_TURN}), "the track 'Phases'"),
        (studio(phase=[{"choices": ["closure"]}]), "the track 'phase'"),
        (studio(x=[{"start": 5, "end": 9, "timeserieslabels": ["a"]}]), "axis of a time series"),
        (
            exports.boris_project({"": IN_TURN}).replace(
                '"behaviors_conf": {', '"behaviors_conf": {"9": {"code": "a", "category": "Phase"},'
            ),
            "the track 'Phase'",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_takes_the_place_of_a_declared_track(folder, text, message):
    with pytest.raises(UserError, match=message):
        phases_in(write(folder / "export.txt", text))
    assert phases_in(folder / "export.txt#hook,clipper") == of(IN_TURN)


def test_a_box_around_the_whole_operation_is_no_phase(folder):
    with pytest.raises(UserError, match="no usable track"):
        phases_in(write(folder / "a.xml", exports.cvat(attributed("box", "surgery", "etape"))))


@pytest.mark.parametrize(
    "choice", ["closure", {"choices": ["closure"]}, [{"taxonomy": [["a", "closure"]]}]]
)
def test_label_studios_short_exports_keep_a_pictures_choice(folder, choice):
    write_frames(folder, {"1.png": 1})
    entry = {"image": "1.png", "id": 1, "phase": choice, "label": [{"rectanglelabels": ["hook"]}]}
    entry |= {"annotator": 1, "annotation_id": 1, "lead_time": 3.5}
    cells = [x if isinstance(x, str) else json.dumps(x) for x in entry.values()]
    quoted = ['"{}"'.format(cell.replace('"', '""')) for cell in cells]
    for name, text in (("a.json", json.dumps([entry])), ("a.csv", tabs([entry, quoted]))):
        assert phases_in(write(folder / name, text)) == [("1.png", 0, 1, "closure")]


def test_a_tag_lasts_no_longer_than_the_jobs_that_were_watched(folder):
    def job(first, last, tags):
        meta = f"<job><start_frame>{first}</start_frame><stop_frame>{last}</stop_frame></job>"
        body = "".join(f'<image id="{n}"><tag label="{x}"/></image>' for n, x in tags.items())
        write(folder / f"jobs/{first}/case 1.xml", exports.cvat(body, meta))

    job(0, 24, {0: "a", 10: "b"})
    job(25, 49, {35: "c"})
    job(60, 89, {60: "c", 75: "d"})
    expected = [(0, 2, "a"), (2, 7, "b"), (7, 10, "c"), (12, 15, "c"), (15, 18, "d")]
    assert phases_in(folder / "jobs", folder=folder) == of(expected)


@pytest.mark.parametrize("form", ["images", "video"])
def test_a_skeleton_leaves_when_all_its_points_have(folder, form):
    def skeleton(n, about):
        points = "".join(f'<points label="p" outside="{int(n >= last)}"/>' for last in (10, 25))
        return f"<skeleton {about}>{points}</skeleton>"

    body = {
        "images": "".join(
            f'<image id="{n}">' + skeleton(n, 'label="hook"') + "</image>" for n in range(99)
        ),
        "video": '<track label="hook">'
        + "".join(skeleton(n, f'frame="{n}"') for n in (0, 10, 25))
        + "</track>",
    }[form]
    assert instruments_in(write(folder / "a.xml", exports.cvat(body))) == of([(0, 5, "hook")])


def boris(folder, events, name="a.tsv"):
    """Each is an observation, a subject, a category, a behaviour, its type and its times."""
    header = ["Observation id", "Subject", "Behavioral category", "Behavior", "Behavior type"]
    header += ["Start (s)", "Stop (s)"] if len(events[0]) == 7 else ["Time"]
    rows = [["Source", *header], *(["case 1.mp4", *event] for event in events)]
    if name.endswith("xlsx"):
        return exports.workbook(folder / name, {"op": rows})
    return write(folder / name, tabs(rows))


def states(labelled, subject="", category="", observation="op"):
    return [(observation, subject, category, x, "STATE", a, b) for a, b, x in labelled]


def edges(*events):
    return [("op", "", "tools" if x == "hook" else "phases", x, *rest) for x, *rest in events]


def test_an_interval_of_boris_events_says_nothing_beyond_itself(folder):
    events = edges(("a", "START", 6), ("hook", "STOP", 8), ("a", "STOP", 12), ("b", "START", 12))
    events += edges(("hook", "START", 14), ("hook", "STOP", 16))
    labels = read_labels(boris(folder, events), Footage())
    assert spans(labels.rows) == of([(6, 12, "a"), (12, 16, "b")])
    assert spans(labels.instruments) == of([(6, 8, "hook"), (14, 16, "hook")])


@pytest.mark.parametrize("kinds", [("START", "START", "STOP"), ("START", "STOP", "STOP"), ()])
def test_a_lost_boris_event_is_refused(folder, kinds):
    project = json.loads(exports.boris_project({"Phases": PHASES, "Tools": TOOLS}))
    del project["observations"]["operation 1"]["events"][1]
    path = write(folder / "a.boris", json.dumps(project))
    if kinds:
        path = boris(folder, edges(*(("a", kind, time) for time, kind in enumerate(kinds))))
    with pytest.raises(UserError, match="lacks a START or a STOP"):
        phases_in(path)


@pytest.mark.parametrize("category", ["Not defined", "NOT DEFINED", "NA", "general"])
def test_boris_subjects_name_the_tracks_where_the_category_does_not(folder, category):
    path = boris(folder, states(PHASES, "Phase", category) + states(TOOLS, "Tool", category))
    labels = read_labels(path, Footage())
    assert (spans(labels.rows), spans(labels.instruments)) == (of(PHASES), of(TOOLS))


@pytest.mark.parametrize("name", ["a.tsv", "a.xlsx", "a.xlsx#op"])
@pytest.mark.parametrize("by", ["subject", "observation"])
def test_boris_raters_are_not_merged_and_can_be_named(folder, name, by):
    raters = {"first": PHASES, "second": OTHER}
    events = [e for who, its in raters.items() for e in states(its, category="Phases", **{by: who})]
    boris(folder, events, name.partition("#")[0])
    with pytest.raises(UserError, match=r"several tracks(.|\n)*Phases.second"):
        phases_in(folder / name)
    assert phases_in(folder / f"{name}#Phases.second") == of(OTHER)


def test_boris_subjects_who_take_turns_are_one_track(folder):
    events = states(PHASES[:1], "resident", "Phases") + states(PHASES[1:], "consultant", "Phases")
    assert phases_in(boris(folder, events)) == of(PHASES)


TWO_SUBSETS = exports.cvat_task(subset="Train") + exports.cvat_task(2, subset="Test")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "25 249 G1\n250 499 G2\n", "no header.*video, start, end, label"),
        ("a.json", '{"phases": [{"start": 0, "end": 9, "label": "a"}]}', "under 'phases'.*flat"),
        ("a.json", '{"video": "a.mp4", "parts": [{"start": 0}]}', "under 'parts'.*flat list"),
        (
            "download/annotations.xml",
            exports.cvat(exports.cvat_images(), exports.cvat_task(kind="job")),
            "export of a job.*after the video",
        ),
        (
            "a.xml",
            exports.cvat(
                exports.cvat_tracks(PHASES) + exports.cvat_tracks(PHASES, task=2), TWO_SUBSETS
            ),
            "case 1.mp4 in the subsets Train and Test",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_remedy(folder, name, text, message):
    with pytest.raises(UserError, match=message):
        phases_in(write(folder / name, text), folder=folder)

"""Steps, actions and events: from tables and tools into timelines and records."""

import json

import numpy as np
import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.further_tracks import split_lane
from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support.colour_model import write_colour_video
from vidlpro_jax.study.handover import hand_over
from vidlpro_jax.study.reading import read_timelines

LONG = """video,start,end,label,track
a.mp4,0,10,open,
a.mp4,10,20,close,phase
a.mp4,0,4,cut,Steps
a.mp4,4,10,spread,Steps
a.mp4,12,20,stitch,Steps
a.mp4,2,8,smoke,events
a.mp4,5,5,bleeding,events
a.mp4,15,,bleeding,events
a.mp4,0,9,clear,View
a.mp4,9,20,foggy,View
"""
STEPS = [(0, 4, "cut"), (4, 10, "spread"), (12, 20, "stitch")]
EVENTS = [(2, 8, "smoke"), (5, 6, "bleeding"), (15, 16, "bleeding")]


def read(folder, text=None, name="labels.csv"):
    if text:
        (folder / name).write_text(text)
    return read_timelines(folder / name, Footage(folder))


def spans(timeline, track):
    return [each[:3] for each in timeline.segments_of(track) if each.label]


def test_a_track_column_names_any_number_of_tracks(tmp_path):
    [found] = read(tmp_path, LONG)
    kinds = {name: track.exclusive for name, track in found.tracks.items()}
    assert kinds == {"phase": True, "step": True, "events": False, "view": True}
    assert spans(found, "phase") == [(0, 10, "open"), (10, 20, "close")]
    assert (spans(found, "step"), spans(found, "events")) == (STEPS, EVENTS)


@pytest.mark.parametrize(
    "text",
    [
        "video,start,end,phase,step\na,0,4,open,cut\na,4,10,open,spread\na,10,12,close,\n"
        "a,12,20,close,stitch",
        "File;Start;End;Label;Steps\na;0;10;open;\na;10;20;close;\na;0;4;;cut\na;4;10;;spread\n"
        "a;12;20;;stitch",
        "video,time,phase,step\n"
        + "".join(
            f"a,{t},{'open' if t < 10 else 'close'},"
            f"{next((x for a, b, x in STEPS if a <= t < b), '')}\n"
            for t in range(20)
        ),
    ],
)
def test_a_step_column_is_read_beside_the_phases(tmp_path, text):
    [found] = read(tmp_path, text)
    assert spans(found, "phase") == [(0, 10, "open"), (10, 20, "close")]
    assert spans(found, "step") == STEPS


def test_steps_alone_are_the_phases_and_a_folder_has_a_table_for_each_track(tmp_path):
    steps = "video,start,end,step\n" + "".join(f"a,{a},{b},{x}\n" for a, b, x in STEPS)
    [alone] = read(tmp_path, steps)
    assert (spans(alone, "phase"), alone.others) == (STEPS, {})
    (tmp_path / "phases.csv").write_text("video,start,end,label\na,0,20,open")
    (tmp_path / "events.csv").write_text("video,time,label\na,5,bleeding\na,15,bleeding")
    [found] = read(tmp_path, name=".")
    assert (spans(found, "step"), spans(found, "events")) == (STEPS, EVENTS[1:])
    with pytest.raises(UserError, match="Name the main one"):
        read(tmp_path, "video,start,end,label,track\na,0,1,x,one\na,0,1,y,two")


def test_only_what_was_checked_is_a_negative(tmp_path):
    rows = [f"{video},0,20,open," for video in "abcde"]
    rows += ["a,2,4,bleeding,events", "b,0,10,none,events", "b,12,14,smoke,events"]
    rows += ["c,2,4,smoke,events: smoke", "d,2,4,?,events"]
    found = read(tmp_path, "\n".join(["video,start,end,label,track", *rows]))
    values = [x.tracks["events"].at(np.array([3, 13, 17])) for x in found[:4]]
    assert np.nan_to_num(values, nan=-1).tolist() == [
        [[1, 0], [0, 0], [0, 0]],
        [[0, 0], [0, 1], [-1, -1]],
        [[-1, 1], [-1, 0], [-1, 0]],
        [[-1, -1], [0, 0], [0, 0]],
    ]
    assert not found[4].others


@pytest.mark.parametrize("name", ["../x", "Timeline", "outside", "a/b\\c", "x" * 300])
def test_a_tracks_name_is_safe_as_a_files(name):
    track = split_lane(name)[0]
    assert track.isidentifier() and len(track) < 50 and track not in ("timeline", "outside")
    assert split_lane(track)[0] == track


def test_multibypass_gives_its_steps_too(tmp_path):
    def entries(rows):
        return [{"start": 1000 * a, "end": 1000 * b, "label_name": x} for a, b, x in rows]

    content = {"phases": entries([(0, 20, "open")]), "steps": entries(STEPS)}
    [found] = read(tmp_path, json.dumps(content), "SBP01.mp4.json")
    assert spans(found, "step") == STEPS
    assert not read(tmp_path, name="SBP01.mp4.json#phases")[0].others


def test_records_hold_every_track_and_no_event_falls_between_frames(tmp_path):
    write_colour_video(tmp_path / "a.mp4", ("red", 20))
    (table := tmp_path / "labels.csv").write_text(LONG)
    prepare_clips(table, tmp_path / "records", fps=0.25)
    records = read_labelled_records(tmp_path / "records")
    assert records.tracks["events"] == (["smoke", "bleeding"], False)
    [sequence] = records.sequences
    assert sequence.tracks["step"].argmax(axis=1).tolist() == [0, 1, 1, 2, 2]
    assert sequence.tracks["events"].T.tolist() == [[0, 1, 0, 0, 0], [0, 1, 0, 0, 1]]
    table.write_text(LONG.replace("stitch", "staple"))
    with pytest.raises(UserError, match="--overwrite"):
        prepare_clips(table, tmp_path / "records", fps=0.25)


@pytest.mark.parametrize("tool", ["elan", "cvat", "label_studio"])
def test_every_track_comes_back_from_an_annotation_tool(tmp_path, tool):
    write_colour_video(tmp_path / "a.mp4", ("red", 20))
    [before] = read(tmp_path, LONG)
    hand_over(tmp_path / "labels.csv", tool, tmp_path / "out", Footage())
    if tool == "label_studio":  # A person submits the prediction.
        tasks = tmp_path / "out" / "tasks.json"
        tasks.write_text(tasks.read_text().replace('"predictions"', '"annotations"'))
    [after] = read(tmp_path, name="out")
    assert after.tracks.keys() == before.tracks.keys()
    assert all(spans(after, name) == spans(before, name) for name in before.tracks)

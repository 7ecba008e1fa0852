import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from input_pipeline.datasets import cholec80
from input_pipeline.phases.instruments import UNKNOWN, InView, presence_at, presence_changes
from input_pipeline.phases.sequences import read_labelled_records
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import write
from tests.support.numbered_videos import number_of, write_frames, write_video
from vidlpro_jax.commands import main

SPANS = st.tuples(st.integers(0, 20), st.integers(1, 9), st.sampled_from("abc"))


@given(st.lists(SPANS, min_size=1))
def test_an_instrument_is_present_wherever_one_of_its_rows_covers(rows):
    changes = presence_changes([InView(a, a + length, name) for a, length, name in rows], "abc")
    for time in range(32):
        seen = {name for start, length, name in rows if start <= time < start + length}
        assert presence_at(changes, time) == "".join(str(int(name in seen)) for name in "abc")


def prepared(source, **options):
    out = (source if source.is_dir() else source.parent) / "out"
    prepare_clips(source, out, **options)
    records = read_labelled_records(out)
    return records, {each.name: each for each in records.sequences}


def test_overlapping_rows_and_videos_without_instrument_labels(tmp_path):
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", 4, fps=1)
    table = write(tmp_path / "phases.csv", "video,start,label\na.mp4,0,x\na.mp4,2,y\nb.mp4,0,x")
    rows = "File;From;To;Tool\na;0;2;Grasper\na.mp4;1;3;hook\na.mp4;1;2;grasper\nc.mp4;0;1;bag"
    records, videos = prepared(table, instruments=write(tmp_path / "other/tools.csv", rows))
    assert (records.instruments, records.splits_given) == (["Grasper", "hook"], False)
    assert videos["a"].instruments.tolist() == [[1, 0], [1, 1], [0, 1], [0, 0]]
    assert (videos["b"].instruments == UNKNOWN).all()
    assert records.info.extra["notes"] == [
        "c.mp4: instruments but no phase labels, so left out.",
        "b: no instrument labels, so phases only.",
    ]
    with pytest.raises(UserError, match="Name the same videos in both"):
        prepared(table, instruments=write(tmp_path / "t.csv", "video,start,end,label\nz,0,1,bag"))


def test_the_command_takes_an_export_to_labelled_frames(tmp_path, capsys):
    write_video(tmp_path / "videos/case 1.mp4", 100)
    text = exports.eaf({"Phases": exports.PHASES, "Tools": exports.TOOLS})
    flags = ["--videos", str(tmp_path / "videos"), "--out", str(tmp_path / "out"), "--workers=1"]
    assert main(["prepare", str(write(tmp_path / "labels/a.eaf", text).parent), *flags]) == 0
    assert "from the track Phases, and instruments from Tools." in capsys.readouterr().out
    [video] = read_labelled_records(tmp_path / "out").sequences
    assert [number_of(jpeg) for jpeg in video.jpegs()] == list(range(0, 100, 5))
    assert video.phases.tolist() == [0] * 4 + [1] * 8 + [2] * 8
    assert np.flatnonzero(video.instruments[:, 1]).tolist() == list(range(6, 14))


def test_the_validation_share_splits_a_label_table_by_operation(tmp_path):
    for number in range(4):
        write_frames(tmp_path / f"op{number}", {"1.png": number, "2.png": 4 + number})
    table = write(tmp_path / "a.csv", "video,label\n" + "".join(f"op{n},x\n" for n in range(4)))
    records, _ = prepared(table, validation_share=0.5)
    assert records.splits_given
    assert {s: len(o) for s, o in records.info.operations.items()} == {"train": 2, "validation": 2}


def test_cholec80s_tool_files_join_by_frame_number(tmp_path):
    write_frames(tmp_path / "video01", {f"video01_{s + 1}.png": s for s in range(3)})
    write(tmp_path / "video01-phase.txt", "".join(f"{n}\tPreparation\n" for n in range(76)))
    tools = [["Frame", *cholec80.INSTRUMENTS], [0, 1, *[0] * 6], [25, 1, 0, 1, *[0] * 4]]
    write(tmp_path / "video01-tool.txt", exports.tabs(tools))
    records, videos = prepared(tmp_path)
    assert records.instruments == list(cholec80.INSTRUMENTS)
    assert videos["video01"].instruments[:, :3].tolist() == [[1, 0, 0], [1, 0, 1], [UNKNOWN] * 3]


def test_cholect50s_triplets_give_its_instruments(tmp_path):
    write_frames(tmp_path / "videos/VID01", {f"{s:06}.png": s for s in range(2)})
    frames = {"0": [[-1] * 14 + [0]], "1": [[0, n] + [-1] * 12 + [0] for n in (1, 1)]}
    names = {"instrument": {"0": "grasper", "1": "hook"}, "phase": {"0": "preparation"}}
    write(tmp_path / "labels/VID01.json", json.dumps({"categories": names, "annotations": frames}))
    records, videos = prepared(tmp_path)
    assert records.instruments == ["grasper", "hook"]
    assert videos["VID01"].instruments.tolist() == [[0, 0], [0, 1]]


def test_scattered_frames_are_kept_in_order_but_are_no_sequence(tmp_path):
    write_frames(tmp_path / "op", {f"{n}.png": n for n in (7, 90, 300)})
    rows = "op/300.png,y,,300\nop/7.png,x,grasper|hook,7\nop/90.png,x,hook,90"
    _, videos = prepared(write(tmp_path / "a.csv", f"video,label,instruments,second\n{rows}"))
    frames = videos["op"]
    assert (frames.continuous, frames.times_ms.tolist()) == (False, [7000, 90_000, 300_000])
    assert [number_of(jpeg) for jpeg in frames.jpegs()] == [7, 90, 300]
    assert frames.instruments.tolist() == [[1, 1], [0, 1], [0, 0]]


def test_own_tables_that_are_named_like_a_benchmarks(tmp_path):
    write_video(tmp_path / "video01.mp4", 4, fps=1)
    write(tmp_path / "video01.csv", "start,end,label\n0,1,x\n1,4,y")
    records, videos = prepared(tmp_path)
    assert (records.labels, videos["video01"].phases.tolist()) == (["x", "y"], [0, 1, 1, 1])

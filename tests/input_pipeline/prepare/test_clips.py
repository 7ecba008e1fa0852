import json
import signal
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.clips.summary import summarize_clips
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.media.images import decode_jpeg
from surgical_jax.weights.tokenizer import word_tokenizer
from tests.support.numbered_videos import (
    number_of,
    numbered_frame,
    write_frames,
    write_truncated_video,
    write_video,
)
from vidlpro_jax.commands import main


def prepare(folder, text, **options):
    (folder / "clips.csv").write_text(text)
    return prepare_clips(folder / "clips.csv", folder / "out", **{"validation_share": 0} | options)


def stored(folder, split="train"):
    clips = ClipRecords(folder / "out", split)
    return {clip.caption: [number_of(frame) for frame in clip.frames] for clip in clips}


def test_each_caption_gets_its_own_frames_and_broken_files_shift_nothing(tmp_path):
    write_video(tmp_path / "a.mp4", 100)
    write_truncated_video(tmp_path / "cut.mp4", 100)
    write_frames(tmp_path / "op3", {f"{n}.png": 100 + n for n in (1, 2, 3)})
    (tmp_path / "junk.mp4").write_text("junk")
    (tmp_path / "junk.png").write_text("junk")
    info = prepare(
        tmp_path,
        "\ufeffVideo;Start;End;Caption\n"
        "a.mp4;10;0:12;late\njunk.mp4;;;lost\na.mp4;0,4;3;early\na.mp4;1,4;2,6;overlap\n"
        "absent.mp4;;;lost\na.mp4;18;21;overrun\na.mp4;19;60;lost\n"
        "cut.mp4;0;2;before the cut\ncut.mp4;17;19;lost\n"
        "op3;1;;folder\nop3\\3.png;;;picture\njunk.png;;;lost\n",
        fps=1.0,
    )
    assert stored(tmp_path) == {
        "early": [2, 7, 12],
        "overlap": [7, 12],
        "late": [50, 55],
        "overrun": [90, 95],
        "before the cut": [0, 5],
        "folder": [102, 103],
        "picture": [103],
    }
    assert info.operations == {"train": ["a", "cut", "op3"]}
    sources = [item["source"].rpartition("/")[2] for item in info.skipped]
    assert sources == ["clips.csv, line 8", "junk.mp4", "absent.mp4", "cut.mp4", "junk.png"]


def test_a_video_is_opened_for_decoding_once(tmp_path, monkeypatch):
    from surgical_jax.media.decoding import playback

    write_video(tmp_path / "a.mp4", 50)
    passes, decode = [], playback.decode
    monkeypatch.setattr(playback, "decode", lambda *args: passes.append(args) or decode(*args))
    prepare(tmp_path, "video,start,end,caption\na.mp4,5,9,x\na.mp4,0,7,y\na.mp4,1,2,z")
    assert len(passes) == 1


def test_settings_and_texts_reach_the_record(tmp_path):
    write_video(tmp_path / "a.mp4", 100)
    text = (
        "video,start,end,caption,label,transcript,split\na.mp4,2,18,long,cut,um,Val\na.mp4,0,1,b,,,"
    )
    prepare(tmp_path, text, fps=2, max_frames=4, short_side=32)
    assert stored(tmp_path, "validation") == {"b": [0, 2], "long": [10, 30, 50, 70]}
    records = ClipRecords(tmp_path / "out", "validation")
    clip = records[1]
    assert (clip.start_ms, clip.end_ms, clip.transcript) == (2000, 18000, "um")
    assert (records.labels(), clip.frame_labels) == (["", "cut"], ["cut"] * 4)
    assert decode_jpeg(clip.frames[0]).shape == (32, 48, 3)
    assert "Longer than 2 s: 1 clip," in summarize_clips(tmp_path / "out").text


def test_letter_case_makes_no_second_class_or_operation(tmp_path):
    write_frames(tmp_path, {"1.png": 1})
    info = prepare(tmp_path, "video,caption,label,operation\n1.png,x,Cut,Op 1\n1.png,x,cut.,op 1")
    assert ClipRecords(tmp_path / "out", "train").labels() == ["Cut", "Cut"]
    assert info.operations == {"train": ["Op 1"]}


def test_the_crop_is_applied_and_stored(tmp_path):
    frames = np.zeros((5, 64, 128, 3), np.uint8)
    frames[:, :, 32:96] = np.random.default_rng(0).integers(80, 250, (5, 64, 64, 1))
    write_video(tmp_path / "a.mp4", frames)
    assert prepare(tmp_path, "video,caption\na.mp4,x", crop=True).settings["crop"]
    [clip] = ClipRecords(tmp_path / "out", "train")
    assert clip.crop == (0.25, 0, 0.75, 1)
    assert decode_jpeg(clip.frames[0]).shape == (64, 64, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,caption\n", "no rows"),
        ("video,text\na.mp4,x", "no 'caption' column"),
        ("video,caption\na.mp4,x\na.mp4,", "line 3: caption is empty"),
        ("video,start,end,caption\na.mp4,5,5,x", "line 2: end .* after start"),
        ("video,caption,split\na.mp4,x,trian", "line 2: .*Did you mean 'train'"),
        ("video,caption\na.mp4,x", "Nothing was usable(.|\n)*a.mp4 does not exist"),
        (
            "video,start,end,label\na.mp4,0,5,x\na.mp4,4,9,y",
            "line 3 starts at 00:04, before line 2",
        ),
        (
            "video,start,label,split\na.mp4,0,x,test\na.mp4,4,y,train",
            "several operations or splits",
        ),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, text)
    assert not (tmp_path / "out").exists()


def test_the_command_reports_counts_and_long_captions(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    write_frames(tmp_path / "train", {"1.png": 1})
    write_frames(tmp_path / "test", {"1.png": 2})
    captions = {"<script>alert(1)</script>": "train", "cut " * 62: "train", "cut " * 63: "test"}
    rows = [{"video": f"{s}/1.png", "caption": c, "split": s} for c, s in captions.items()]
    (tmp_path / "clips.json").write_text(json.dumps(rows))
    assert (
        main(["prepare", str(tmp_path / "clips.json"), "--out", str(tmp_path / "out"), "--json"])
        == 0
    )
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert (result["written"], result["splits"], result["skipped"]) == (
        3,
        {"train": 2, "test": 1},
        [],
    )
    assert (result["captions_cut"]["count"], result["captions_cut"]["exact"]) == (1, False)
    sheet = (tmp_path / "out/contact_sheet.html").read_text()
    assert "&lt;script&gt;" in sheet
    assert "<script>" not in sheet

    word_tokenizer([]).save(tmp_path)  # It spells every word, so each "cut" is three tokens.
    cached = str(tmp_path / "tokenizer.json")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: cached)
    counted = summarize_clips(tmp_path / "out").data["captions_cut"]
    assert (counted["count"], counted["exact"]) == (2, True)


KILLED_IN_THE_THIRD_VIDEO = """
import os, signal, sys
from input_pipeline.clips.cutting import extract_frames
from input_pipeline.prepare.clips import prepare_clips

def extract(video, *rest):
    for frames in extract_frames(video, *rest):
        yield frames
        if video.stem == "2":
            os.kill(os.getpid(), signal.SIGKILL)

prepare_clips(sys.argv[1], sys.argv[2], extract=extract)
"""


@pytest.mark.integration
def test_a_killed_run_resumes_in_parallel_to_the_same_records(tmp_path, caplog):
    rows = [f"{name}.mp4,{start},{start + 2},at {start}" for name in range(4) for start in range(8)]
    manifest = tmp_path / "clips.csv"
    manifest.write_text("\n".join(["video,start,end,caption", *rows]))
    for name in range(4):
        write_video(tmp_path / f"{name}.mp4", map(numbered_frame, range(name, name + 50)))
    command = [sys.executable, "-c", KILLED_IN_THE_THIRD_VIDEO, manifest, tmp_path / "out"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    caplog.set_level("INFO")
    resumed = prepare_clips(manifest, tmp_path / "out", workers=2)
    assert "16 of 32 clips are done" in caplog.text
    assert resumed.counts == {"train": 24, "validation": 8}
    assert resumed.fingerprint == prepare_clips(manifest, tmp_path / "whole").fingerprint


def test_labelled_videos_are_stored_once_in_consecutive_records(tmp_path):
    write_video(tmp_path / "one/a.mp4", 60)
    write_video(tmp_path / "two/a.mp4", 10)
    text = (
        "video,start,end,label,operation\none/a.mp4,8,30,B,x\none/a.mp4,0,,A,\none/a.mp4,4.5,6,b.,\n"
        "two/a.mp4,,,A,y"
    )
    info = prepare(tmp_path, text, max_frames=3)
    clips = ClipRecords(tmp_path / "out", "test")
    assert [(c.video, c.label, [number_of(frame) // 5 for frame in c.frames]) for c in clips] == [
        ("one-a", "A", [0, 1, 2]),
        ("one-a", "A", [3, 4]),
        ("one-a", "B", [5]),
        ("one-a", "B", [8, 9, 10]),
        ("one-a", "B", [11]),
        ("two-a", "A", [0, 1]),
    ]
    assert info.extra["notes"] == [
        "one-a has no label for 00:06 to 00:08: left out.",
        "one-a ends at 00:12, before line 2 does.",
    ]

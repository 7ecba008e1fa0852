import shutil
import stat
from pathlib import Path

import av
import pytest

from input_pipeline.annotations.sources import label_files
from surgical_jax.media.cases import find_cases
from surgical_jax.media.sources import find_videos
from tests.support.annotation_exports import write
from tests.support.colour_model import ColourModel, write_colour_video
from tests.support.numbered_videos import number_of, write_video
from vidlpro_jax.archive.timelines import archive_phases


def numbers(clip):
    with av.open(f"out/{clip['video']}") as container:
        return [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.fixture
def labelled(run):
    write_video(Path("a.mp4"), 60, fps=30)
    rows = "a.mp4,0,0.367,open\na.mp4,0.367,1.233,../Cut\na.mp4,1.51,1.52,cut\ngone.mp4,0,1,cut"
    write(Path("labels.csv"), f"video,start,end,label\n{rows}")


def test_clips_hold_exactly_their_frames(run, labelled):
    done = run("clips labels.csv --label cut --out out")
    assert list(map(numbers, done["clips"])) == [list(range(11, 37)), [45]]
    assert [each["source"] for each in done["skipped"]] == ["gone"]
    assert "--overwrite" in run("clips labels.csv --out out")
    [clip] = run("clips labels.csv --label open --out out --overwrite")["clips"]
    assert (numbers(clip), len(list(Path("out/clips").iterdir()))) == (list(range(11)), 1)
    assert "Unknown label 'shut'" in run("clips labels.csv --label shut --out other")


def test_clips_stay_private_and_pass_for_no_recording(run, labelled, tmp_path):
    Path("a.mp4").chmod(0o600)
    for clip in run("clips labels.csv --out out")["clips"]:
        assert stat.S_IMODE(Path("out", clip["video"]).stat().st_mode) == 0o600
    assert find_videos(".") == [tmp_path / "a.mp4"]
    assert [case.name for case in find_cases(".", skipped=[])] == ["a"]
    assert [path.name for path, _ in label_files(tmp_path)] == ["labels.csv"]


def test_a_clip_spans_a_cases_files_and_has_none_of_their_metadata(run):
    for name in ("1.mp4", "2.mp4"):
        plain, tagged = write_video(Path("plain.mp4"), 10, fps=5), Path("videos/op", name)
        tagged.parent.mkdir(parents=True, exist_ok=True)
        with av.open(plain) as source, av.open(tagged, "w") as copy:
            copy.metadata["title"] = "Jane Doe"
            stream = copy.add_stream_from_template(source.streams.video[0])
            for packet in (x for x in source.demux() if x.dts is not None):
                packet.stream = stream
                copy.mux(packet)
        assert b"Jane" in tagged.read_bytes()
    write(Path("labels.csv"), "video,start,end,label\nop,1.6,2.4,cut")
    [clip] = run("clips labels.csv --videos videos --cases folders --out out")["clips"]
    assert numbers(clip) == [8, 9, 0, 1]
    assert b"Jane" not in Path("out", clip["video"]).read_bytes()


def test_an_archives_videos_may_move_but_not_change(run):
    write_colour_video(Path("videos/a.mp4"), ("red", 3), ("green", 2))
    write_colour_video(Path("videos/b.mp4"), ("green", 4))
    archive_phases("videos", ColourModel(), "timelines", prompts=["red", "green"], cache=False)
    shutil.move("videos", "moved")
    write_colour_video(Path("moved/b.mp4"), ("blue", 4))
    done = run("clips timelines --label green --videos moved --out out")
    assert [(x["case"], x["case_start"], x["end"]) for x in done["clips"]] == [("a", 3, 2)]
    assert "has changed" in done["skipped"][0]["reason"]

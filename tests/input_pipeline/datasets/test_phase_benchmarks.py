import json

import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.datasets import autolaparo, cholec80, cholect50
from input_pipeline.datasets.phase_benchmarks import read_phase_dataset
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support.numbered_videos import number_of, numbered_frame, write_frames, write_video

# One operation of four seconds whose phase changes at 2 s. Each picture shows its second.
PHASE_IDS = [1, 1, 2, 2]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def video(path):
    write_video(path, [numbered_frame(n // 25) for n in range(101)], fps=25)


def cholec80_frames(root):
    write_frames(root / "frames/video49", {f"video49_{s + 1:06}.png": s for s in range(4)})


def cholec80_video(root):
    video(root / "videos/video49.mp4")
    write(root / "videos/video49-timestamp.txt", ["Frame\tTime"])


def annotations(root):
    rows = [f"{row}\t{cholec80.PHASES[1 if row < 50 else 2]}" for row in range(101)]
    write(root / "phase_annotations/video49-phase.txt", ["Frame\tPhase", *rows])


def evaluation_file(root):
    write(root / "gt/video49-phase.txt", [f"{25 * s}\t{n}" for s, n in enumerate([*PHASE_IDS, 2])])


def surgvlp_table(root):
    rows = [f"video49_{s}.png,{n + 1}" for s, n in enumerate(PHASE_IDS)]
    write(root / "csvs/video49.csv", ["path,label", *reversed(rows)])


def cholect50_frames(root):
    names = {"000000.png": 0, "000001.png": 1, "000001 (1).png": 9, "000002 (1).png": 2}
    write_frames(root / "videos/VID49", names | {"000003.png": 3})


def cholect50_labels(root):
    phases = {"4": "carlot-triangle-dissection", "0": "clipping-and-cutting"}
    rows = {str(s): [[-1] * 14 + [4 if n == 1 else 0]] for s, n in enumerate(PHASE_IDS)}
    content = {"categories": {"phase": phases}, "annotations": rows}
    write(root / "labels/VID49.json", [json.dumps(content)])


def autolaparo_video(root):
    video(root / "task1/videos/15.mp4")


def autolaparo_frames(root):
    write_frames(root / "frames/15", {f"{s + 1:04}.jpg": s for s in range(4)})


def autolaparo_labels(root):
    rows = [f"{s + 1:04}\t{n + 1}" for s, n in enumerate(PHASE_IDS)]
    write(root / "task1/labels/label_15.txt", ["Frame\tPhase", *rows])


def autolaparo_table(root):
    rows = [f"15_{s + 1}.png,{n + 1}" for s, n in enumerate(PHASE_IDS)]
    write(root / "15.csv", ["path,label", *rows])


@pytest.mark.parametrize(
    ("pictures", "labels", "phases"),
    [
        *[
            (pictures, labels, cholec80.PHASES)
            for pictures in (cholec80_frames, cholec80_video)
            for labels in (annotations, evaluation_file, surgvlp_table)
        ],
        (cholect50_frames, cholect50_labels, cholec80.PHASES),
        (autolaparo_video, autolaparo_labels, autolaparo.PHASES),
        (autolaparo_frames, autolaparo_labels, autolaparo.PHASES),
        (autolaparo_frames, autolaparo_table, autolaparo.PHASES),
    ],
)
def test_every_layout_gives_the_same_labels(tmp_path, pictures, labels, phases):
    pictures(tmp_path / "download")
    labels(tmp_path / "download")
    info = prepare_clips(tmp_path / "download", tmp_path / "out")
    found = [
        (time, number_of(frame), label)
        for clip in ClipRecords(tmp_path / "out", "test")
        for time, frame, label in zip(
            clip.frame_times_ms, clip.frames, clip.frame_labels, strict=True
        )
    ]
    assert found == [(1000 * s, s, phases[n]) for s, n in enumerate(PHASE_IDS)]
    has_spare_row = labels in (annotations, evaluation_file)
    assert (
        info.extra["notes"][1:]
        == ["video49: 1 spare label row after the last frame."] * has_spare_row
    )


def test_whatever_does_not_pair_up_is_listed_and_shifts_nothing(tmp_path):
    root = tmp_path / "download"
    write_frames(root / "video61", {f"video61_{s + 1}.png": s for s in (0, 1, 3, 5, 6, 7)})
    (root / "video61/video61_7.png").write_text("junk")
    labels = {0: 1, 2: 1, 3: 2, 5: 9, 6: 3, 7: 3}
    write(
        root / "video61.csv", ["path,label", *(f"video61_{s}.png,{n}" for s, n in labels.items())]
    )
    write(root / "video02.csv", ["path,label", "video02_0.png,1"])
    write_frames(root / "video03", {"1.png": 0})
    info = prepare_clips(root, tmp_path / "out")
    clips = ClipRecords(tmp_path / "out", "test")
    assert [(clip.start_ms, number_of(clip.frames[0]), clip.label) for clip in clips] == [
        (1000 * second, second, cholec80.PHASES[n]) for second, n in ((0, 0), (3, 1), (7, 2))
    ]
    sources = [item["source"].rpartition("/")[2] for item in info.skipped]
    assert sources == ["video03", "video02.csv", "video61_7.png"]
    assert "The published dataset has 80 operations" in info.extra["notes"][0]
    assert info.extra["notes"][1:] == [
        "video61: labels without a frame at second 2.",
        "video61: frames without a label at second 1.",
        "video61: a gap with neither frame nor label at second 4.",
        "video61: unknown label '9' on 1 frame.",
    ]


@pytest.mark.parametrize(
    ("numbers", "reason"),
    [
        (range(4), "numbered from 0"),
        (range(1, 102), "one picture a second"),
        (range(1, 102, 25), "one picture a second"),
    ],
)
def test_frames_that_would_be_misaligned_are_refused(tmp_path, numbers, reason):
    write_frames(tmp_path / "video49", {f"{n}.png": n for n in numbers})
    annotations(tmp_path)
    found = read_phase_dataset(tmp_path)
    assert not found.videos
    assert reason in found.skipped[0].reason


@pytest.mark.parametrize("fps", [20, 30])
def test_labels_at_another_rate_than_the_benchmarks_are_refused(tmp_path, fps):
    write_video(tmp_path / "video01.mp4", 20 * fps, fps, "mpeg4")
    write(tmp_path / "video01-phase.txt", [f"{frame}\t1" for frame in range(20 * fps)])
    found = read_phase_dataset(tmp_path)
    assert not found.videos
    assert "video01.mp4 at 00:20" in found.skipped[0].reason


def test_a_folder_must_hold_one_benchmark(tmp_path):
    with pytest.raises(UserError, match="no label files of autolaparo, cholec80, cholect50"):
        read_phase_dataset(tmp_path)
    for add in (annotations, cholec80_frames, autolaparo_table):
        add(tmp_path)
    with pytest.raises(UserError, match="holds autolaparo and cholec80"):
        read_phase_dataset(tmp_path)
    assert [each.name for each in read_phase_dataset(tmp_path, "cholec80").videos] == ["video49"]


def test_real_cholect50_phases_agree_with_its_captions(real_data):
    from surgical_jax.tables.labels import label_key
    from surgical_jax.tables.reader import read_table

    root = real_data / "cholect50"
    labels = {path.stem: cholect50.read_labels(path) for path in root.glob("labels/*.json")}
    for row in read_table(root / "captions.jsonl", ["video", "label", "operation"]):
        label = labels[row.text("operation")][1000 * int(row.path("video").stem)]
        assert label_key(label) == label_key(row.text("label"))
    assert sum(video.frame_count for video in read_phase_dataset(root).videos) == 964

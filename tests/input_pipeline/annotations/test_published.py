import json
import pickle

import numpy as np
import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from input_pipeline.clips.records import ClipRecords
from input_pipeline.datasets.table_datasets import TABLE_DATASETS, dataset_prompts
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.tables.reader import read_table
from surgical_jax.weights.provenance import Provenance, find_leaks
from tests.support.annotation_exports import of, phases_in, spans, write
from tests.support.numbered_videos import number_of, numbered_frame, write_video
from vidlpro_jax.study.reading import read_timelines
from vidlpro_jax.study.score_timelines import score_timelines


def entries(*rows):
    return [{"start": a, "end": b, "label_name": x, "label_id": 0} for a, b, x in rows]


BYPASS = {
    "phases": entries(
        (0, 3500, "preparation"), (3500, 6000, "closure"), (900, 1800, "out_of_body")
    ),
    "steps": entries((0, 2000, "s1"), (2000, 6000, "s2")),
}
# For a video of six seconds: its path, its rate, the other files, and what is stored of it.
DOWNLOADS = {
    "multibypass140": (
        ("datasets/MultiBypass140/StrasBypass70/videos/SBP01.mp4", 5),
        {
            "labels/strasbourg/labels_by70/SBP01.mp4.json": json.dumps(BYPASS),
            "labels/strasbourg/labels_by70_splits/labels/test/1fps_0.pickle": {"SBP02": []},
            "labels/strasbourg/labels_by70_splits/labels/test/1fps_1.pickle": {"SBP01": []},
            "labels/strasbourg/labels_by70_splits/labels/val/1fps_0.pickle": {"SBP01": []},
        },
        (
            "SBP01",
            "validation",
            ["preparation", "out_of_body", *["preparation"] * 2, *["closure"] * 2],
        ),
    ),
    "jigsaws": (
        ("Suturing/video/Suturing_B001_capture1.avi", 30),
        {
            "Suturing/transcriptions/Suturing_B001.txt": "31 90 G1 \n91 121 G5 \n",
            "Suturing/Suturing_B001.txt": "  0.5   0.25  1.5\n",
            "Suturing/video/Suturing_B001_capture2.avi": "the other eye",
        },
        ("operator B", "test", [None, "G1", "G1", "G5", "G5", None]),
    ),
    "cataract101": (
        ("videos/case_269.mp4", 25),
        {
            "annotations.csv": "VideoID;FrameNo;Phase\n269;25;1\n269;51;1\n269;76;10\n270;0;1\n",
            "phases.csv": "Phase;Meaning\n1;Incision\n10;Tonifying\n",
        },
        ("case_269", "test", [None, *["Incision"] * 3, *["Tonifying"] * 2]),
    ),
    "cataract1k": (
        ("videos/case_4687.mp4", 10),
        {
            "annotations/case_4687/case_4687_annotations_phases.csv": "caseId,comment,frame,"
            "endFrame,sec,endSec\n4687,Incision,5,15,0.5,1.5\n4687,Viscoelastic,35,45,3.5,4.5\n"
        },
        ("case_4687", "test", [None, "Incision", "Idle", "Idle", "Viscoelastic", None]),
    ),
    "heichole": (
        ("Videos/Full/Hei-Chole16.mp4", 50),
        {
            "Annotations/Phase/Hei-Chole16_Annotation_Phase.csv": "".join(
                f"{n},{2 * (n >= 200)}\n" for n in range(300)
            ),
            "Annotations/Instrument/Hei-Chole16_Annotation_Instrument.csv": "".join(
                f"{n},0,{int(n >= 200)}{',0' * 19}\n" for n in range(300)
            ),
            "Videos/Full/HD/Hei-Chole16.mp4": "a larger copy",
        },
        ("Hei-Chole16", "test", [*["Preparation"] * 4, *["ClippingCutting"] * 2]),
    ),
    "pitvis": (
        ("video_02.mp4", 24),
        {
            "annotations_02.csv": "int_video,int_time,int_step,int_instrument1,int_instrument2\n"
            + "".join(
                f"2,{n},{x},{16 * (n >= 4)},-2\n" for n, x in enumerate([-1, 1, 1, 5, 5, 5, -1])
            ),
            "map_steps.csv": "int_step,str_step\n-1,ended\n1,corridor \n5,sellotomy\n",
            "map_instruments.csv": "int_instrument,str_instrument\n0,none\n16,suction\n",
        },
        ("video_02", "validation", [None, *["corridor"] * 2, *["sellotomy"] * 3]),
    ),
}


def download(root, name, resave=lambda text: text.encode()):
    (video, fps), files, _ = DOWNLOADS[name]
    write_video(root / video, [numbered_frame(n // fps) for n in range(6 * fps)], fps, "mpeg4")
    for file, content in files.items():
        is_table = file.endswith((".csv", ".txt"))
        data = pickle.dumps(content) if isinstance(content, dict) else content.encode()
        write(root / file, "").write_bytes(resave(content) if is_table else data)
    return root


@pytest.mark.parametrize("name", TABLE_DATASETS)
def test_a_download_is_stored_with_its_names_and_its_split(tmp_path, name):
    operation, split, labels = DOWNLOADS[name][2]
    info = prepare_clips(download(tmp_path / "download", name), tmp_path / "out")
    assert (info.extra["dataset"], info.operations) == (name, {split: [operation]})
    assert info.extra["splits_given"] == (split == "validation")
    clips = list(ClipRecords(tmp_path / "out", split))
    stored = {number_of(frame): clip.label for clip in clips for frame in clip.frames}
    assert list(map(stored.get, range(6))) == labels
    if instruments := {"heichole": ["Clipper"], "pitvis": ["suction"]}.get(name):
        assert info.extra["instruments"] == instruments
        assert "".join(x for clip in clips for x in clip.frame_instruments).endswith("00011")
    assert dataset_prompts(name) == ("cholec80" if name == "heichole" else "")


@pytest.mark.parametrize("name", list(TABLE_DATASETS)[1:])
@pytest.mark.parametrize(("separator", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16")])
def test_a_table_that_was_saved_again_reads_the_same(tmp_path, name, separator, encoding):
    def resave(text):
        head, _, rest = text.translate(dict.fromkeys(b",; ", separator)).partition("\n")
        return f"{head.upper()}\n{rest}".replace("\n", "\r\n").encode(encoding)

    plain = read_labels(download(tmp_path / "a", name), Footage())
    again = read_labels(download(tmp_path / "b", name, resave), Footage())
    assert (spans(again.rows), spans(again.instruments)) == (
        spans(plain.rows),
        spans(plain.instruments),
    )


def test_steps_are_chosen_by_name_and_scored_without_the_videos(tmp_path):
    truth = write(tmp_path / "labels/SBP01.mp4.json", json.dumps(BYPASS)).parent
    assert phases_in(tmp_path / "labels#steps") == of([(0, 2, "s1"), (2, 6, "s2")], "SBP01.mp4")
    timeline = write(tmp_path / "timeline.csv", "video,start,end,label\nSBP01.mp4,0,6,preparation")
    for dataset in (None, "MultiBypass140"):
        timelines = read_timelines(timeline, Footage())
        assert score_timelines(truth, timelines, dataset=dataset)["accuracy"] == 0.5


def test_what_is_wrong_with_a_download_is_named(tmp_path):
    root = download(download(tmp_path / "both", "pitvis"), "cataract101")
    with pytest.raises(UserError, match="holds cataract101 and pitvis"):
        prepare_clips(root, tmp_path / "out")
    with pytest.raises(UserError, match="has its own splits"):
        prepare_clips(root, tmp_path / "out", dataset="pitvis", validation_share=0.5)
    with pytest.raises(UserError, match="no label files of jigsaws"):
        prepare_clips(root, tmp_path / "out", dataset="jigsaws")
    write(root / "map_steps.csv", "1,corridor\n")
    with pytest.raises(UserError, match="line 5: no name is known for the id 5"):
        prepare_clips(root, tmp_path / "out", dataset="pitvis")
    (root / "map_steps.csv").unlink()
    with pytest.raises(UserError, match="lacks map_steps.csv"):
        prepare_clips(root, tmp_path / "out", dataset="pitvis")


def test_ones_own_table_may_be_named_like_a_datasets(folder):
    for name in ("annotations.csv", "annotations_01.csv"):
        path = write(folder / name, "Video ID,Frame no,Phase\ncase 1,0,a\ncase 1,50,b")
        assert phases_in(path) == of([(0, None, "a"), (10, None, "b")])


def test_pitvis_and_pitvqa_are_the_same_operations():
    learnt = Provenance().trained_on(["video_02"], "PitVQA")
    assert find_leaks(learnt, ["video_02"], "pitvis").operations == ("video_02",)
    assert not find_leaks(
        Provenance().trained_on(["video02"], "cholec80"), ["video_02"], "pitvis"
    ).operations


@pytest.mark.parametrize("track", ["phases", "steps"])
def test_real_multibypass_labels_are_those_of_their_json(real_data, track):
    root = real_data / "multibypass-labels"
    found = phases_in(root.with_name(f"{root.name}#{track}"))
    files = sorted(root.glob("*.json"))
    assert len({video for video, *_ in found}) == len(files) == 70
    for path in files:
        listed = [
            (x["start"], x["end"], x["label_name"]) for x in json.loads(path.read_text())[track]
        ]
        read = [
            (round(1000 * a), round(1000 * b), x) for video, a, b, x in found if video == path.stem
        ]
        edges = np.unique([time for each in listed + read for time in each[:2]])

        def painted(segments, edges=edges):
            labels = np.full(len(edges), "", object)
            for start, end, label in segments:
                labels[(edges >= start) & (edges < end)] = label
            return labels.tolist()

        assert painted(read) == painted(listed), path.name


def test_real_jigsaws_gestures_come_back_from_their_frame_numbers(real_data, tmp_path):
    table = real_data / "jigsaws-suturing/gestures.csv"
    rows = list(read_table(table, ("video", "start", "end", "label", "operation")))
    expected = {}
    for number, row in enumerate(rows):
        name, start, end = row.path("video").stem, row.number("start"), row.number("end")
        with (tmp_path / f"Suturing_{name}.txt").open("a") as file:
            file.write(f"{round(30 * start) + 1} {round(30 * end)} G{number} \n")
        expected[f"G{number}"] = start, row.text("operation")
    found = read_labels(tmp_path, Footage()).rows
    assert {
        x.text("label"): (x.milliseconds("start") / 1000, x.text("operation")) for x in found
    } == expected


def test_real_pitvis_ids_get_their_names(real_data, tmp_path):
    for path in (real_data / "pitvqa-tables/metadata").glob("*.csv"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    write(tmp_path / "annotations_01.csv", DOWNLOADS["pitvis"][1]["annotations_02.csv"])
    labels = read_labels(tmp_path, Footage())
    expected = [(1, 3, "nasal corridor creation"), (3, 6, "sellotomy")]
    assert spans(labels.rows) == of(expected, "video_01.mp4")
    assert spans(labels.instruments) == of([(4, 7, "suction")], "video_01.mp4")

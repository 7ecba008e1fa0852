import json
import subprocess

import numpy as np
import pytest

from input_pipeline.annotations.footage import Footage
from input_pipeline.annotations.sources import read_labels
from input_pipeline.annotations.writers import WRITERS
from surgical_jax.media.cases import Case
from surgical_jax.media.spans import Segment
from surgical_jax.timeline.timeline import Timeline
from surgical_jax.timeline.track import INSTRUMENTS, Track
from tests.support import annotation_exports as exports
from tests.support.annotation_exports import TOOLS, of, spans, tabs, write
from tests.support.label_studio import installed, label_studio
from tests.support.numbered_videos import write_frames, write_video
from vidlpro_jax.commands import main

PHASES = [(0, 4, "préparation"), (4, 11, 'clip & <"cut">'), (12, 15, "2"), (15, 20, "préparation")]
NOTICE = "Do not trust these phases."


def track(labelled, exclusive, unseen=()):
    labels = [*dict.fromkeys(label for *_, label in labelled), *unseen]
    whole = Track.of([Segment(*each) for each in labelled], labels, exclusive)
    return Track(labels, np.arange(21.0), whole.at(np.arange(20)), exclusive)


@pytest.fixture
def timelines(tmp_path):
    """As `vidlpro phases` writes them, of a video whose picture starts after its sound."""
    (tmp_path / "videos").mkdir()
    video = exports.video_after_sound(tmp_path / "videos/case 1.mp4", 2)
    tracks = {"phase": track(PHASES, True, ["closure"]), INSTRUMENTS: track(TOOLS, False)}
    Timeline(Case("case 1", (video,)), tracks, {}, notices=[NOTICE]).write(
        tmp_path / "found/case 1"
    )
    write(tmp_path / "found/durations.csv", "operation,label,seconds\ncase 1,closure,0\n")
    return tmp_path / "found"


def hand_over(source, tool, *flags):
    out = source.parent / tool
    assert main(["labels", str(source), f"--format={tool}", f"--out={out}", *flags]) == 0
    return out


def submitted(out):
    if (path := out / "tasks.json").exists():
        write(path, path.read_text().replace('"predictions"', '"annotations"'))
    return out


def read_back(source, footage=None):
    labels = read_labels(source, footage or Footage())
    return spans(labels.rows), spans(labels.instruments)


@pytest.mark.parametrize("tool", WRITERS)
def test_a_timeline_reads_back_the_same(timelines, tool, capsys):
    out = hand_over(timelines, tool)
    assert NOTICE in capsys.readouterr().out
    text = "".join(path.read_text() for path in out.iterdir())
    assert NOTICE in text
    assert "closure" in text
    assert read_back(submitted(out)) == (of(PHASES), of(TOOLS))
    assert main(["labels", str(timelines), f"--format={tool}", f"--out={out}"]) == 2


def test_a_prediction_that_nobody_submitted_is_no_label(timelines, capsys):
    out = hand_over(timelines, "label_studio")
    assert main(["prepare", str(out), f"--out={out}-records"]) == 2
    assert "submit the annotations" in capsys.readouterr().err


@pytest.mark.parametrize("tool", WRITERS)
def test_a_case_is_cut_into_its_files_and_what_cannot_be_played_is_listed(tmp_path, tool, capsys):
    for name, fps in (("op/part1", 5), ("op/part2", 30), ("other/part1", 5)):
        write_video(tmp_path / f"{name}.mp4", 10 * fps, fps, "mpeg4")
    write_frames(tmp_path / "stills", {"1.png": 1, "2.png": 2})
    rows = [
        ("op", 0, "a"),
        ("op", 13, "b"),
        ("other", 1, "c"),
        ("stills", 0, "a"),
        ("x.mp4", 0, "a"),
    ]
    table = write(tmp_path / "labels.tsv", tabs([("video", "start", "label"), *rows]))
    out = hand_over(table, tool, "--json")
    assert len(json.loads(capsys.readouterr().out)["skipped"]) == 2
    expected = [("part1.mp4", 0, 10, "a"), ("part1.mp4", 1, 10, "c")]
    assert read_back(submitted(out))[0] == expected + of([(0, 3, "a"), (3, 10, "b")], "part2.mp4")


def test_a_benchmark_can_be_handed_over(tmp_path):
    write_video(tmp_path / "download/video01.mp4", 4, 1)
    write(tmp_path / "download/video01-phase.txt", tabs((25 * s, s // 2) for s in range(4)))
    expected = [(0, 2, "Preparation"), (2, 4, "CalotTriangleDissection")]
    assert read_back(hand_over(tmp_path / "download", "elan"))[0] == of(expected, "video01.mp4")


def printed(program, path):
    command = [installed("annotation-tools", "python"), "-I", "-c", program, path]
    return json.loads(subprocess.check_output(command))


@pytest.mark.full
def test_pympi_reads_the_elan_file_and_what_it_saves_reads_back(timelines):
    program = """
import json, sys, pympi
eaf = pympi.Eaf(sys.argv[1])
print(json.dumps({x: eaf.get_annotation_data_for_tier(x) for x in eaf.get_tier_names()}))
eaf.to_file(sys.argv[1])
"""
    path = hand_over(timelines, "elan") / "case 1.eaf"
    tiers = printed(program, path)
    found = {x: [(a / 1000 - 2, b / 1000 - 2, y) for a, b, y in its] for x, its in tiers.items()}
    assert found.pop("phase") == PHASES
    assert sorted(each for its in found.values() for each in its) == TOOLS
    assert read_back(path) == (of(PHASES), of(TOOLS))


@pytest.mark.full
def test_datumaro_reads_the_cvat_file(timelines):
    program = """
import json, sys, datumaro
dataset = datumaro.Dataset.import_from(sys.argv[1], "cvat")
names = dataset.categories()[datumaro.AnnotationType.label]
print(json.dumps([
    [item.attributes["frame"], names[x.label].name, x.attributes["name"], x.attributes["outside"]]
    for item in dataset for x in item.annotations
]))
"""
    boxes = sorted(
        printed(program, hand_over(timelines, "cvat") / "case 1.xml"), key=lambda x: x[:2]
    )
    # Datumaro makes a number of any choice that looks like one.
    phases = [
        (0, PHASES[0][2]),
        (20, PHASES[1][2]),
        (55, None),
        (60, 2),
        (75, "préparation"),
        (99, "préparation"),
    ]
    assert [(n, None if out else x) for n, kind, x, out in boxes if kind == "phase"] == phases
    edges = sorted((5 * time, x, time == b) for a, b, x in TOOLS for time in (a, b))
    assert [(n, x, out) for n, kind, x, out in boxes if kind == "instrument"] == edges


@pytest.mark.full
def test_label_studio_imports_a_timeline_and_exports_the_same(timelines, tmp_path):
    out = hand_over(timelines, "label_studio")
    tasks = json.loads((out / "tasks.json").read_text())
    with label_studio(tmp_path / "studio") as ask:
        interface = {"title": "Phases", "label_config": (out / "interface.xml").read_text()}
        project = json.loads(ask("/api/projects/", interface))["id"]
        ask("/api/storages/localfiles/", {"project": project, "path": str(tmp_path / "videos")})
        assert json.loads(ask(f"/api/projects/{project}/import", tasks))["prediction_count"] == 1
        assert ask(tasks[0]["data"]["video"]) == (tmp_path / "videos/case 1.mp4").read_bytes()
        everything = {"selectedItems": {"all": True, "excluded": []}}
        ask(f"/api/dm/actions?id=predictions_to_annotations&project={project}", everything)
        for form, name in (("JSON", "a.json"), ("JSON_MIN", "b.json"), ("CSV", "c.csv")):
            (tmp_path / name).write_bytes(ask(f"/api/projects/{project}/export?exportType={form}"))
            assert read_back(tmp_path / name) == (of(PHASES), of(TOOLS)), form

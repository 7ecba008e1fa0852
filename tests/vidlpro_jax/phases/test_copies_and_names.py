"""A copy never passes for held out, and a model's folder names no patient."""

import re

import pytest

from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from surgical_jax.storage.files import read_json, write_json
from surgical_jax.tables.reader import write_csv
from tests.support import towers
from tests.support.mottled_videos import COPIES, copy_of, mottled_video
from vidlpro_jax.phases.fitting.evaluate import evaluate
from vidlpro_jax.phases.fitting.fit import fit
from vidlpro_jax.phases.fitting.report import summary

pytestmark = pytest.mark.integration
MARK = "has seen the test data"


def records(out, *videos, split=""):
    rows = [[str(v), *span, split] for v in videos for span in ((0, 12, "cut"), (12, 20, "clip"))]
    rows.append([str(videos[0]), 20, 24, "rare", split])
    write_csv(out.with_suffix(".csv"), ["video", "start", "end", "label", "split"], rows)
    prepare_clips(out.with_suffix(".csv"), out)
    return out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Patients")
    towers.dinov2().save_pretrained(folder / "tower")
    doe, roe, poe = (mottled_video(folder / f"Patient_{n}.mp4", ord(n)) for n in "XYZ")
    records(folder / "first", doe, roe)
    records(folder / "aside", poe, split="test")
    for name in COPIES:
        records(folder / name[:-4], copy_of(doe, name))
    return folder


def fitted(folder, out, *data):
    return fit([folder / name for name in data], out, folder / "tower", cache=folder / "cache")


def assert_no_name(model):
    for file in model.iterdir():
        assert not re.search(rb"(?i)patient(s\d|_)|encoded", file.read_bytes()), file


def test_copies_in_other_records_leave_with_their_original_and_no_name_is_kept(folder, tmp_path):
    results = fitted(folder, tmp_path / "model", "first", "aside", "encoded", "remuxed")
    assert (results["folds"], results["set_aside"]) == (2, ["Patient_Z"])
    assert "only, encoded." in results["warnings"][0]
    assert "Patient_X, encoded, remuxed" in results["warnings"][1]
    assert_no_name(tmp_path / "model")
    stored = read_json(tmp_path / "model" / "results.json")["by_video"]
    assert stored["video 2"]["accuracy"] == results["by_video"]["Patient_X"]["accuracy"]
    assert MARK not in (tmp_path / "model" / "table.md").read_text()


def test_a_copy_is_no_second_operation_in_records_of_an_earlier_release(folder, tmp_path):
    old = records(tmp_path / "old", folder / "Patient_X.mp4", folder / "encoded.avi")
    stored = read_json(old / "records.json")
    del stored["extra"]["footage"], stored["extra"]["videos"]
    write_json(old / "records.json", stored)
    with pytest.raises(UserError, match="only one, .* the same footage"):
        fitted(folder, tmp_path / "model", old)


def test_a_score_on_a_renamed_copy_is_marked_wherever_it_is_written(folder, tmp_path):
    fitted(folder, tmp_path / "model", "first")
    for name in ("copied", "remuxed", "encoded", "aside"):
        (out := tmp_path / name).mkdir()
        results, leaked = evaluate(tmp_path / "model", folder / name, out), name != "aside"
        assert results["seen_in_training"] == [name] * leaked
        texts = [(out / file).read_text() for file in ("table.md", "table.tex", "report.html")]
        assert [MARK in text for text in (*texts, summary(results))] == [leaked] * 4


def test_a_backbone_that_has_seen_the_footage_marks_the_fit(folder, tmp_path):
    tower, marks = (
        tmp_path / "tower",
        read_json(folder / "encoded/records.json")["extra"]["footage"],
    )
    towers.dinov2().save_pretrained(tower)
    seen = {"surgical_jax_provenance": {"operations": ["Patient_Y"], "footage": marks["encoded"]}}
    write_json(tower / "config.json", read_json(tower / "config.json") | seen)
    results = fit(folder / "first", tmp_path / "model", tower, cache=folder / "cache")
    assert results["seen_in_training"] == ["Patient_X", "Patient_Y"]
    for file in ("table.md", "table.tex", "README.md", "report.html"):
        assert MARK in (tmp_path / "model" / file).read_text()
    assert_no_name(tmp_path / "model")

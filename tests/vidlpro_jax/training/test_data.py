import json
from types import SimpleNamespace

import pytest

import vidlpro_jax
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax.errors import UserError
from tests.support import runs
from tests.support.annotation_exports import write
from tests.support.colour_model import write_colour_video
from tests.support.numbered_videos import number_of, write_video
from vidlpro_jax.training.data import open_training_data


def test_labelled_operations_become_windows_of_one_label(tmp_path, caplog):
    write_video(tmp_path / "a.mp4", 9, fps=1)
    table = write(tmp_path / "a.csv", "video,start,label\na.mp4,0,ClippingCutting\na.mp4,7,end")
    prepare_clips(table, tmp_path / "out")
    opened = open_training_data(tmp_path / "out", SimpleNamespace(prompts="", window_seconds=3))
    assert [(clip.caption, [number_of(f) for f in clip.frames]) for clip in opened.train] == [
        ("Clipping Cutting", [0, 1]),
        ("Clipping Cutting", [2, 3]),
        ("Clipping Cutting", [4, 5, 6]),
        ("end", [7, 8]),
    ]
    assert [clip.end_ms for clip in opened.train.without_frames()] == [2000, 4000, 7000, 9000]
    assert (opened.operations, opened.held_out) == (["a"], {})
    assert "--validation_share" in caplog.text

    prompts = write(
        tmp_path / "p.csv", "label,prompt\nclipping and cutting,Clips go on.\nend,Done."
    )
    worded = open_training_data(
        tmp_path / "out", SimpleNamespace(prompts=prompts, window_seconds=9)
    )
    assert [clip.caption for clip in worded.train] == ["Clips go on.", "Done."]
    assert worded.fingerprint != opened.fingerprint


@pytest.mark.integration
def test_a_run_learns_from_labels_alone(tmp_path):
    rows = ["video,start,label"]
    for shade, name in enumerate(("op1", "op2")):
        write_colour_video(tmp_path / f"{name}.mp4", ("red", 12), ("blue", 12), shade=shade)
        rows += [f"{name}.mp4,0,opening", f"{name}.mp4,12,closing"]
    prepare_clips(
        write(tmp_path / "a.csv", "\n".join(rows)), tmp_path / "out", validation_share=0.5
    )
    settings = {"data__window_seconds": 3, "train__steps": 40, "train__checkpoint_every": 40}
    flags = runs.flags("vidlpro", tmp_path / "out", tmp_path / "run", **settings)
    assert runs.train_here("vidlpro", flags) == 0
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["clips"], results["accuracy"]) == (8, 1)
    assert results["baselines"]["majority"]["accuracy"] == 0.5
    model = vidlpro_jax.load(tmp_path / "run")
    assert (model.preprocessing.clip_seconds, len(model.provenance.operations)) == (3, 1)
    with pytest.raises(UserError, match="knows no word of 'Клипирование.'"):
        model.embed_texts(["opening", "Клипирование."])

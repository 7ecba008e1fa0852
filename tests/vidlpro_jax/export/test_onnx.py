"""The `onnx` format in ONNX Runtime, against the Flax model and the NumPy recogniser."""

import dataclasses
import json
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import vidlpro_jax
from benchmarks.simulated_operations import LAYOUT
from surgical_jax.encoders.encoder import Preprocessing
from surgical_jax.export.shipped.sessions import open_session
from surgical_jax.storage.files import read_json, write_json
from surgical_jax.weights.bundle import write_bundle
from surgical_jax.weights.provenance import Provenance
from surgical_jax.weights.towers.families import FAMILIES
from tests.support.labelled_operations import frames_of, gestures, in_order, simulated
from tests.support.runs import ROOT
from tests.support.standalone import as_script, import_file, run_alone
from tests.support.tiny_vidlpro import TEXTS, export, random_bundle, random_clips, tower
from vidlpro_jax.export.phase_step import Recognition
from vidlpro_jax.phases.backbone import load_backbone
from vidlpro_jax.phases.bundle import PhaseBundle, write_phase_bundle
from vidlpro_jax.phases.elapsed_time import fit_elapsed_time
from vidlpro_jax.phases.fitting.training import fit_recogniser
from vidlpro_jax.phases.model import withheld
from vidlpro_jax.phases.recogniser import at_step, decode, usable_scores

RELEASED = ROOT / "tests" / "fixtures" / "v1" / "vidlpro-run" / "model"


def families(quick):
    """A trace takes seconds, so only one family's is an integration test."""
    marks = {True: pytest.mark.integration, False: pytest.mark.full}
    return [pytest.param(name, marks=marks[name == quick]) for name in FAMILIES]


def write_vidlpro(folder, family):
    folder.mkdir()
    vision = tower(family, layer_position_bias=family == "beit")
    write_bundle(folder, random_bundle(vision, time_focus=5.0 * (family != "vit")))
    return folder


def save_frames(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:03}.png")
    return sorted(folder.iterdir())


def assert_portable(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    for value in (*model.graph.input, *model.graph.output):
        assert value.type.tensor_type.shape.dim[0].dim_param == "batch"
    assert onnx.TensorProto.DOUBLE not in {x.data_type for x in model.graph.initializer}
    assert b".py" not in path.read_bytes()


@pytest.mark.parametrize("family", families("beit"))
def test_the_towers_give_our_vectors_at_any_size(family, tmp_path):
    bundle, exported = write_vidlpro(tmp_path / "bundle", family), tmp_path / "onnx"
    assert export(bundle, exported, "--format=onnx") == 0
    for name in ("embed_video.onnx", "embed_text.onnx"):
        assert_portable(exported / name)
    clips = [random_clips(*sizes, 48, 64) for sizes in ((1, 1), (3, 4), (2, 7))]
    clips.append(clips[1][:, ::-1])
    np.savez(tmp_path / "clips.npz", *clips)
    frames = save_frames(tmp_path / "frames", clips[1][0])
    code = (
        "import numpy as np\nfrom vidlpro_onnx import VidLPRO\nmodel = VidLPRO()\n"
        "videos = map(model.embed_videos, np.load('../clips.npz').values())\n"
        f"np.savez('../found.npz', *videos, *map(model.embed_texts, ({TEXTS!r}, 'hook')))\n"
    )
    code += as_script("example.py", *frames, "--texts", *TEXTS)
    printed = run_alone(exported, code, without=["torch", "transformers"])

    ours, (*videos, texts, one) = vidlpro_jax.load(bundle), np.load(tmp_path / "found.npz").values()
    for found, given in zip(videos, clips, strict=True):
        np.testing.assert_allclose(found, ours.embed_videos(given), atol=1e-5)
    assert np.abs(videos[3] - videos[1]).max() > 1e-3
    np.testing.assert_allclose([*texts, *one], ours.embed_texts([*TEXTS, "hook"]), atol=1e-5)
    similarities = [float(line.split("\t")[0]) for line in printed.splitlines()[1:]]
    np.testing.assert_allclose(similarities, texts @ videos[1][0], atol=1e-5)


def write_phase_model(folder, family, instruments):
    """Fitted on frames whose colour is their phase, with some labels wrong so that it doubts."""
    backbone = load_backbone(write_vidlpro(folder.with_name("backbone"), family))
    backbone, videos = backbone.with_regions() if instruments else backbone, []
    for seed, seconds in enumerate([(20, 30, 15), (30, 20, 20), (15, 40, 25)]):
        features = np.stack([backbone.live(frame) for frame in frames_of(in_order(*seconds), seed)])
        ticks = np.arange(len(features))
        labels = {
            "phases": np.repeat(
                [0, 1, 2], np.add(seconds, [(-1) ** seed * 6, 0, -((-1) ** seed) * 6])
            ),
            "instruments": (ticks % 10 < 5)[:, None].astype(np.int8)[:, : len(instruments)],
        }
        video = simulated(seed, ticks=ticks, step_seconds=1.0, **labels)
        videos.append(dataclasses.replace(video, features=features.copy))
    stored = Preprocessing(28, fps=1.0, crop=True, folder_fps=1.0)
    fitted = fit_recogniser(videos, 3, backbone.layout), fit_elapsed_time(videos, 3)
    bundle = PhaseBundle(list("abc"), instruments, Provenance(), backbone.reading(stored), *fitted)
    folder.mkdir()
    write_phase_bundle(folder, bundle, "The card.")
    return folder


@pytest.mark.parametrize("family", families("dinov2_with_registers"))
def test_a_phase_models_step_gives_the_causal_timeline(family, tmp_path):
    instruments = [] if family == "vit" else ["probe"]
    source, exported = write_phase_model(tmp_path / "model", family, instruments), tmp_path / "onnx"
    assert export(source, exported, "--format=onnx", "--step=2") == 0
    assert_portable(exported / "step.onnx")
    assert (exported / "MODEL_CARD.md").read_text() == "The card."
    frames = [np.pad(x, ((0, 0), (9, 9), (0, 0))) for x in frames_of(in_order(24, 36, 18), 7)]
    frames[30:46] = [0 * frames[0]] * 16
    paths = save_frames(tmp_path / "frames", frames)[::2]
    printed = run_alone(exported, as_script("example.py", *paths), without=["torch"])

    timeline = vidlpro_jax.load(source).phases(
        tmp_path / "frames", causal=True, step=2, cache=False
    )
    expected = np.column_stack([timeline.probabilities, *timeline.instruments.values()])
    lines = [json.loads(line) for line in printed.splitlines()]
    lost = [np.nan] * expected.shape[1]
    found = [[*x["phases"].values(), *x["instruments"].values()] or lost for x in lines]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert [x["time"] for x in lines if x["label"] is None] == [40, 42, 44]
    assert {x["label"] for x in lines} == {"a", "b", "c", None}
    assert ((expected > 0.05) & (expected < 0.95)).any(axis=0).all()

    # In a batch, the second operation starts late and the third has no picture.
    config, session = read_json(exported / "config.json"), open_session(exported / "step.onnx")
    prepare = import_file(exported / "phases_onnx.py").prepare_frame
    state = np.zeros((3, config["state_size"]), np.float32)
    for tick in range(14):
        state[1] *= tick != 3
        rows = [prepare(x, config) for x in (frames[2 * tick], frames[2 * tick - 6], None)]
        pixels, seen = map(np.array, zip(*rows, strict=True))
        phases, *_, signal, state = session.run(
            None, {"frames": pixels, "seen": seen, "state": state}
        )
    np.testing.assert_allclose(phases[:2], expected[[13, 10], :3], atol=1e-4)
    assert signal.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("step", "repeats"),
    [(0.5, 1), (4, 1), (600, 1), pytest.param(0.04, 100, marks=pytest.mark.full)],
)
@pytest.mark.parametrize("make", [simulated, gestures])
def test_float32_follows_the_recogniser_through_a_whole_operation(step, repeats, make):
    recogniser = fit_recogniser([make(seed) for seed in range(3)], 4, LAYOUT)
    video = gestures(9) if make is gestures else simulated(9, (0, 1, 2, 1, 3))
    features = video.features().repeat(repeats, 0).astype(np.float32)
    features[50:53], features[:2], features[70:75] = np.nan, 100, 100
    scores = usable_scores(recogniser, recogniser.causal.readout, features, step)
    expected, signals = decode(recogniser, scores, step, causal=True)[0], []
    model = Recognition(at_step(recogniser, step))
    state, found = torch.zeros(1, sum(model.sizes)), []
    for row in torch.tensor(features)[:, None]:
        inputs = row.nan_to_num(), ~row[:, 0].isnan(), state
        phases, instruments, signal, state = model(*inputs).values()
        signals.append(signal.item())
        found.append([*phases[0].tolist(), *instruments[0].tolist()])
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-4)
    blank = np.isnan(features[:, 0])
    np.testing.assert_array_equal(signals, ~withheld(blank, features[:, 0] == 100, step, True))


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("phases", ["--format=torch"], "is a phase model, which has no torch export"),
        ("phases", ["--format=onnx"], "from surgclip, another lab's model, which has no export"),
        ("siglip", ["--format=onnx"], "only a VidLPRO model can be exported"),
        ("surgclip", ["--format=torch"], "only a VidLPRO model can be exported"),
        (RELEASED, ["--format=onnx", "--dtype=bfloat16"], "Leave out --dtype"),
        (RELEASED, ["--format=onnx", "--step=1"], "--step is only for a phase model"),
    ],
)
def test_what_cannot_be_exported_says_why(model, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxscript", onnx)  # It is slow to import, and not reached.
    backbone = {"name": "surgclip", "embedder": "surgclip"}
    write_json("phases/config.json", {"format_version": 1, "kind": "phases", "backbone": backbone})
    assert export(model, "out", *flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export(RELEASED, tmp_path / "out", "--format=onnx") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith('pip install ".[onnx]"')

import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import vidlpro_jax
from input_pipeline.clips.records import ClipRecords
from surgical_jax.errors import UserError
from surgical_jax.media.images import decode_jpeg
from surgical_jax.training.config import load_config
from tests.support import runs
from vidlpro_jax.training.build import blueprint


@pytest.fixture(scope="module")
def model(tiny_run, tmp_path_factory):
    copy = shutil.copytree(tiny_run("vidlpro")[1] / "model", tmp_path_factory.mktemp("run") / "m")
    return vidlpro_jax.load(runs.with_a_learnt_head(copy))


@pytest.fixture
def compilations():
    seen = []

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_run_ends_with_its_report_and_bundle(tiny_run):
    _, workdir = tiny_run("vidlpro")
    results, last = runs.results(workdir), runs.logged(workdir)[-1]
    assert (results["count"], results["synthetic"]) == (11, True)
    assert results["loss"] == pytest.approx(results["vtc"] + results["vtm"] + results["mlm"])
    assert last["validation_loss"] == results["loss"]
    assert {"vtc", "vtm", "mlm", "learning_rate", "clips_per_second"} <= last.keys()
    page = (workdir / "report.html").read_text()
    assert "synthetic" in page
    assert page.count("data:image/png") == 2
    assert "research only" in (workdir / "model" / "README.md").read_text()


def test_the_loaded_model_gives_the_runs_own_score(model, tiny_run):
    records, workdir = tiny_run("vidlpro")
    clips, results = list(ClipRecords(records, "validation")), runs.results(workdir)
    found = model.classify([clip.frames for clip in clips], results["prompts"], frames=2)
    confusion = np.zeros_like(results["confusion"])
    for clip, guess in zip(clips, found, strict=True):
        confusion[results["labels"].index(clip.label), results["labels"].index(guess.label)] += 1
    assert confusion.tolist() == results["confusion"]
    assert sum(found[0].probabilities.values()) == pytest.approx(1)


def test_paths_pictures_and_arrays_embed_alike(model, tiny_run, tmp_path):
    frame = decode_jpeg(ClipRecords(tiny_run("vidlpro")[0], "train")[0].frames[0])
    Image.fromarray(frame).save(tmp_path / "frame.png")
    ways = [
        tmp_path / "frame.png",
        str(tmp_path / "frame.png"),
        Image.fromarray(frame),
        frame,
        frame[None],
        [frame],
    ]
    together = model.embed_videos(ways)
    assert together.shape == (6, 8)
    assert (together == together[0]).all()
    assert all((model.embed_videos(way) == together[0]).all() for way in ways)
    assert np.linalg.norm(together[0]) == pytest.approx(1)


def test_other_counts_and_lengths_compile_nothing_new(model, compilations):
    clips = np.random.default_rng(0).integers(256, size=(5, 2, 20, 30, 3), dtype=np.uint8)
    texts = ["the hook " * count for count in range(1, 8)]
    alone = (
        model.embed_videos(clips[4]),
        model.embed_texts(texts[6]),
        model.match(clips[4], texts[6]),
    )
    compilations.clear()
    together = model.embed_videos(clips), model.embed_texts(texts), model.match(clips, texts)
    assert not compilations
    assert together[2].shape == (5, 7)
    np.testing.assert_allclose(together[0][-1:], alone[0], atol=1e-6)
    np.testing.assert_allclose(together[1][-1:], alone[1], atol=1e-6)
    np.testing.assert_allclose(together[2][-1:, -1:], alone[2], atol=1e-6)
    model.embed_videos(clips[:, [0] * 11])
    assert compilations


@pytest.mark.parametrize(
    ("text", "message"), [(" ", "some words"), ("hook " * 300, "limit of 256")]
)
def test_unusable_text_is_refused(text, message, model):
    with pytest.raises(UserError, match=message):
        model.embed_texts([text])


def test_a_bundle_starts_a_run_at_another_size(tiny_run):
    workdir = tiny_run("vidlpro")[1]
    changes = {"train.init_from": str(workdir), "data.image_size": 24, "data.frames": 4}
    start = {
        n: read()
        for n, read in blueprint(load_config("vidlpro:demo", changes)).pretrained().items()
    }
    assert start["video/image/positions"].shape == (10, 16)
    assert start["video/frame_embedding"].shape == (4, 16)
    kept = {
        name
        for name, value in runs.weights(workdir).items()
        if name in start and start[name].tobytes() == value
    }
    assert start.keys() - kept == {"video/image/positions", "video/frame_embedding"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.stepz=1", "Unknown config key train.stepz. Did you mean train.steps"),
        ("--config.train.steps=many", "must be a whole number"),
        ("--config=vidlpro:papr", "Unknown preset 'papr'. Did you mean 'paper'"),
        ("--config=pitvqa:demo", "Unknown config key|config for pitvqa"),
        ("--config.data.path=/no/records", "/no/records does not exist"),
        ("--config.mesh.model=2", "does not fit the 1 device"),
        ("--config.train.micro_batches=3", "batch_size=8 does not fit the mesh.*Try 9"),
        ("--config.train.batch_size=1", "at least 2"),
        ("--config.data.image_size=20", "multiple of the patch size"),
        ("--config.model.fusion_layers=2", "from 1 to 1"),
        ("--config.model.vision_init=/no/vit", "/no/vit does not exist"),
        ("--config.data.prompts=cholec80", "the prompts have only"),
        ("--num_processes=2", "go together"),
    ],
)
def test_mistakes_are_named_before_any_compilation(
    flag, message, tiny_run, tmp_path, capsys, compilations
):
    arguments = runs.flags("vidlpro", tiny_run("vidlpro")[0], tmp_path / "run")
    compilations.clear()
    assert runs.train_here("vidlpro", [*arguments, flag]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not compilations
    assert not (tmp_path / "run").exists()


def test_another_run_in_the_workdir_is_named_before_any_compilation(tiny_run, capsys, compilations):
    arguments = runs.flags("vidlpro", *tiny_run("vidlpro"), loss__temperature=0.1)
    compilations.clear()
    assert runs.train_here("vidlpro", arguments) == 2
    assert "loss.temperature was 0.07 and is now 0.1" in capsys.readouterr().err
    assert not compilations


def test_several_hosts_do_not_fall_into_the_demo(capsys):
    assert (
        runs.train_here(
            "vidlpro", ["--coordinator=127.0.0.1:1", "--num_processes=2", "--process_id=0"]
        )
        == 2
    )
    assert "must name its data" in capsys.readouterr().err


def test_resuming_across_an_epoch_boundary_is_bit_identical(tiny_run, tmp_path):
    records, reference = tiny_run("vidlpro")
    assert 4 * 8 < 2 * len(ClipRecords(records, "train")) < 8 * 8
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    for later in ("model", "checkpoints/8"):
        shutil.rmtree(tmp_path / later)
    assert runs.train_here("vidlpro", runs.flags("vidlpro", records, tmp_path)) == 0
    assert runs.weights(tmp_path) == runs.weights(reference)
    assert runs.losses(tmp_path) == runs.losses(reference)
    assert runs.logged(tmp_path)[:4] == runs.logged(reference)[:4]


@pytest.mark.full
def test_the_demo_learns(tmp_path):
    runs.launch(["--config=configs/vidlpro.py", f"--workdir={tmp_path}"])
    results = runs.results(tmp_path)
    assert results["accuracy"] >= 0.8
    assert len(results["labels"]) >= 5


@pytest.mark.full
def test_the_papers_model_trains_on_real_clips(real_data, tmp_path):
    import transformers

    from input_pipeline.prepare.clips import prepare_clips

    # BEiT's architecture with random weights, so that the test needs no more downloads than BERT.
    beit = transformers.BeitConfig(use_relative_position_bias=True)
    transformers.BeitModel(beit).save_pretrained(tmp_path / "beit")
    rows = [
        {
            "video": str(real_data / "cholec80-clips" / f"clip{n}.mp4"),
            "start": start,
            "end": start + 16,
        }
        | {"caption": f"Operation {n} from second {start}.", "split": "train"}
        for n in (1, 2, 3)
        for start in (0, 16)
    ]
    (tmp_path / "clips.json").write_text(json.dumps(rows))
    prepare_clips(tmp_path / "clips.json", tmp_path / "records")
    settings = {"data.path": tmp_path / "records", "model.vision_init": tmp_path / "beit"}
    settings |= {"train.steps": 2, "train.batch_size": 2, "train.log_every": 1}
    arguments = [f"--config.{key}={value}" for key, value in settings.items()]
    runs.launch(["--config=configs/vidlpro.py", f"--workdir={tmp_path / 'run'}", *arguments])
    assert len(runs.losses(tmp_path / "run")) == 2
    stored = json.loads((tmp_path / "run" / "model" / "config.json").read_text())["preprocessing"]
    assert (stored["num_frames"], stored["image_size"]) == (4, 224)

"""Runs every example and command in the docs, beside tiny stand-ins for their files."""

import ast
import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from input_pipeline import synthetic
from input_pipeline.prepare.clips import prepare_clips
from surgical_jax import cli
from surgical_jax.tables.reader import write_csv
from surgical_viewer import command as viewer
from tests.support import other_models, runs, towers
from tests.support.annotation_exports import eaf
from tests.support.chat_server import chat_server
from tests.support.doc_promises import broken_promises
from tests.support.labelled_operations import write_simulated_tracks
from tests.support.narrated_videos import write_lectures
from tests.support.numbered_videos import write_video
from tests.support.question_samples import picture, text_file
from tests.support.runs import ROOT
from vidlpro_jax.phases.fitting.fit import fit

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


def page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def users_folder(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    for model, name in (("vidlpro", "mine"), ("pitvqa", "questions")):
        records, workdir = tiny_run(model)
        shutil.copytree(records, folder / "records" / name)
        for preset in ("demo", "laptop", "paper"):
            shutil.copytree(workdir / "model", folder / "runs" / f"{model}-{preset}" / "model")
    runs.with_a_learnt_head(folder / "runs" / "vidlpro-demo" / "model")
    video = synthetic.write_operation(folder, fps=1)
    for name in ("clip.mp4", "case_12.mp4"):
        shutil.copy(video, folder / name)
    shutil.copy(next(tiny_run("pitvqa")[0].parent.glob("images/**/*.*")), folder / "frame.png")
    for model, name, column in (("vidlpro", "clips", "video"), ("pitvqa", "questions", "image")):
        data = tiny_run(model)[0].parent
        rows = [json.loads(line) for line in (data / f"{name}.jsonl").read_text().splitlines()]
        rows = [row | {column: str(data / row[column])} for row in rows]
        write_csv(folder / f"{name}.csv", list(rows[0]), rows)
    (folder / "recordings").mkdir()
    shutil.copy(video, folder / "recordings")
    write_lectures(folder / "videos", 2)
    write_benchmarks(folder)
    write_labels(folder)
    write_cases(folder)
    write_reviewed(folder)
    # A folder that holds a model comes before the short name, so nothing is downloaded.
    other_models.siglip(folder / "siglip", text_length=192)
    other_models.clip(folder / "clip", text_length=512)
    towers.dinov2().save_pretrained(folder / "dinov2-small")
    tower = [f"--model={tiny_run('vidlpro')[1]}", "--format=transformers", f"--out={folder}/tower"]
    assert cli.main("vidlpro", "vidlpro_jax.commands", ["export", *tower]) == 0
    for model, name in (("vidlpro", "exported"), ("vidlpro", "tuned"), ("pitvqa", "answering")):
        whole = [f"--model={tiny_run(model)[1]}", "--format=torch", f"--out={folder / name}"]
        assert cli.main(model, f"{model}_jax.commands", ["export", *whole]) == 0
    labelled = folder / "records" / "labelled"
    prepare_clips(folder / "annotations", labelled, videos=folder / "operations", workers=1)
    fit(labelled, folder / "phase-model", folder / "dinov2-small", cache=False)
    return folder


def write_benchmarks(folder):
    labels = "".join(f"{frame}\tPreparation\n" for frame in range(25 * 46))
    for place in (
        "downloads/cholec80/phase_annotations",
        "cholec80/phase_annotations",
        "their-predictions",
    ):
        text_file(folder / place / "video49-phase.txt", f"Frame\tPhase\n{labels}")
    write_video(folder / "downloads/cholec80/videos/video49.mp4", 46, fps=1)
    (folder / "cholec80-features").mkdir()
    for number, seconds in ((1, 12), (2, 13), (41, 14), (49, 46)):
        features = np.random.default_rng(number).normal(size=(seconds, 8))
        np.save(folder / f"cholec80-features/video{number:02}.npy", features)
        if number != 49:
            rows = "".join(f"{frame}\t{int(frame > 150)}\n" for frame in range(25 * seconds))
            text_file(
                folder / f"downloads/cholec80/phase_annotations/video{number:02}-phase.txt", rows
            )
            write_video(folder / f"downloads/cholec80/videos/video{number:02}.mp4", seconds, fps=1)
    for number in (1, 2):
        picture(folder / f"PitVQA/images/video_0{number}/00001.png")
        text_file(folder / f"PitVQA/QA/video_0{number}/00001.txt", "Which step?|It is closure.")
        picture(folder / f"EndoVis18/seq_{number}/left_frames/frame000.png")
        questions = folder / f"EndoVis18/seq_{number}/vqa/Sentence/frame000_QA.txt"
        text_file(questions, "Which organ?|It is the kidney.")
        steps = "int_time,str_step\n0,nasal_corridor_creation\n"
        text_file(folder / f"tables/steps_op{number}.csv", steps)
        instruments = "int_time,str_instrument1,pos_instrument1\n1,suction,1\n"
        text_file(folder / f"tables/instruments_op{number}.csv", instruments)
        noise = np.random.default_rng(number).integers(256, size=(3, 256, 456, 3), dtype=np.uint8)
        write_video(folder / f"videos/op{number}.mp4", noise, fps=1)


def write_labels(folder):
    """Two operations labelled in ELAN, and a table of labels for case_12.mp4."""
    phases = [(0, 6, "preparation"), (6, 14, "dissection"), (14, 20, "closure")]
    for seconds, name in enumerate(("case_1", "case_2"), 20):
        write_video(folder / f"operations/{name}.mp4", seconds, fps=1)
        text_file(folder / f"annotations/{name}.eaf", eaf({"Phases": phases}, f"{name}.mp4"))
    text_file(folder / "names.csv", "from,to\npreparation,Preparation\n")
    write_simulated_tracks(folder / "my-site", (1, 2))
    text_file(folder / "labels.csv", "video,start,label\ncase_12.mp4,0,Preparation\n")


def write_cases(folder):
    """Two operations in two files each, with a table of the cases and one of their phases."""
    files = [f"{name}/part{part}.mp4" for name in ("op7", "op8") for part in (1, 2)]
    for seconds, file in enumerate(files, 10):
        write_video(folder / "theatre" / file, seconds, fps=1)
    write_csv(folder / "cases.csv", ["operation", "video"], [[file[:3], file] for file in files])
    text_file(folder / "theatre-labels.csv", "video,start,label\nop7,0,first\nop7,12,second\n")


def write_reviewed(folder):
    """The tutorial's three operations, and the table that the viewer writes for two of them."""
    videos = [folder / f"my-videos/operation_{number}.mp4" for number in (1, 2, 3)]
    for seconds, video in enumerate(videos, 20):
        write_video(video, seconds, fps=1)
    phases = [(0, 6, "preparation"), (6, 14, "dissection"), (14, 20, "closure")]
    rows = [[str(video), *phase] for video in videos[:2] for phase in phases]
    (folder / "my-labels").mkdir()
    write_csv(folder / "my-labels/labels.csv", ["video", "start", "end", "label"], rows)
    cases = [
        [video.name, experience, f"surgeon {number}", f"2024-0{number}-15"]
        for number, (video, experience) in enumerate(
            zip(videos, ("novice", "expert", "novice"), strict=True), 1
        )
    ]
    write_csv(folder / "my-cases.csv", ["video", "experience", "surgeon", "date"], cases)
    for rater, change in (("first-rater", 6), ("second-rater", 8)):
        tier = {"Phases": [(0, change, "preparation"), (change, 20, "dissection")]}
        text_file(folder / rater / "operation_1.eaf", eaf(tier, videos[0].name))


def commands(page):
    """Those in blocks with no language. Others are for clusters, and `[` marks a synopsis."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(text for language, text in blocks if not language).replace("\\\n", "")
    lines = re.sub(r"python launch.py (--config=configs/(\w+))", r"\2 train \1", lines)
    split = (shlex.split(line, comments=True) for line in lines.splitlines() if "[" not in line)
    return [words for words in split if words[0] not in ("make", "python", "pip")]


def at_demo_size(words, chat_url):
    """A tiny model in place of each preset, no TPU, and a language model on loopback."""
    model, name = words[:2]
    line = shlex.join(words).replace("MODEL", "runs/vidlpro-demo").replace(" --topology v4-8", "")
    if name in ("train", "study", "plan") or "--config=" in line:
        preset = re.search(r"--config=\w+:(\w+)", line)
        if name == "train" and "--workdir" not in line:
            line += f" --workdir=runs/{model}-{preset[1] if preset else 'paper'}"
        line = re.sub(r" --config=\S+", "", line) + f" --config={model}:demo"
        line += "".join(f" --config.{key}={value}" for key, value in runs.TINY[model].items())
    if name == "study":
        line += " --seeds=0 --config.adapters.mora_rank=4 --config.adapters.lora_rank=2"
        line += " --config.model.random.width=96 --config.evaluation.final_frames=2"
    if "--captioner openai" in line or name == "rewrite":
        line += f" --base_url={chat_url}"
    return shlex.split(
        line
        + " --max_frames=2" * (name == "curate")
        + " --workers=1" * (name in ("curate", "prepare"))
    )


@pytest.mark.parametrize("training", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if commands(p) or "| Output |" in p.read_text()],
    ids=page_id,
)
def test_commands(page, training, users_folder, tiny_run, tmp_path, monkeypatch):
    shutil.copytree(users_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "")
    written = []
    with chat_server() as chat:
        for words in commands(page):
            if words[0] == "surgical-viewer":  # Its own tests start it.
                arguments = viewer.make_parser().parse_args(words[1:])
                named = arguments.vidlpro, arguments.pitvqa, arguments.timelines, *arguments.videos
                assert all(Path(path).exists() for path in named if path)
            elif training or words[1] not in ("train", "study", "plan"):
                program, *arguments = at_demo_size(words, chat.url)
                output = re.search(r"--(?:out |workdir=)(\S+)", " ".join(arguments))
                keep = words[1] == "study" or "--overwrite" in words
                if output and not keep:  # A stand-in, or an alternative above.
                    shutil.rmtree(output[1], ignore_errors=True)
                    Path(output[1]).unlink(missing_ok=True)
                assert cli.main(program, f"{program}_jax.commands", arguments) == 0, words
                if output:
                    written += [Path(output[1]), *Path(output[1]).rglob("*")]
    if page.name == "training.md":  # It gives only a synopsis, for either model.
        written += [path for name in runs.TINY for path in tiny_run(name)[1].rglob("*")]
    assert broken_promises(page.read_text(), written) == []


def test_a_broken_promise_is_noticed(tmp_path):
    written = [text_file(tmp_path / "results.json", '{"f1": 1, "baselines": {"blind": 0}}')]
    page = (
        "| Output | Content |\n|---|---|\n| `results.json` | `f1`, `f2` |\n| `table.md` | |\n\n"
        "| Result key | Meaning |\n|---|---|\n| `baselines.blind`, `count` | |\n\n"
        "| Under `baselines` | Meaning |\n|---|---|\n| `blind`, `f1` | |\n"
    )
    expected = ["results.json: f2", "table.md", "count", "baselines.f1"]
    assert broken_promises(page, written) == expected


def test_every_name_that_the_docs_give_exists():
    pattern = r"`((?:surgical_jax|input_pipeline|vidlpro_jax|pitvqa_jax)[./][\w./]+)`"
    names = {name for page in PAGES for name in re.findall(pattern, page.read_text())}
    assert len(names) > 40
    for name in names:
        assert (ROOT / name).exists() if "/" in name else pkgutil.resolve_name(name), name


def test_every_message_that_troubleshooting_quotes_exists():
    sources = (path for package in cli.OUR_PACKAGES for path in (ROOT / package).rglob("*.py"))
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quoted = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(quoted) > 10
    assert [part for text in quoted for part in text.split("...") if part not in strings] == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    listed = {contents.parent / path for path in re.findall(r"\]\(([^)#]+)", contents.read_text())}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {contents}


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_examples(code, users_folder, monkeypatch, capsys):
    monkeypatch.chdir(users_folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(users_folder / "cache"))
    exec(code, {})
    assert bool(capsys.readouterr().out) == ("print(" in code)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]

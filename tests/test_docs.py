"""Runs every Python example in the docs, beside tiny stand-ins for the files that they name."""

import re
import shutil

import pytest

from input_pipeline import synthetic
from tests.runs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.fixture(scope="module")
def users_folder(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    for model, name in (("vidlpro", "mine"), ("pitvqa", "questions")):
        records, workdir = tiny_run(model)
        shutil.copytree(records, folder / "records" / name)
        for preset in ("demo", "laptop"):
            shutil.copytree(workdir / "model", folder / "runs" / f"{model}-{preset}" / "model")
    video = synthetic.write_operation(folder, fps=1)
    for name in ("clip.mp4", "case_12.mp4"):
        shutil.copy(video, folder / name)
    shutil.copy(next(tiny_run("pitvqa")[0].parent.glob("images/**/*.*")), folder / "frame.png")
    return folder


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_examples(code, users_folder, monkeypatch, capsys):
    monkeypatch.chdir(users_folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(users_folder / "cache"))
    exec(code, {})
    assert bool(capsys.readouterr().out) == ("print(" in code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]

import argparse
import os
import pkgutil
import subprocess
import sys

import pytest

import pitvqa_jax.commands
import vidlpro_jax.commands
from surgical_jax import cli
from tests.support.runs import ROOT

COMMANDS = [
    (package, found.name)
    for package in (vidlpro_jax.commands, pitvqa_jax.commands)
    for found in pkgutil.iter_modules(package.__path__)
    if not found.name.startswith("_")
]


@pytest.mark.parametrize(("package", "name"), COMMANDS, ids=lambda x: getattr(x, "__name__", x))
def test_every_commands_help_has_an_example(package, name, capsys):
    with pytest.raises(SystemExit, match="0"):
        package.main([name, "--help"])
    program = package.__name__.partition("_")[0]
    assert f"  {program} {name} " in capsys.readouterr().out


@pytest.mark.parametrize(
    "program",
    [["launch.py"], ["-m", "vidlpro_jax"], ["-m", "pitvqa_jax"], ["-m", "surgical_viewer"]],
)
def test_help_imports_nothing_heavy(program):
    command = [sys.executable, "-X", "importtime", *program, "--help"]
    log = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "surgical_jax.cli" in imported
    assert not imported & {"jax", "av", "torch", "matplotlib", "grain", "scipy", "nltk"}


@pytest.mark.parametrize(("flags", "shown"), [([], rb"caf\xe9"), (["--json"], "café".encode())])
def test_an_ascii_terminal_is_no_error(flags, shown, tmp_path):
    (tmp_path / "a.csv").write_text("answer,prediction,type\nA.,A.,café\n", encoding="utf-8")
    command = [sys.executable, "-m", "pitvqa_jax", "score", tmp_path / "a.csv", *flags]
    settings = {"PYTHONIOENCODING": "ascii", "WNSEARCHDIR": str(tmp_path)}
    assert shown in subprocess.check_output(command, cwd=ROOT, env=os.environ | settings)


def test_dashes_serve_for_underscores_in_flags_only():
    parser = argparse.ArgumentParser()
    parser.add_argument("--max_frames")
    parser.add_argument("text")
    found = cli.parse(parser, ["--max-frames=a-b", "--", "--c-d"])
    assert (found.max_frames, found.text) == ("a-b", "--c-d")


@pytest.mark.parametrize("package", [vidlpro_jax.commands, pitvqa_jax.commands])
def test_the_demo_leaves_a_users_data_folder_alone(package, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "questions.jsonl").write_text("mine")
    assert package.main(["train", f"--workdir={tmp_path}"]) == 2
    assert "no demo made it" in capsys.readouterr().err
    assert [path.read_text() for path in (tmp_path / "data").iterdir()] == ["mine"]


def test_output_goes_where_the_user_means(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")
    for out, message in (("~/taken", "already exists"), ("gs://bucket/model", "local folder")):
        assert vidlpro_jax.commands.main(["export", "--model=m", f"--out={out}"]) == 2
        assert message in capsys.readouterr().err


def test_training_on_clips_needs_no_video_decoder():
    """The host of `benchmarks.accelerator.offline` has none."""
    program = "import sys; sys.modules['av'] = None; import vidlpro_jax.training.task"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)

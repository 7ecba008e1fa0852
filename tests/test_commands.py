import pkgutil
import subprocess
import sys

import pytest

import pitvqa_jax.commands
import vidlpro_jax.commands
from tests.runs import ROOT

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

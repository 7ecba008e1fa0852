"""Runs an export as its users would: in a process that cannot import this project or JAX."""

import importlib.util
import subprocess
import sys

from surgical_jax import cli

_WITHOUT = "import sys\nsys.modules.update(dict.fromkeys({!r}))\n"


def run_alone(folder, code, without=()):
    """The standard output of `code`, run in `folder`. `without` names more absent packages."""
    absent = [*cli.OUR_PACKAGES, "jax", "jaxlib", "flax", *without]
    command = [sys.executable, "-B", "-c", _WITHOUT.format(absent) + code]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_script(*arguments):
    """Code that does what `python ARGUMENTS` does."""
    argv = list(map(str, arguments))
    return f"import runpy\nsys.argv = {argv!r}\nrunpy.run_path(sys.argv[0], run_name='__main__')\n"


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

import os
import platform
import subprocess
import sys

import pytest

from tests.support.runs import ROOT

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has them.")

PROGRAM = """
import os, sys
from surgical_jax.host import restart_with_huge_pages
print("start", flush=True)
restart_with_huge_pages()
print(os.environ.get("GLIBC_TUNABLES"), sys.argv[1:], sys.stdin.read())
"""
ON = "glibc.malloc.hugetlb=1"


@pytest.mark.parametrize(
    ("words", "chosen", "starts", "tunables"),
    [
        (["tool/__main__.py"], "", 2, ON),
        (["-m", "tool"], "glibc.malloc.arena_max=2", 2, f"glibc.malloc.arena_max=2:{ON}"),
        (["-m", "tool"], "glibc.malloc.hugetlb=0", 1, "glibc.malloc.hugetlb=0"),
        (["-m", "cProfile", "-o", "profile", "tool/__main__.py"], "", 1, ""),
        (["-c", "import runpy; runpy.run_module('tool', alter_sys=True)"], "", 1, ""),
    ],
)
def test_only_a_whole_program_starts_again_and_it_keeps_its_input(
    tmp_path, words, chosen, starts, tunables
):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(PROGRAM)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLIBC_TUNABLES": chosen}
    command = [sys.executable, *words, "a b", "-m"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, input="in", text=True)
    assert printed == "start\n" * starts + f"{tunables} ['a b', '-m'] in\n"

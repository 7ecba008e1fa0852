import atexit
import gc
import sys

from pitvqa_jax.commands import main
from surgical_jax.host import restart_with_huge_pages


def start() -> int:
    restart_with_huge_pages()
    if sys.argv[1:2] == ["ask"]:
        # Searching JAX's modules for garbage, as they load and at exit, is a fifth of one answer.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    return main()


if __name__ == "__main__":
    sys.exit(start())

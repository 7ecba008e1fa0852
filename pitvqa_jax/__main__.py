import sys

from pitvqa_jax.commands import main
from surgical_jax.host import restart_with_huge_pages


def start() -> int:
    restart_with_huge_pages()
    return main()


if __name__ == "__main__":
    sys.exit(start())

import sys

from surgical_jax.host import restart_with_huge_pages
from vidlpro_jax.commands import main


def start() -> int:
    restart_with_huge_pages()
    return main()


if __name__ == "__main__":
    sys.exit(start())

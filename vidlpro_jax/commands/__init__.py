"""The `vidlpro` command. Each module here is one subcommand."""

from surgical_jax import cli


def main(argv: list[str] | None = None) -> int:
    return cli.main("vidlpro", __name__, argv)

"""The `pitvqa` command. Each module here is one subcommand."""

from surgical_jax import cli


def main(argv: list[str] | None = None) -> int:
    return cli.main("pitvqa", __name__, argv)

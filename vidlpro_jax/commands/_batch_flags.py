"""The flags of commands that work through an archive, case by case."""

import argparse


def add_spreading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where a folder's operations are computed")
    group.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="operations in hand at once, shared among this host's devices "
        "(default: 1 on a CPU, and up to 4 for each GPU)",
    )
    group.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="work on the Dask cluster at this address, whose workers see the same files",
    )

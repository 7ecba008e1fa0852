"""Flags that several commands take."""

import argparse


def add_adapter_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no_adapters", action="store_true", help="switch the adapters off")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, metavar="DIR", help="from `pitvqa prepare`")
    parser.add_argument(
        "--max_frames",
        type=int,
        default=0,
        metavar="N",
        help="use only this many frames, evenly spaced (default: all)",
    )

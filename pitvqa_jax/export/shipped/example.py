"""The command line that both exports' examples have."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable
from typing import Any


def main(load: Callable[[], Any]) -> None:
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each question.")
    parser.add_argument("frame")
    parser.add_argument("questions", nargs="+")
    args = parser.parse_args()

    model = load()
    try:
        replies = model.ask(args.frame, args.questions)
    except ValueError as error:  # An unreadable picture, or an empty or overlong question.
        parser.error(str(error))
    print(model.referral, file=sys.stderr)
    for reply in replies:
        print(json.dumps(dataclasses.asdict(reply)))

"""Lets long work save what it has before a signal ends it."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator


@dataclasses.dataclass
class StopRequest:
    signal_number: int = 0


@contextlib.contextmanager
def stop_requests(*others: int) -> Iterator[StopRequest]:
    """Turns SIGTERM, Ctrl-C and `others` into a request to stop. A second Ctrl-C stops at once."""
    request = StopRequest()

    def handle(number: int, _: object) -> None:
        if number == request.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = number

    allowed = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT, *others) if allowed else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

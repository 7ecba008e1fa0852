"""Decoding in a thread of its own, so that the model never waits for a frame that it could have."""

import collections
import concurrent.futures
import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

FRAMES_AHEAD = 32
_END = object()


@contextlib.contextmanager
def read_ahead(items: Iterable[Item], count: int = FRAMES_AHEAD) -> Iterator[Iterator[Item]]:
    """Yields the same items, made up to `count` ahead of their use. An error comes in its turn."""
    source, context = iter(items), contextvars.copy_context()
    thread = concurrent.futures.ThreadPoolExecutor(1)

    def ask() -> concurrent.futures.Future[Any]:
        return thread.submit(lambda: context.run(next, source, _END))

    def in_order() -> Iterator[Item]:
        asked = collections.deque(ask() for _ in range(count))
        while (item := asked.popleft().result()) is not _END:
            asked.append(ask())
            yield item

    try:
        yield in_order()
    finally:
        thread.shutdown(cancel_futures=True)

"""A disk that refuses writes, on any system and without the right to mount one."""

import contextlib
import resource


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel fails writes past `size` bytes, also those of libraries in C++ and Rust."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

import errno
import fcntl
import logging
import threading

import pytest

from surgical_jax.errors import UserError
from surgical_jax.storage.files import exclusive


def test_a_held_lock_refuses_and_a_released_one_is_free(tmp_path):
    lock = tmp_path / "new" / ".lock"
    with exclusive(lock, "first"), pytest.raises(UserError, match="in use"):
        exclusive(lock, "in use").__enter__()
    with exclusive(lock, "in use") as held:
        assert held


def test_a_waiter_goes_on_when_the_holder_is_done(tmp_path, monkeypatch):
    order, waiting = [], threading.Event()
    monkeypatch.setattr(
        logging.getLogger("surgical_jax.storage.files"), "info", lambda *_: waiting.set()
    )

    def second():
        with exclusive(tmp_path / "lock", "waiting", wait=True):
            order.append("second")

    thread = threading.Thread(target=second)
    with exclusive(tmp_path / "lock", "first"):
        thread.start()
        assert waiting.wait(60)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_used_with_a_warning(tmp_path, monkeypatch, caplog, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with exclusive(tmp_path / "lock", "in use") as held:
        assert not held
    assert "has no locks" in caplog.text

import itertools
import threading

import pytest

from surgical_jax.encoders.frames import read_ahead


def test_it_reads_ahead_no_further_than_asked_and_stops_with_the_block():
    made, far_enough = [], threading.Event()

    def items():
        for number in itertools.count():
            made.append(threading.current_thread())
            if number == 7:
                far_enough.set()
            yield number

    with read_ahead(items(), 5) as ready:
        assert list(itertools.islice(ready, 3)) == [0, 1, 2]
        assert far_enough.wait(60)
    assert len(made) == 8 and not made[0].is_alive()


def test_none_is_an_item_and_an_error_comes_in_its_turn():
    with read_ahead([None, 1]) as ready:
        assert list(ready) == [None, 1]
    with read_ahead(1 / number for number in (1, 0)) as ready:
        assert next(ready) == 1
        with pytest.raises(ZeroDivisionError):
            next(ready)

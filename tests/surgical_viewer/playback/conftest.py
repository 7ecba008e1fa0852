import pytest

from tests.support.playable_cases import PlayableCases


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return PlayableCases(tmp_path_factory.mktemp("playable"))

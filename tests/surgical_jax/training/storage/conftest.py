import pytest

from surgical_jax.training.storage import bucket_lease
from tests.support import buckets


@pytest.fixture
def emulator(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(bucket_lease, "RENEW_SECONDS", 600)
    monkeypatch.setattr(bucket_lease, "WATCH_SECONDS", 0)
    return buckets.install(tmp_path)


@pytest.fixture
def bucket(emulator):
    """The folder that holds the objects of gs://bucket."""
    return emulator.root / "bucket"

import hashlib
import os
import shutil

import pytest

from surgical_jax.media import identity
from surgical_jax.media.identity import VideoId, sampled_hash, whole_hash


@pytest.fixture
def video(tmp_path):
    (tmp_path / "a.avi").write_bytes(bytes(10_000_000))
    return tmp_path / "a.avi"


def edit_between_samples(path):
    """As a lossless editor that puts the date back."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock has ticks.
        with path.open("r+b") as file:
            file.seek(100_000)
            file.write(b"x")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_copy_is_the_same_and_any_edit_is_not(video):
    known = VideoId.of(video)
    assert known.matches(shutil.copy(video, video.with_name("b.avi")), same_place=False)
    edit_between_samples(video)
    assert sampled_hash(video) == known.sample and not known.matches(video)
    assert VideoId(known.sample).matches(video)  # All that earlier releases stored.


def test_an_untouched_video_is_not_read_and_a_large_one_is_hashed_once(video, monkeypatch):
    monkeypatch.setattr(identity, "_KEEP_HASH_FROM_BYTES", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(video.parent))
    known = VideoId.of(video)
    assert known.whole == hashlib.sha256(video.read_bytes()).hexdigest()
    identity._all_bytes.cache_clear()
    monkeypatch.setattr(hashlib, "file_digest", None)
    assert whole_hash(video) == known.whole
    monkeypatch.setattr(identity, "_hash", None)
    assert known.matches(video)

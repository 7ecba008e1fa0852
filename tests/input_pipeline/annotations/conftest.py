import shutil

import pytest

from tests.support.annotation_exports import FPS, SECONDS
from tests.support.numbered_videos import write_video


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", FPS * SECONDS, FPS)


@pytest.fixture
def folder(video, tmp_path):
    """It has the videos "case 1.mp4" and "case 2.mp4", in a subfolder."""
    (tmp_path / "videos").mkdir()
    for name in ("case 1.mp4", "case 2.mp4"):
        shutil.copy(video, tmp_path / "videos" / name)
    return tmp_path

import pytest

from tests.support.colour_model import write_colour_video


@pytest.fixture(scope="session")
def colour_videos(tmp_path_factory):
    """A folder with a.mp4, b.mp4 and c.mp4."""
    folder = tmp_path_factory.mktemp("recordings")
    write_colour_video(folder / "a.mp4", ("red", 20), ("green", 20))
    write_colour_video(folder / "b.mp4", ("blue", 12), (None, 3), ("red", 15))
    write_colour_video(folder / "c.mp4", ("green", 10), ("blue", 10))
    return folder

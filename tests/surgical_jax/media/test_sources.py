import pytest

from surgical_jax.errors import UserError
from surgical_jax.media.frame_folders import numbered_frames
from surgical_jax.media.sources import find_videos
from surgical_jax.tables.reader import read_table
from tests.support.question_samples import text_file


def test_linked_folders_are_searched_once(tmp_path):
    for name in ("library/a.mp4", "elsewhere/b.mp4"):
        text_file(tmp_path / name, "")
    (tmp_path / "library/site").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "library")
    assert [path.name for path in find_videos(tmp_path / "library")] == ["a.mp4", "b.mp4"]


def test_frames_renamed_in_bulk_are_not_taken_for_copies_of_one(tmp_path):
    for number in range(1, 5):
        text_file(tmp_path / f"case12 ({number}).png", "")
    with pytest.raises(UserError, match="all have the number 12"):
        numbered_frames(tmp_path)


def test_a_path_in_mixed_unicode_forms(tmp_path):
    video = text_file(tmp_path / "Vid\u00e9os" / "cafe\u0301.mp4", "")
    (row,) = read_table(text_file(tmp_path / "t.csv", f"video\n{video}\n"), ["video"])
    assert row.path("video") == video

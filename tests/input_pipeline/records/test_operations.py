"""However a manifest names its operations, one patient must not land in two splits unnoticed."""

import pytest

from input_pipeline.annotations.tables import OPTIONAL_COLUMNS
from input_pipeline.clips.manifest import read_clips
from input_pipeline.questions.manifest import read_manifest
from surgical_jax.errors import UserError
from surgical_jax.tables.reader import read_table
from tests.support.question_samples import text_file


def clip_operations(path):
    by_video = read_clips(read_table(path, ["video"], OPTIONAL_COLUMNS), 0.5)
    return [clip.operation for clips in by_video.values() for clip in clips]


def test_blank_cells_and_other_cases_follow_a_clips_video(tmp_path):
    rows = "a.mp4,x,\na.mp4,y,Case 1\nb.mp4,z,case 1\nc.mp4,z,\n"
    path = text_file(tmp_path / "clips.csv", f"video,caption,operation\n{rows}")
    assert clip_operations(path) == ["Case 1", "Case 1", "Case 1", "c"]


@pytest.mark.parametrize("frames", [("a/1.png,,", "a/2.png,,"), (",a.mp4,1", ",a.mp4,2")])
def test_blank_cells_and_other_cases_follow_a_questions_frames(frames, tmp_path):
    rows = zip((*frames, "b/1.png,,", "c/1.png,,"), ("", "Case 1", "case 1", ""), strict=True)
    lines = "".join(f"{frame},Q?,A.,{operation}\n" for frame, operation in rows)
    path = text_file(tmp_path / "q.csv", f"image,video,time,question,answer,operation\n{lines}")
    assert [frame.operation for frame in read_manifest(path).frames] == [*["Case 1"] * 3, "c"]


@pytest.mark.parametrize("read", [clip_operations, read_manifest])
@pytest.mark.parametrize("file", ["part1.mp4", "frames/1.png"])
def test_one_name_in_several_folders_is_refused(read, file, tmp_path):
    rows = "".join(f"case{case}/{file},0,x,Q?,A.\n" for case in (1, 2))
    with pytest.raises(UserError, match="would both be the operation"):
        read(text_file(tmp_path / "rows.csv", f"video,time,caption,question,answer\n{rows}"))

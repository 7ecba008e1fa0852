import numpy as np
import pytest

from surgical_jax.errors import UserError
from tests.support.colour_model import ColourModel, write_colour_video
from vidlpro_jax.archive.vectors import embed_archive, embed_case


@pytest.fixture
def parts(tmp_path):
    first = write_colour_video(tmp_path / "videos/op/1.mp4", ("red", 4), (None, 2))
    return [first, write_colour_video(tmp_path / "videos/op/2.mp4", ("blue", 4), ("green", 2))]


def colours(vectors):
    return "".join("-" if np.isnan(row).all() else "rgb"[row.argmax()] for row in vectors)


def test_each_second_has_its_vector_and_its_place_in_its_file(parts, tmp_path):
    out = tmp_path / "out"
    embed_archive(tmp_path / "videos", ColourModel(), out, cases="folders", cache=False)
    with np.load(out / "op.npz", allow_pickle=False) as file:
        stored = dict(file)
    assert stored["times"].tolist() == list(range(12))
    assert colours(stored["vectors"]) == "rrrr--bbbbgg" and stored["vectors"].dtype == np.float32
    assert (
        stored["files"][stored["file_index"]].tolist()
        == np.repeat(list(map(str, parts)), 6).tolist()
    )
    assert stored["file_times"].tolist() == [*range(6), *range(6)]
    assert (stored.pop("weights"), stored.pop("format_version")) == ("colours", 1)
    np.testing.assert_equal(embed_case(parts, ColourModel(), cache=False), stored)
    with pytest.raises(UserError, match="with step 1.0"):
        embed_archive(tmp_path / "videos", ColourModel(), out, cases="folders", step=2)


@pytest.mark.parametrize(
    ("fps", "step", "expected"),
    [(0.25, 1, "rrrr--bbbbgg"), (2.5, 1, "rrrr--bbbbgg"), (1, 2, "rr-bbg"), (1, 5, "rbg")],
)
def test_the_step_is_exact_whatever_the_models_frame_rate(parts, fps, step, expected):
    found = embed_case(parts, ColourModel(fps=fps), step=step, cache=False)
    assert found["times"].tolist() == list(range(0, 12, step))
    assert colours(found["vectors"]) == expected


@pytest.mark.parametrize("step", [0, -1, 1e-9, 601, float("nan")])
def test_a_step_out_of_range_is_refused(parts, step):
    with pytest.raises(UserError, match="The step is"):
        embed_case(parts, ColourModel(), step=step)

"""Results at a lower precision are near float32's, and are never taken for them."""

import json

import numpy as np
import pytest

import vidlpro_jax
from tests.support.archives import write_archive
from tests.support.fitted_models import write_models
from vidlpro_jax.commands import main
from vidlpro_jax.screening.finding import Screener

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dtypes")
    write_models(folder)
    write_archive(folder / "videos", 2)
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def command(*words, fails=False):
        code, printed = main([*map(str, words), "--json"]), capsys.readouterr()
        assert code == 2 * fails, printed.err
        return printed.err if fails else json.loads(printed.out)

    return command


@pytest.mark.parametrize(("name", "prompts"), [("fitted", []), ("vidlpro", [["red", "green"]])])
def test_each_precision_has_its_own_cache_and_is_named_in_the_timeline(
    folder, tmp_path, name, prompts
):
    def timeline(dtype, cache=tmp_path):
        model = vidlpro_jax.load(folder / name, dtype=dtype)
        return model.phases(folder / "videos" / "case1.mp4", *prompts, cache=cache)

    def values(timeline):
        return np.column_stack([timeline.probabilities, *timeline.instruments.values()])

    found = {dtype: timeline(dtype) for dtype in ("int8", "bfloat16", "float32")}
    assert [each.settings.get("dtype") for each in found.values()] == ["int8", "bfloat16", None]
    exact = values(timeline("auto", cache=False))
    np.testing.assert_array_equal(values(found.pop("float32")), exact)
    for each in found.values():
        assert 0 < np.abs(values(each) - exact).max() < 0.05


@pytest.mark.parametrize("command", ["phases", "embed"])
def test_an_archive_is_not_continued_at_another_precision(run, tmp_path, command):
    words = command, "videos", "--model=fitted", "--out", tmp_path / "out"
    run(*words, "--dtype=int8")
    run(*words, "--dtype=int8")
    assert "dtype" in run(*words, fails=True)


def test_an_index_made_at_one_precision_is_searched_at_any(run, tmp_path):
    scores = []
    for indexed, searched in (("auto", "auto"), ("int8", "auto"), ("auto", "bfloat16")):
        run("index", "videos", "--model=vidlpro", "--out", tmp_path / indexed, "--dtype", indexed)
        scores.append(run("search", tmp_path / indexed, "red", "--dtype", searched)[0]["score"])
    assert len(set(scores)) == 3 and np.ptp(scores) < 0.01


def test_screenings_at_other_precisions_are_told_apart(folder):
    model = folder / "vidlpro"
    named = [Screener(model, dtype=dtype) for dtype in ("auto", "int8")]
    loaded = [Screener(vidlpro_jax.load(model, dtype=dtype)) for dtype in ("auto", "int8")]
    assert len({each.settings["model"] for each in (*named, *loaded)}) == 4

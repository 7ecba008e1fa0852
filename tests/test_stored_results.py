"""What users made with an earlier release opens whole, resumes and predicts the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vidlpro_jax
from surgical_jax.storage.files import read_json
from tests.fixtures import make_results as make
from tests.support.archives import contents, durations
from tests.support.labelled_operations import frames_of
from tests.support.numbered_videos import write_video
from tests.support.viewer import eventually, running_viewer
from vidlpro_jax.archive.results import read_archive
from vidlpro_jax.archive.timelines import follow_corrections
from vidlpro_jax.inference.search import read_index, search

FIXTURES = Path(make.__file__).parent
SETS = sorted(path.parent for path in FIXTURES.glob("*/moments.json"))
ARCHIVES = ["fitted-archive", "prompted-archive"]


@pytest.fixture(params=SETS, ids=lambda path: path.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    make.set_up()
    return request.param


def assert_close(found, expected):
    """A later release may add keys. Another processor rounds differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == (
            pytest.approx(expected, abs=2e-3) if isinstance(expected, float) else expected
        )


def run(line, capsys):
    capsys.readouterr()
    assert make.command(line, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_there_is_a_set_for_the_second_release():
    assert "749170f" in [path.name for path in SETS]


@pytest.mark.parametrize("name", ARCHIVES)
def test_timelines_open_whole_and_are_found_by_their_videos(name):
    archive = read_archive(name)
    assert list(archive.cases) == ["a", "b"]
    for case in archive.cases:
        archive.timeline(case).write(f"again/{case}")
        assert_close(
            read_json(f"again/{case}/timeline.json"), read_json(f"{name}/{case}/timeline.json")
        )
        for path in Path(name, case).glob("*.[cv]??"):
            assert Path("again", case, path.name).read_bytes() == path.read_bytes()
        arrays = f"{case}/probabilities.npz"
        with np.load(f"{name}/{arrays}") as old, np.load(f"again/{arrays}") as new:
            np.testing.assert_equal({key: new[key] for key in old}, dict(old))
    assert archive.find(shutil.copy("videos/b.mp4", "moved.mp4")) == "b"


@pytest.mark.integration
@pytest.mark.parametrize("name", [*ARCHIVES, "vectors", "features"])
def test_an_archive_resumes_and_is_what_this_release_computes(name, stored, capsys):
    assert run(make.COMMANDS[name], capsys)["kept"] == ["a", "b"]
    kept = contents(Path(name))
    assert all(
        kept[file] == data
        for file, data in contents(stored / name).items()
        if file[0] in "ab" and file != "archive.json"
    )
    if name in ARCHIVES:
        assert durations(Path(name)) == durations(stored / name)
        assert Path(name, "a/summary.html").is_file()
    shutil.rmtree(name)
    assert run(make.COMMANDS[name], capsys)["added"] == ["a", "b"]
    for path in (stored / name).rglob("*.npz"):
        with np.load(path) as old, np.load(path.relative_to(stored)) as new:
            for key, array in old.items():
                if array.dtype.kind == "f":
                    np.testing.assert_allclose(new[key], array, atol=5e-3)
                else:
                    np.testing.assert_array_equal(new[key], array)
    for path in (stored / name).glob("[ab]/timeline.json"):
        assert_close(read_json(path.relative_to(stored)), read_json(path))


@pytest.mark.integration
def test_a_screening_resumes_and_is_what_this_release_finds():
    assert make.screen("screening").kept == ["a", "b"]
    make.screen("again")
    for name in ("a/screening.json", "b/screening.json"):
        assert_close(read_json(f"again/{name}"), read_json(f"screening/{name}"))


@pytest.mark.integration
def test_an_index_is_searched_and_follows_its_videos_without_reading_them(capsys):
    def moments():
        found = search(read_index("index"), vidlpro_jax.load("vidlpro-run"), make.TEXT)
        return [(x.operation, x.time, x.start, x.end, x.score) for x in found]

    names = ("operation", "time", "start", "end", "score")
    expected = [[moment[name] for name in names] for moment in read_json("moments.json")]
    assert_close(moments(), expected)
    result = run(make.COMMANDS["index"], capsys)
    assert (result["added"], len(result["kept"])) == ([], 2)
    assert_close(moments(), expected)


@pytest.mark.integration
def test_the_viewer_shows_the_corrections_beside_the_timelines(tmp_path):
    options = {"labels": Path("labels"), "timelines": read_archive("fitted-archive")}
    with running_viewer(tmp_path, [make.VIDEOS], **options) as viewer:
        for name, reviewed in {"a.mp4": True, "b.mp4": False}.items():
            assert eventually(lambda name=name: viewer.case(name)["prediction"])["calibrated"]
            row = viewer.row(name)
            assert (row["ribbon"], row["reviewed"]) == (
                [[0, 12.5, "red"], [20, 30, "green"]],
                reviewed,
            )


@pytest.mark.integration
def test_corrections_count_in_an_archive_that_has_not_been_run_again(stored):
    shutil.move("labels", "fitted-archive/labels")
    follow_corrections(out := Path("fitted-archive"))
    archive = read_archive(out)
    assert [archive.timeline(name).source for name in "ab"] == ["reviewed", "corrected"]
    assert durations(out)["a"] == {
        "red": 12.5,
        "green": 10,
        "blue": 0,
        "dark": 0,
        "unlabelled": 17.5,
    }
    assert (out / "durations.csv.1.bak").read_bytes() == (
        stored / out / "durations.csv"
    ).read_bytes()


@pytest.mark.integration
def test_a_stopped_ask_goes_on(capsys):
    assert make.ask() == 0 and "Resuming: 3 of 4" in capsys.readouterr().err
    resumed = Path("answers.jsonl").rename("resumed.jsonl")
    assert make.ask() == 0
    rows = [
        list(map(json.loads, Path(x).read_text().splitlines())) for x in (resumed, "answers.jsonl")
    ]
    assert len(rows[0]) == 4
    for row in rows[1][:3]:  # That release did not give these.
        row.update(confidence=None, read_as=None)
    assert_close(*rows)


@pytest.mark.integration
def test_an_earlier_phase_model_reads_an_excerpt(tmp_path):
    clip = write_video(tmp_path / "clip.mp4", frames_of([("green", 8)]), fps=1)
    [segment] = vidlpro_jax.load("phase-model").phases(clip, cache=False).segments
    assert segment.label == "green"

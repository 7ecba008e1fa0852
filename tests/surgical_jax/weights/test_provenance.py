import dataclasses
import json

import pytest

from surgical_jax.weights import hub
from surgical_jax.weights.named_models import PAPER_BEIT
from surgical_jax.weights.provenance import (
    Provenance,
    backbone_provenance,
    combined,
    find_leaks,
    read_provenance,
)


def test_operations_are_found_under_another_dataset_s_spelling():
    learnt = Provenance().trained_on(["VID68", "Case A"], "CholecT50")
    leaks = find_leaks(learnt, ["video68", "video6", "case a"], "cholec80")
    assert leaks.operations == ("case a", "video68")
    (warning,) = leaks.warnings
    assert warning.startswith("These scores flatter: the model has trained on case a, video68. ")
    assert find_leaks(learnt, ["video6"]).warnings == ()


@pytest.mark.parametrize(
    ("trained", "tested", "leaks"),
    [
        (["cholec80"], "PitVQA", False),
        (["cholec80"], "", True),
        ([""], "PitVQA", True),
        (["", "cholec80"], "PitVQA", True),
        (["cholec80", ""], "PitVQA", True),
        (["PitVQA", "cholec80"], "PitVQA", True),
    ],
)
def test_a_shared_name_is_cleared_only_between_two_known_datasets(trained, tested, leaks):
    learnt = Provenance()
    for dataset in trained:
        learnt = learnt.trained_on(["video02"], dataset)
    stored = read_provenance(json.loads(json.dumps(dataclasses.asdict(learnt))))
    assert stored == learnt
    assert bool(find_leaks(combined([stored]), ["video_02"], tested).operations) == leaks


@pytest.mark.parametrize(
    ("dataset", "operation", "words"),
    [
        ("cholec80", "video41", "These scores flatter"),
        ("CholecT50", "VID68", "These scores flatter"),
        ("", "video01", "If these are among them"),
        ("", "case_12", None),
        ("autolaparo", "video01", None),
    ],
)
def test_a_dataset_that_a_backbone_has_seen_is_named(dataset, operation, words):
    leaks = find_leaks(Provenance(datasets=("Cholec80",)), [operation], dataset)
    assert leaks.datasets == (("Cholec80",) if words else ())
    assert [words in warning for warning in leaks.warnings] == [True] * bool(words)


def test_the_papers_tower_is_known_without_the_hub(monkeypatch):
    monkeypatch.delattr(hub, "fetch_file")
    assert backbone_provenance(PAPER_BEIT) == Provenance(backbones=(PAPER_BEIT,))


def test_a_tower_that_the_first_release_exported_is_traced_through_its_parent(tmp_path):
    (tmp_path / "vision").mkdir()
    (tmp_path / "vision" / "config.json").write_text('{"model_type": "vit"}')
    assert backbone_provenance(tmp_path / "vision") == Provenance(backbones=("vision",))
    training = {"preset": "demo", "backbones": ["a/b"], "operations": ["x"], "synthetic": False}
    export = {"export": "transformers", "training": training}
    (tmp_path / "config.json").write_text(json.dumps(export))
    expected = Provenance(backbones=("vision", "a/b"), operations=("x",))
    assert backbone_provenance(tmp_path / "vision") == expected

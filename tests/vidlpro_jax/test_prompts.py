import numpy as np
import pytest

from input_pipeline.datasets.phase_benchmarks import phase_datasets
from surgical_jax.errors import UserError
from tests.support.colour_model import ColourModel
from vidlpro_jax.prompts import class_vectors, load_prompts, prompts_for


def test_every_benchmark_has_prompts_for_its_phases():
    for dataset in phase_datasets().values():
        assert list(load_prompts(dataset.prompts)) == list(dataset.phases)


def test_prompts_take_the_datas_spelling_and_keep_absent_classes():
    prompts = prompts_for(["clipping-and-cutting", "gallbladder extraction"], "Cholec80")
    assert len(prompts) == 7
    assert prompts["gallbladder extraction"] == load_prompts("cholec80")["GallbladderRetraction"]
    assert "clipping-and-cutting" in prompts


def test_a_label_is_its_own_prompt():
    assert prompts_for(["ClippingCutting", "", "A+", "A-"]) == {
        "ClippingCutting": ["Clipping Cutting"],
        "A+": ["A+"],
        "A-": ["A-"],
    }


def test_several_prompts_of_a_class_are_averaged(tmp_path):
    (tmp_path / "prompts.csv").write_text("Label;Prompt\nmix;red\npure;blue\nMix;green\n")
    vectors = class_vectors(ColourModel().embed_texts, load_prompts(tmp_path / "prompts.csv"))
    np.testing.assert_allclose(vectors, [[0.5**0.5, 0.5**0.5, 0], [0, 0, 1]], atol=0.02)


@pytest.mark.parametrize(
    ("labels", "source", "message"),
    [
        (["a"], "cholec8", "neither a file nor built-in prompts"),
        (["Suturing"], "cholec80", "has the label 'Suturing'"),
        (["preparation", "PREPARATION"], "cholec80", "spells one label both"),
        (["a"], {"a": " "}, "is empty"),
        (["a"], {str(n): "text" for n in range(201)}, "limit"),
    ],
)
def test_mistakes(labels, source, message):
    with pytest.raises(UserError, match=message):
        prompts_for(labels, source)

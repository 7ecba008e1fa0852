import pytest

from surgical_jax.errors import UserError
from surgical_viewer.command import main
from surgical_viewer.session import prompts_as_text, prompts_from_text
from vidlpro_jax.prompts import load_prompts


def test_descriptions_survive_the_text_box():
    prompts = load_prompts("cholec80") | {"Closure": ["first: the ports", "then the skin"]}
    assert prompts_from_text(prompts_as_text(prompts)) == prompts
    assert prompts_from_text("\n Closure \r\n:\nClosure:skin") == {"Closure": ["Closure", "skin"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [(" \n", "at least one"), ("a\n: b", "Line 2"), ("a" * 60_000, "over 50,000")],
    ids=["empty", "unnamed", "long"],
)
def test_bad_descriptions(text, message):
    with pytest.raises(UserError, match=message):
        prompts_from_text(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--vidlpro or --pitvqa"),
        (["--pitvqa=m", "--port=70000"], "--port"),
        (["--pitvqa=m", "--max_upload_mb=0"], "--max_upload_mb"),
    ],
)
def test_mistakes_exit_2(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err

import pytest

from surgical_jax.errors import UserError
from surgical_viewer.command import main
from surgical_viewer.session import named_cases, prompts_as_text, prompts_from_text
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


def test_cases_of_one_name_are_told_apart_and_none_is_listed_twice(tmp_path):
    for name in ("x/a.mp4", "x/b.mp4", "x/in/b.mp4", "y/a.mp4", "y/c.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    names = named_cases([tmp_path / "x", tmp_path / "y", tmp_path / "y" / "c.mp4"])
    assert list(names) == [f"{tmp_path}/x/a.mp4", "b", "in_b", f"{tmp_path}/y/a.mp4", "c.mp4"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--vidlpro or --pitvqa"),
        (["--pitvqa=m", "--port=70000"], "--port"),
        (["--pitvqa=m", "--max_upload_mb=0"], "--max_upload_mb"),
        (["--pitvqa=m", "--fps=0"], "--fps"),
    ],
)
def test_mistakes_exit_2(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err

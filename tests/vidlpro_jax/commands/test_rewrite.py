import pytest

from input_pipeline.curation.settings import INSTRUCTION
from tests.support.chat_server import caption_of, chat_server, completion
from vidlpro_jax.commands import main
from vidlpro_jax.prompts import load_prompts


@pytest.fixture
def rewrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "")
    (tmp_path / "a.csv").write_text("Label;Prompt\nclip;now I clip\nclip;and cut\nbag;I bag it")
    return lambda server: main(["rewrite", "a.csv", "--out=b.csv", f"--base_url={server.url}"])


def test_each_prompt_gets_the_captions_instruction(rewrite):
    with chat_server() as server:
        assert [rewrite(server), rewrite(server)] == [0, 2]
    assert load_prompts("b.csv") == {
        label: list(map(caption_of, texts)) for label, texts in load_prompts("a.csv").items()
    }
    assert [request["messages"][0]["content"] for request in server.requests] == [INSTRUCTION] * 3


def test_a_refusal_writes_nothing_and_only_it_is_asked_again(rewrite, tmp_path, capsys):
    with chat_server(lambda _, text: completion("I cannot.") if "bag" in text else None) as server:
        assert rewrite(server) == 2
    assert "'bag' got no caption, refused" in capsys.readouterr().err
    assert not (tmp_path / "b.csv").exists()
    with chat_server() as server:
        assert rewrite(server) == 0
    assert server.narrations == ["I bag it"]

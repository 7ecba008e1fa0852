import json

import pytest

from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.synthetic import write_questions
from pitvqa_jax.commands import main
from tests.support import runs


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """Records with all three splits. Their manifest and pictures lie beside them."""
    folder = tmp_path_factory.mktemp("questions")
    manifest = write_questions(
        folder, operations=6, validation=1, test=1, frames_per_operation=24, held_out_frames=7
    )
    prepare_questions(manifest, folder / "records", synthetic=True, short_side=32)
    return folder / "records"


@pytest.fixture(scope="session")
def workdir(questions, tmp_path_factory):
    """A run just long enough for its answers to depend on the picture."""
    folder = tmp_path_factory.mktemp("run")
    settings = {
        "train.steps": 420,
        "train.eval_every": 140,
        "train.checkpoint_every": 420,
        "train.log_every": 70,
        "data.row_tokens": 40,
        "model.random.width": 32,
        "model.random.layers": 1,
        "model.decoder_input": "grounded",
        "model.decoder_dropout": 0.0,
        "adapters.dropout": 0.0,
        "adapters.lora_ranks": "4",
        "adapters.mora_ranks": "6",
        "optimizer.learning_rate": 8e-3,
        "referral.coverage": 0.8,  # It is too weak for the default, and would refer everything.
    }
    assert main(["train", *runs.flags("pitvqa", questions, folder, **settings)]) == 0
    return folder


@pytest.fixture
def pitvqa(capsys):
    """Runs a command. Returns its JSON and its messages, or only the messages if it `fails`."""

    def run(*words, fails=False):
        capsys.readouterr()
        code = main([*map(str, words), "--json"])
        out, messages = capsys.readouterr()
        assert code == (2 if fails else 0), messages
        return messages if fails else (json.loads(out), messages)

    return run

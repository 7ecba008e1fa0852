import pytest

from input_pipeline.prepare.questions import prepare_questions
from input_pipeline.questions.generation import generate_questions
from input_pipeline.questions.manifest import read_manifest
from input_pipeline.questions.pairs import Wordings, held_out_wordings
from input_pipeline.questions.procedure import load_procedure
from input_pipeline.questions.records import QuestionRecords
from surgical_jax.errors import UserError
from tests.support.question_samples import json_lines, picture, text_file

PROCEDURE = """
steps = [{ phase = "early", name = "open", activity = "cutting" }]
[[templates]]
type = "position"
question = ["Where is the {instrument}?", "Find the {instrument}."]
wordings = ["The {instrument} is where?"]
held_out_wordings = ["Locate the {instrument}.", "Show me the {instrument}."]
answer = "At the {position}."
key = "{position}"
"""


def manifest(folder, **first):
    rows = [
        {"image": str(picture(folder / split / f"{n}.png")), "split": split}
        | {"question": "What is there?", "answer": ["A hook.", "A clip."]}
        for split in ("train", "validation")
        for n in range(4)
    ]
    return json_lines(folder / "q.jsonl", [rows[0] | first, *rows[1:]])


def test_training_frames_take_the_wordings_in_turn_and_never_a_held_out_one(tmp_path):
    path = manifest(tmp_path, wordings="What else? | And here?", held_out_wordings=["Name it."])
    info = prepare_questions(path, tmp_path / "records")
    train, validation = (
        [
            {pair.question for pair in pairs}
            for pairs in QuestionRecords(tmp_path / "records", split).pairs_by_frame()
        ]
        for split in ("train", "validation")
    )
    assert train == [{"What is there?"}, {"What else?"}, {"And here?"}, {"What is there?"}]
    assert validation == [{"What is there?"}] * 4 and info.extra["pairs"]["train"] == 8
    assert held_out_wordings(info) == {"what is there?": ["Name it."]}


def test_a_wording_cannot_be_both_trained_on_and_held_out(tmp_path):
    path = manifest(
        tmp_path, question=["What is there?", "Name it."], held_out_wordings="name  it."
    )
    with pytest.raises(UserError, match=r"'Name it.' is held out, and train/1.png would train"):
        prepare_questions(path, tmp_path / "records")


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv"])
def test_a_procedures_wordings_reach_the_manifest(name, tmp_path):
    text_file(tmp_path / "steps_a.csv", "int_time,str_step\n0,open\n")
    header = "int_time,str_instrument1,pos_instrument1\n"
    text_file(tmp_path / "instruments_a.csv", header + "0,hook,top\n1,hook,top\n2,drill,top\n")
    generate_questions(
        tmp_path, tmp_path / name, procedure=text_file(tmp_path / "p.toml", PROCEDURE)
    )
    assert read_manifest(tmp_path / name).wordings == {
        f"where is the {tool}?": Wordings(
            (f"Find the {tool}.", f"The {tool} is where?"),
            (f"Locate the {tool}.", f"Show me the {tool}."),
        )
        for tool in ("hook", "drill")
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Find the {instrument}", "Find it", "must use the same facts"),
        ("Locate the {instrument}", "Locate the {instrument", "do not pair up"),
        ("held_out_wordings", "held_out", "Did you mean held_out_wordings"),
        ('["The {instrument} is where?"]', '"Where?"', "wordings must be a list"),
    ],
)
def test_a_mistake_in_the_wordings_is_named(old, new, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_procedure(text_file(tmp_path / "p.toml", PROCEDURE.replace(old, new)))


@pytest.mark.parametrize("cell", ["0.2 0 0.8 1", "0,2 0 0,8 1", "0.2,0,0.8,1", [0.2, 0, 0.8, 1]])
def test_a_manifest_says_how_its_pictures_were_cropped(cell, tmp_path):
    assert read_manifest(manifest(tmp_path, cropped_to=cell)).crop == (0.2, 0, 0.8, 1)
    with pytest.raises(UserError, match="line 1: cropped_to must be"):
        read_manifest(manifest(tmp_path, cropped_to="295 50 935 690"))

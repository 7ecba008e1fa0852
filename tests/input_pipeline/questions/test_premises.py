import itertools

import pytest

from input_pipeline.questions.pairs import AskedFrame, Pair
from input_pipeline.questions.premises import unchecked_questions, with_absent_things
from input_pipeline.questions.procedure import absent_pairs, load_procedure

TOOLS = ("hook", "scissors", "bipolar forceps")
VIEWS = [*itertools.combinations(TOOLS, 1), *itertools.combinations(TOOLS, 2)] * 8


def frames(*askers, views=VIEWS):
    def frame(n, tools):
        pairs = [Pair("Which phase is this?", f"Phase {n % 3}.")]
        pairs += [Pair(*pair) for ask in askers for pair in ask(tools, n)]
        return AskedFrame("", None, f"{n}.png", "a", "train" if n < 36 else "validation", (*pairs,))

    return list(itertools.starmap(frame, enumerate(views)))


def where(tools, n):
    return [(f"Where is the {tool}?", f"The {tool} is at {n % 2}.") for tool in tools]


def inventory(tools, n):
    return [("Which tools are in view?", f"The {' and the '.join(tools)}.")]


def nearest(tools, n):
    return [("Which tool is nearest?", f"The {tools[0]}.")]


def in_french(tools, n):
    return [(f"Où est {tool} ?", ["En haut.", "En bas."][n % 5 % 2]) for tool in tools]


def added(given):
    extended = with_absent_things(given)
    assert all(a.pairs == b.pairs[: len(a.pairs)] for a, b in zip(given, extended, strict=True))
    return [
        (f, tools, p) for f, tools in zip(extended, VIEWS, strict=True) for p in f.pairs if p.type
    ]


def test_a_list_of_what_is_in_view_gives_every_frame_a_true_negative():
    given = frames(where, inventory)
    found = added(given)
    assert len(found) == len(VIEWS) and {pair[1:3] for *_, pair in found} == {
        ("It is not in view.", "absent")
    }
    assert not any(tool in pair.question for _, tools, pair in found for tool in tools)
    assert len(unchecked_questions(frame.pairs for frame in given)) == 3
    assert not unchecked_questions(frame.pairs for frame in with_absent_things(given))


@pytest.mark.parametrize("askers", [[where], [where, nearest], [in_french]])
def test_without_one_training_frames_get_only_a_doubt(askers):
    found = added(frames(*askers))
    assert {(f.split, pair.answer) for f, _, pair in found} == {("train", "It may not be in view.")}
    assert not any(tool in pair.question for _, tools, pair in found for tool in tools)


def test_a_manifest_with_its_own_negatives_or_no_premise_is_left_alone():
    def own(tools, n):
        return [(f"Where is the {x}?", "Left." if x in tools else "Not visible.") for x in TOOLS]

    def in_turn(tools, n):
        return [(["Which step is this?", "Name the step.", "Which step is next?"][n % 3], "One.")]

    assert not added(frames(own)) and not added(frames(in_turn, inventory))


def test_a_thing_that_is_in_every_frame_stays_unchecked():
    given = with_absent_things(frames(where, views=[["hook"]] * 9))
    assert unchecked_questions(frame.pairs for frame in given) == ["Where is the hook?"]


def test_a_procedure_asks_about_the_instruments_and_places_that_a_frame_lacks():
    rules, shown = load_procedure("pituitary"), [("suction", "centre")]
    pairs = absent_pairs(rules, rules.steps[0], shown, [*shown, ("drill", "top left")])
    assert {pair[:2] for pair in pairs} == {
        ("Which instrument is at the top left of the frame?", "No instrument is there."),
        ("Where in the frame is the drill?", "It is not in view."),
        ("What is the surgeon doing with the drill?", "It is not in view."),
    }

"""A procedure file: an operation's phases and steps, and the sentences that ask about them."""

import dataclasses
import difflib
import re
import string
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from input_pipeline.questions.pairs import WORDING_COLUMNS, WORDING_SEPARATOR, Pair, Wordings
from input_pipeline.questions.premises import absent_pair
from surgical_jax.errors import UserError, unknown
from surgical_jax.storage.files import PathLike, check_format_version
from surgical_jax.tables.text_files import read_lines

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("procedures")
FRAME_FACTS = ("phase", "next_phase", "step", "next_step", "activity", "count")
INSTRUMENT_FACTS = ("instrument", "position")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_NOTHING_THERE = "No instrument is there."


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    phase: str
    activity: str


@dataclasses.dataclass(frozen=True)
class Procedure:
    """Steps are in their usual order. Templates are pairs whose texts hold {facts}.

    `other_wordings` has those of the templates' questions that can be put in other ways.
    """

    steps: tuple[Step, ...]
    templates: tuple[Pair, ...]
    end: str
    positions: Mapping[str, str]
    outside: frozenset[str]
    no_instrument: frozenset[str]
    occluded: frozenset[str]
    validation: frozenset[str]
    test: frozenset[str]
    crop: tuple[float, float, float, float] | None
    other_wordings: Mapping[str, Wordings] = dataclasses.field(default_factory=dict)

    @property
    def phases(self) -> list[str]:
        return list(dict.fromkeys(step.phase for step in self.steps))


def spoken(name: str) -> str:
    """`Fat_graft  placement` as it reads in a sentence."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").lower().split())


def frame_pairs(
    procedure: Procedure, step: Step, instruments: Sequence[tuple[str, str]]
) -> list[Pair]:
    """Every pair for a frame in `step` that shows these (instrument, position) entries."""
    filled = _templates_with_facts(procedure, step, instruments)
    pairs = (Pair(*(text.format_map(facts) for text in template)) for template, facts in filled)
    return list(dict.fromkeys(pairs))


def absent_pairs(
    procedure: Procedure,
    step: Step,
    instruments: Sequence[tuple[str, str]],
    possible: Iterable[tuple[str, str]],
) -> list[Pair]:
    """The questions about those `possible` instruments and positions that this frame lacks."""
    pairs = []
    for template, facts in _templates_with_facts(procedure, step, list(possible)):
        asked = set(_facts_in([template.question]))
        if "count" in asked:  # It was filled in for another frame.
            continue
        question = template.question.format_map(facts)
        if "instrument" in asked and all(facts["instrument"] != name for name, _ in instruments):
            pairs.append(absent_pair(question))
        elif "position" in asked and all(facts["position"] != where for _, where in instruments):
            pairs.append(absent_pair(question, _NOTHING_THERE))
    return list(dict.fromkeys(pairs))


def frame_wordings(
    procedure: Procedure, step: Step, instruments: Sequence[tuple[str, str]]
) -> dict[str, Wordings]:
    """The other wordings of those of `frame_pairs`' questions that have some."""
    return {
        template.question.format_map(facts): Wordings(
            *(tuple(text.format_map(facts) for text in texts) for texts in others)
        )
        for template, facts in _templates_with_facts(procedure, step, instruments)
        if (others := procedure.other_wordings.get(template.question))
    }


def _templates_with_facts(
    procedure: Procedure, step: Step, instruments: Sequence[tuple[str, str]]
) -> Iterator[tuple[Pair, dict[str, str]]]:
    def following(names: list[str], current: str) -> str:
        return [*names, procedure.end][names.index(current) + 1]

    count = len(instruments)
    facts = {
        "phase": step.phase,
        "next_phase": following(procedure.phases, step.phase),
        "step": step.name,
        "next_step": following([known.name for known in procedure.steps], step.name),
        "activity": step.activity,
        "count": _NUMBERS[count] if count < len(_NUMBERS) else str(count),
    }
    each = [{**facts, "instrument": name, "position": where} for name, where in instruments]
    return (
        (template, values)
        for template in procedure.templates
        for values in (each if set(_facts_in(template)) & set(INSTRUMENT_FACTS) else [facts])
    )


def load_procedure(name_or_file: PathLike) -> Procedure:
    path = Path(name_or_file)
    if not path.is_file():
        built_in = {file.stem: file for file in sorted(BUILT_IN.glob("*.toml"))}
        if str(name_or_file) not in built_in:
            raise unknown("procedure (a built-in name or a .toml file)", name_or_file, built_in)
        path = built_in[str(name_or_file)]
    try:
        # Text pasted from a web page or a word processor has no-break spaces.
        stored = tomllib.loads("\n".join(read_lines(path)).replace("\xa0", " "))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error
    check_format_version({"format_version": FORMAT_VERSION, **stored}, FORMAT_VERSION, path)
    try:
        return _procedure(stored)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _procedure(stored: dict[str, Any]) -> Procedure:
    known = ["format_version", *(field.name for field in dataclasses.fields(Procedure))]
    known.remove("other_wordings")  # They are written in the templates.
    for key in stored.keys() - known:
        raise unknown("key", key, known)
    steps = [
        Step(spoken(name), phase, activity)
        for name, phase, activity in _entries(stored, "steps", ("name", "phase", "activity"))
    ]
    names = [step.name for step in steps]
    for name in (name for name in names if names.count(name) > 1):
        raise UserError(f"The step {name!r} is listed twice. Keep one entry.")
    other_wordings = _take_wordings(stored.get("templates"))
    templates = [Pair(*texts) for texts in _entries(stored, "templates", Pair._fields)]
    for template in templates:
        _check_template(template)
    positions, crop = stored.get("positions", {}), stored.get("crop")
    if not isinstance(positions, dict):
        raise UserError('positions must be a table, such as [positions] with 1 = "top left".')
    if crop is not None and not is_box(crop):
        raise UserError("crop must be [left, top, right, bottom], as fractions from 0 to 1.")
    return Procedure(
        steps=tuple(steps),
        templates=tuple(templates),
        end=str(stored.get("end", "the end of the operation")),
        positions={spoken(code): str(name) for code, name in positions.items()},
        outside=frozenset(map(spoken, _names(stored, "outside"))),
        no_instrument=frozenset(map(spoken, _names(stored, "no_instrument"))),
        occluded=frozenset(map(spoken, _names(stored, "occluded"))),
        validation=frozenset(_names(stored, "validation")),
        test=frozenset(_names(stored, "test")),
        crop=tuple(crop) if crop else None,
        other_wordings=other_wordings,
    )


def _take_wordings(entries: Any) -> dict[str, Wordings]:
    """Each template's other wordings. A list of questions is cut down to its first."""
    found: dict[str, Wordings] = {}
    for entry in entries if isinstance(entries, list) else ():
        if not isinstance(entry, dict):
            continue
        for key in entry.keys() - {*Pair._fields, *WORDING_COLUMNS}:
            if near := difflib.get_close_matches(key, WORDING_COLUMNS, n=1, cutoff=0.5):
                raise UserError(f"A template has the unknown key {key}. Did you mean {near[0]}?")
        trained, held_out = (_names(entry, key) for key in WORDING_COLUMNS)
        if isinstance(entry.get("question"), list) and entry["question"]:
            entry["question"], *trained = *_names(entry, "question"), *trained
        question = str(entry.get("question", "")).strip()
        for text in (*trained, *held_out):
            _check_text(text)
            if not text.strip() or WORDING_SEPARATOR in text:
                raise UserError(f"The wording {text!r} is empty or holds a |. Reword it.")
            if set(_facts_in([text])) != set(_facts_in([question])):
                raise UserError(f"The wording {text!r} must use the same facts as {question!r}.")
        if trained or held_out:
            others = Wordings(tuple(trained), tuple(held_out))
            found[question] = found.get(question, Wordings()).joined(others)
    return found


def is_box(box: Any) -> bool:
    if not isinstance(box, list) or len(box) != 4 or not all(type(n) in (int, float) for n in box):
        return False
    return 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1


def _names(stored: dict[str, Any], key: str) -> list[str]:
    names = stored.get(key, [])
    if not isinstance(names, list):
        raise UserError(f'{key} must be a list, such as {key} = ["first", "second"].')
    return [str(name) for name in names]


def _entries(stored: dict[str, Any], key: str, fields: Sequence[str]) -> list[list[str]]:
    entries = stored.get(key)
    if not isinstance(entries, list) or not entries:
        raise UserError(f"There are no {key}. Add [[{key}]] entries with {', '.join(fields)}.")
    for number, entry in enumerate(entries, 1):
        for field in fields:
            text = entry.get(field) if isinstance(entry, dict) else None
            if not isinstance(text, str) or not text.strip():
                raise UserError(f'Entry {number} of {key} needs {field} = "some text".')
    return [[entry[field].strip() for field in fields] for entry in entries]


def _facts_in(texts: Iterable[str]) -> list[str]:
    return [fact for text in texts for fact in re.findall(r"\{(\w+)\}", text)]


def _check_text(text: str) -> None:
    try:
        parts = list(string.Formatter().parse(text))
    except ValueError as error:
        raise UserError(f"The braces in {text!r} do not pair up.") from error
    for _, fact, style, conversion in parts:
        if fact is not None and fact not in FRAME_FACTS + INSTRUMENT_FACTS:
            raise unknown(f"fact in {text!r}:", fact, FRAME_FACTS + INSTRUMENT_FACTS)
        if style or conversion:
            raise UserError(f"In {text!r}, write the fact's name alone: {{{fact}}}.")


def _check_template(template: Pair) -> None:
    for text in template:
        _check_text(text)
    if template.key not in template.answer:
        raise UserError(f"The answer {template.answer!r} must state its key, {template.key}.")

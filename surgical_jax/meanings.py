"""What an English question about a surgical picture asks, apart from how it is worded.

Words that only frame a question ("can you tell me", "in this image") are dropped, and the ways to
ask one thing ("where", "locate", "the position of") become one topic. Every other word is kept, in
order. So a word that is not known here, such as "not" or "handle", always makes another question.
Sentence encoders do the opposite: they find "in view" and "not in view" nearly the same.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

# A run of letters and digits, in which 1.5 stays whole, or else any one character.
_PIECE = re.compile(r"(?:[^\W_]|(?<=\d)[.,:/-](?=\d))+|\S")


def words_of(question: str) -> list[str]:
    """In lower case, without punctuation or invisible characters. Symbols such as < are words."""
    pieces = _PIECE.findall(unicodedata.normalize("NFKC", question).casefold())
    return [piece for piece in pieces if unicodedata.category(piece[0])[0] not in "PC"]


@functools.lru_cache(maxsize=50_000)
def question_key(question: str) -> str:
    """Equal for questions that differ only in case, spacing or punctuation."""
    return "".join(words_of(question))


_PICTURE = (
    "(video frame|field of view|image|picture|photo|photograph|frame|view|scene|screen|shot"
    "|snapshot|field|display|monitor|camera view|footage)"
)
_CLIP = "(video clip|clip|video(?! frame)|segment|sequence)"
_OPERATION = "(operation|surgery|procedure|case|intervention|workflow|cholecystectomy)"
_SEEN = (
    "(see|seen|seeing|visible|visuali[sz]ed|shown?|shows|showing|appears?|appearing|present"
    "|depict(s|ed)?|display(s|ed)|pictured|captured|observed?|observable|spot(ted)?|found"
    "|detect(ed)?|identified|recogni[sz]ed?|make out|look(ing)? at|watching|viewing|in sight"
    "|contains?|illustrate[sd]?|represent(s|ed)?|corresponds? to|belongs? to|onscreen)"
)
_REQUEST = (
    "(what|whats|which|name|list|identify|describe|tell|give|say|specify|indicate|report"
    "|determine|classify|enumerate|explain|provide|let me know)"
)
_DONE = (
    "(performed|carried out|done|conducted|happening|occurring|going on|taking place"
    "|performing|carrying out|doing|working on|reached)"
)

# In order: each pattern of whole words, and what takes its place. Topics are in capitals.
_REWRITES = (
    # Phrases whose words would mislead the later rules.
    ("^what (is|s) an?", "definition"),
    ("next to", "beside"),
    ("clip (applier|applicator)s?", "clipper"),
    ("^(please )?state", "tell"),
    ("(in|during|for) (this|the|the current) (phase|stage|step)", "throughout phase"),
    ("(can|could|would|will) you(?! see)|(i (would|d) like|i want|i need) to (know|see)", ""),
    ("do you (know|think)|i wonder|find out|(a )?list of|the names? of|(is it )?called", ""),
    ("(right|just) (now|here)|at (the|this) (moment|point|time|instant|stage)(?! of)", ""),
    (f"at this (moment|point|time) (of|in) the {_OPERATION}|at present", ""),
    (f"(in the|during the|(in|during|of|over) this) {_CLIP}", ""),
    (f"this {_CLIP}(?= show)|(the|this|current) one", ""),
    ("(?<=what )(kinds?|types?|sorts?) of|(?<=which )(kinds?|types?|sorts?) of", ""),
    # Other names of instruments and of places.
    ("(electro)?cautery hook|hook (electro)?cautery|hook electrode|(l|monopolar) hook", "hook"),
    ("grasping (forceps|tool|instrument)", "grasper"),
    ("suction irrigat(or|ion)|irrigation (device|tool|instrument|probe|cannula)", "irrigator"),
    ("(pair of )?(scissors|shears)", "scissors"),
    ("upper", "top"),
    ("lower", "bottom"),
    ("center|middle", "centre"),
    ("(left|right|top|bottom|centre) (hand )?(corner|quadrant|side|part|area|region)", r"\1"),
    ("(located|positioned|situated) (at|in|on) the (top|bottom|centre|left|right)", r"\3"),
    # Topics.
    (f"(part|portion|section|point|period) (of|in) (the |this )?{_OPERATION}", "PHASE"),
    (f"(where|how far along) are we in (the|this) {_OPERATION}", "PHASE"),
    (f"(part|portion|area|region|section|side|corner|quadrant) of (the|this) {_PICTURE}", "WHERE"),
    ("(what|which) (corner|quadrant|side)|point (out|to)|whereabouts|wheres?", "WHERE"),
    ("locat(e|ed|ion)|locali[sz]e|position(ed)?|situated|pinpoint|find", "WHERE"),
    ("(?<=WHERE )(.*) (placed|lie|lies|lying|sit|sits|sitting)", r"\1"),
    ("how many|(total )?number of|count", "COUNT"),
    ("phase|stage", "PHASE"),
    ("step", "STEP"),
    ("instruments?|tools?|devices?|equipment|instrumentation", "INSTRUMENT"),
    ("(working |distal )?(tips?|ends?)|point(?= of)", "TIP"),
    ("colou?rs?", "COLOUR"),
    ("size|how (big|large)", "SIZE"),
    ("state|status", "STATE"),
    ("(comes? |will come )?(next|after(?= this| the current| that| in this| *$))|follows", "NEXT"),
    ("will follow|upcoming|subsequent|following(?= PHASE| STEP)", "NEXT"),
    ("will(?=.* NEXT)|(?<=NEXT )(.*)will", r"\1"),
    # "The phase being performed" is just the phase, and "the tools in use" are the tools.
    (f"(PHASE|STEP) ((?:.* )?){_DONE}", r"\1 \2"),
    (f"{_OPERATION}(?=.* (PHASE|STEP))", ""),
    (f"(PHASE|STEP) ((?:.* )?){_OPERATION}", r"\1 \2"),
    ("(INSTRUMENT) ((?:.* )?)(use|used|using|employed|utili[sz]ed)(?! for| to)", r"\1 \2"),
    ("how (.*) (used|using|employed|utili[sz]ed)", r"\1 ACTION"),
    ("(used|using|use) (for|to do)|(used|using|use)(?=.* for)|for$|use(?= of)", "PURPOSE"),
    ("role (.*) play(ing)?|function|role|purpose|job", r"\1 PURPOSE"),
    ("(do|does)(?= (the|this|that|these|you|we|i|it|they) )", ""),
    (f"{_DONE}|do|does|perform(s)?|happens|execut(ed|ing)|engaged in|up to", "ACTION"),
    ("actions?|activity|task|gesture|man(oeuvre|euver)", "ACTION"),
    # What only frames a question.
    (f"(can|could)(?=.* ({_SEEN}|WHERE))|(?<=WHERE )can", ""),
    (f"{_REQUEST}|{_SEEN}|{_PICTURE}", ""),
    ("(the|an?|this|that|these|its?|s|is|are|am|be|being|has|have|there|here|all|any)", ""),
    ("(of|in|on|at|with|within|by|for|i|me|we|re|us|you|they|please|kindly|exactly|precisely)", ""),
    ("now|current(ly)?|presently|ongoing|under ?way|progress", ""),
    ("surgical|operative|laparoscopic|endoscopic|procedural|surgeon|operator", ""),
)
_YES_OR_NO = "(is|are|am|do|does|can|could|has|have|would|will) "
_ASKS = rf"\b({_REQUEST}|where(abouts)?|how|locate|find|point|count|pinpoint)\b"


class Meaning(NamedTuple):
    """`names` are the words that are left, such as ("bipolar", "forcep"), with no plural s."""

    topics: frozenset[str]
    names: tuple[str, ...]


def singular(word: str) -> str:
    return word[:-1] if len(word) > 3 and word.endswith("s") and word[-2] != "s" else word


@functools.lru_cache(maxsize=50_000)
def meaning_of(question: str) -> Meaning:
    text = " ".join(words_of(question))
    yes_or_no = re.match(_YES_OR_NO, text) and not re.search(_ASKS, text)
    for pattern, replacement in _REWRITES:
        text = " ".join(re.sub(rf"(?<!\S)(?:{pattern})(?!\S)", replacement, text).split())
    words = text.split() + ["WHETHER"] * bool(yes_or_no)
    names = tuple(singular(word) for word in words if not word.isupper())
    # What a named thing is for is what it is doing. "What is this for?" is another matter.
    topics = ("ACTION" if word == "PURPOSE" and names else word for word in words)
    return Meaning(frozenset(filter(str.isupper, topics)), names)


def means(asked: Meaning, learnt: Meaning) -> bool:
    """Whether the first asks the second, perhaps in short: "the bipolar" for its forceps' tip."""
    if not (asked.names and learnt.names):
        return asked == learnt and bool(asked.topics)
    implied = {"INSTRUMENT"} | ({"TIP"} if "WHERE" in learnt.topics else set())
    short = learnt.names[:-1] if learnt.names[-1] == "forcep" else learnt.names
    same_topics = asked.topics - {"INSTRUMENT"} <= learnt.topics <= asked.topics | implied
    return same_topics and asked.names in (learnt.names, short)


def asks_about_a_thing(question: str) -> bool:
    """Whether it asks where some named thing is or what that does, as if that were in view."""
    meaning = meaning_of(question)
    return bool(meaning.names and meaning.topics & {"WHERE", "ACTION"})


_ABSENCE = re.compile(
    r"^(no|none|nothing|nowhere)\b|\b(absent|there (is|are) no|out of (view|sight|frame))\b"
    r"|(\bnot|n t|cannot) (be )?(in (view|sight|the|this)|visible|present|seen|shown|t?here)\b"
)
# The type of a question whose subject is not in the picture, and the answers that we write for one.
ABSENT = "absent"
NOT_IN_VIEW, MAYBE_NOT_IN_VIEW = "It is not in view.", "It may not be in view."


@functools.lru_cache(maxsize=50_000)
def says_absent(answer: str) -> bool:
    """Whether an answer says that what was asked about is not there."""
    return bool(_ABSENCE.search(" ".join(words_of(answer))))

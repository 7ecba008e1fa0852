"""Numbers and times as people type them."""

import math
import re
import unicodedata

MAX_SECONDS = 1000 * 3600
MILLISECONDS_PER = {"seconds": 1000, "milliseconds": 1, "minutes": 60_000}

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' \u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_FULL_WIDTH = re.compile("[\uff01-\uff5e]+")
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d)(?:[.,](\d+))?")
# Excel takes a typed 25:10 for hours and minutes, and from 24 on it adds the seconds.
_EXCEL_MINUTES = re.compile(r"(2[4-9]|[3-9]\d|[1-9]\d\d):([0-5]\d):00")
_WITH_UNITS = re.compile(
    r"(?:(\d{1,4}) ?h ?)?(?:(\d{1,6}) ?m(?:in)? ?)?(?:([\d.,]{1,20}) ?s(?:ec)?)?", re.IGNORECASE
)


class NumberReader:
    """Reads one file's numbers, learning its decimal mark. Raises ValueError with the cause.

    1,234 can be either of two numbers. It is read only where the file leaves no doubt.
    """

    def __init__(self, decimal_comma_expected: bool = False) -> None:
        self._decimal_comma_expected = decimal_comma_expected
        self._proven: set[str] = set()
        self._assumed: dict[str, str] = {}

    def number(self, text: str) -> float:
        text = re.sub(r"\s", " ", _half_width(text)).replace("\u2212", "-")
        if _ONE_GROUP.fullmatch(text):
            self._assume_decimal_mark(text)
        elif grouped := _GROUPED.fullmatch(text):
            text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
            self._proven.update({".": ",", ",": "."}.get(grouped[2], ""))
        else:
            self._proven.update(mark for mark in ".," if mark in text)
        plain = text.replace(",", ".")
        if not _PLAIN.fullmatch(plain) or not math.isfinite(float(plain)):
            raise ValueError(f"{text[:40]!r} is not a number")
        for mark, example in self._assumed.items():
            if self._proven and mark not in self._proven:
                raise ValueError(_ambiguous(example))
        return float(plain)

    def count(self, text: str) -> float:
        """Of milliseconds or frames, where 4.500 is more likely thousands than a decimal."""
        if _ONE_GROUP.fullmatch(text) and text[-4] not in self._proven:
            raise ValueError(_ambiguous(text))
        return self.number(text)

    def _assume_decimal_mark(self, text: str) -> None:
        mark = text[-4]
        if mark == "," and not self._decimal_comma_expected and mark not in self._proven:
            raise ValueError(_ambiguous(text))
        self._assumed.setdefault(mark, text)

    def milliseconds(self, text: str, unit: str = "seconds") -> int:
        """A number of `unit`, [h:]mm:ss[.f], or a time such as 1h 2m 3s."""
        text = _half_width(text)
        if typed := _EXCEL_MINUTES.fullmatch(text):
            meant = "{}:{:02}:{}".format(*divmod(int(typed[1]), 60), typed[2])
            raise ValueError(
                f"{text!r} is what Excel makes of a typed {text[:-3]}, which it takes for hours "
                f"and minutes. Write {meant} or seconds, or {text}.0 if hours are meant"
            )
        clock = _CLOCK.fullmatch(text)
        if clock and not (clock[1] and int(clock[2]) > 59):
            hours, minutes, whole, fraction = (part or "0" for part in clock.groups())
            seconds = 3600 * int(hours) + 60 * int(minutes) + float(f"{whole}.{fraction}")
        elif re.fullmatch(r"[\d\s.,'\u2019eE+\-\u2212]+", text):
            number = self.count(text) if unit == "milliseconds" else self.number(text)
            seconds = number * MILLISECONDS_PER[unit] / 1000
        elif in_ms := re.fullmatch(r"([\d.,]+) ?ms", text, re.IGNORECASE):
            seconds = self.count(in_ms[1]) / 1000
        elif text and (spelt := _WITH_UNITS.fullmatch(text)):
            hours, minutes, rest = (part or "0" for part in spelt.groups())
            seconds = 3600 * int(hours) + 60 * int(minutes) + self.number(rest)
        else:
            raise ValueError(f"{text[:40]!r} is not a time. Write seconds, or [h:]mm:ss[.f]")
        if not 0 <= seconds <= MAX_SECONDS:
            raise ValueError(f"{text[:40]!r} is not between 0 and {MAX_SECONDS // 3600} hours")
        return round(seconds * 1000)


def _half_width(text: str) -> str:
    """Chinese and Japanese keyboards type wide digits, points and colons."""
    return _FULL_WIDTH.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text.strip())


def _ambiguous(text: str) -> str:
    decimal, whole = text.replace(",", "."), re.sub(r"[.,]", "", text)
    return (
        f"{text!r} is ambiguous: it can be {decimal} or {whole}. Use one decimal mark, "
        "preferably the point, and no thousands separator"
    )


def clock_time(milliseconds: float) -> str:
    """[h:]mm:ss, with a fraction only where there is one. Tables read it back exactly."""
    seconds, fraction = divmod(round(milliseconds), 1000)
    hours, minutes = divmod(seconds // 60, 60)
    whole = f"{minutes:02}:{seconds % 60:02}"
    text = (f"{hours}:" if hours else "") + whole + (f".{fraction:03}".rstrip("0").rstrip("."))
    return f"{text}.0" if _EXCEL_MINUTES.fullmatch(text) else text


def counted(count: int, noun: str) -> str:
    """For a message: 1 clip, or 1,200 clips."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

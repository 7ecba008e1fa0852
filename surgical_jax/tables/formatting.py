"""Tables of scores for a terminal, Markdown or LaTeX. The first row holds the headings."""

import re
from collections.abc import Sequence

Table = list[list[str]]

_LATEX_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_LATEX_COMMANDS |= {"<": "less", ">": "greater", "|": "bar", "±": "pm"}


def score_cell(
    score: float | None, deviation: float | None = None, interval: Sequence[float] | None = None
) -> str:
    """A fraction in percent: 86.1, 86.1 ± 7.4 or 86.1 [83.0, 88.7]."""
    if score is None:
        return "n/a"
    spread = "" if deviation is None else f" ± {100 * deviation:.1f}"
    ends = f" [{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]" if interval else ""
    return f"{100 * score:.1f}{spread}{ends}"


def _padded(table: Sequence[Sequence[str]], align_right: bool = False) -> Table:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        [
            cell.rjust(width) if align_right and column else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in table
    ]


def as_text(table: Table, align_right: bool = False, indent: str = "") -> str:
    """`align_right` suits numbers. The first column, which names the rows, stays on the left."""
    return "\n".join(indent + "  ".join(row).rstrip() for row in _padded(table, align_right))


def as_markdown(table: Table, padded: bool = True) -> str:
    escaped = [
        [re.sub(r"[\\|<*_`!]", r"\\\g<0>", " ".join(c.split())) for c in row] for row in table
    ]
    header, *rows = _padded(escaped) if padded else escaped
    return "".join(
        f"| {' | '.join(r)} |\n" for r in (header, ["-" * len(c) for c in header], *rows)
    )


def as_latex(table: Table) -> str:
    """A tabular that needs the booktabs package."""

    def escape(match: re.Match[str]) -> str:
        command = _LATEX_COMMANDS.get(match[0])
        return f"\\text{command}{{}}" if command else f"\\{match[0]}"

    escaped = [
        [re.sub(r"[\\~^<>|±&%$#_{}]", escape, " ".join(c.split())) for c in row] for row in table
    ]
    header, *rows = (" & ".join(row) + r" \\" for row in _padded(escaped))
    begin = rf"\begin{{tabular}}{{l{'c' * (len(table[0]) - 1)}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"

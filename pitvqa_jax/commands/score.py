"""Score any model's answers: BLEU, ROUGE, METEOR, exact match and key facts.

    pitvqa score predictions.jsonl
    pitvqa score their-answers.csv --train records/pitvqa

FILE needs the columns answer and prediction. With type the scores are also given by question type,
with key for key facts, with operation as intervals, and with confidence, entropy or max_entropy for
referral.
"""

import argparse
from typing import Any

from surgical_jax.cli import Outcome
from surgical_jax.tables.formatting import as_text, score_cell

_HEADINGS = {
    "exact_match": "Exact",
    "key_accuracy": "Key fact",
    "strict_key_accuracy": "Key alone",
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "rouge_1": "ROUGE-1",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="JSON Lines, a JSON list, CSV or TSV")
    parser.add_argument(
        "--train",
        metavar="SOURCE",
        help="records or a manifest: also score the lookup that gives each question its commonest "
        "training answer and sees no image",
    )


def run(args: argparse.Namespace) -> Outcome:
    from pitvqa_jax.evaluation.score_files import score_file

    scores = score_file(args.file, args.train)
    return Outcome(scores, _summary(scores))


def _summary(scores: dict[str, Any]) -> str:
    rows = [("all", scores)]
    for side, name in enumerate(("  95% from", "  95% to") if scores["intervals"] else ()):
        rows.append((name, {metric: ends[side] for metric, ends in scores["intervals"].items()}))
    rows += [("blind lookup", blind) for blind in scores.get("baselines", {}).values()]
    rows += scores["by_type"].items()
    table = [["%", "Answers", *_HEADINGS.values()]]
    for name, values in rows:
        count = f"{values['count']:,}" if "count" in values else ""
        table.append([name, count, *(score_cell(values.get(metric)) for metric in _HEADINGS)])
    lines = [as_text(table, align_right=True)]
    for column, curve in scores.get("referral", {}).items():
        lines.append(
            f"Area under the risk-coverage curve by {column}: {curve['area']:.3f} "
            f"(random referral {curve['random_area']:.3f}; lower is better)"
        )
    if not scores["intervals"]:
        lines.append("No intervals: they need an operation column with five or more operations.")
    if "baselines" not in scores:
        lines.append("Templates flatter BLEU, ROUGE and METEOR: --train adds the blind lookup.")
    return "\n".join(lines)

"""An evaluation for people: a few lines for the terminal, and a page."""

from typing import Any

import numpy as np

from input_pipeline.records.splits import some_of
from pitvqa_jax.evaluation.benchmark import Scored
from pitvqa_jax.referral.calibration import Calibration
from surgical_jax.meanings import ABSENT
from surgical_jax.media.images import decode_jpeg, encode_jpeg, resize_short_side
from surgical_jax.operations import hashed_names
from surgical_jax.reports import plots
from surgical_jax.reports.page import Card, Page, percent
from surgical_jax.reports.training import SYNTHETIC
from surgical_jax.tables.formatting import as_text
from surgical_jax.weights.provenance import leak_mark

METRIC_NAMES = {
    "exact_match": "Exact match",
    "key_accuracy": "Key fact",
    "strict_key_accuracy": "Key fact alone",
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "rouge_1": "ROUGE-1",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
}
_CONTROLS = {"blind": "Blind lookup", "wrong_images": "Wrong images", "one_frame": "One frame"}
_UNCERTAINTIES = {
    "confidence": "Confidence",
    "entropy": "Mean entropy",
    "max_entropy": "Largest entropy",
}

Results = dict[str, Any]


def _scope(results: Results) -> str:
    kind = "synthetic " if results["synthetic"] else ""
    return (
        f"{results['count']:,} questions about {results['frames']:,} {kind}{results['split']} "
        f"frames, from {some_of(results['operations'], 3)}"
    )


def _columns(results: Results) -> dict[str, Results]:
    controls = {_CONTROLS[name]: scores for name, scores in results["baselines"].items()}
    return {"Model" + leak_mark(results): results} | controls


def _by_type(results: Results) -> list[list[str]]:
    """Exact match, overall and for each type, with a column for the model and each control."""
    columns = _columns(results).values()
    groups = [("all but absent" if ABSENT in results["by_type"] else "all", list(columns))]
    groups += [(name, [c["by_type"][name] for c in columns]) for name in results["by_type"]]
    return [
        [name, f"{scores[0]['count']:,}", *(percent(each["exact_match"]) for each in scores)]
        for name, scores in groups
    ]


def threshold_lines(results: Results, calibration: Calibration) -> list[str]:
    applied, lines = results["referral"]["applied"], [calibration.describe()]
    if applied and hashed_names(results["operations"]) != calibration.operations:
        lines.append(
            f"On the {results['split']} operations it leaves {percent(applied['coverage'])} of "
            f"questions answered, with {percent(applied['error_rate'])} of those wrong."
        )
    if absent := results["referral"].get(ABSENT):
        lines.append(
            f"Of {absent['count']:,} questions about absent things, {percent(absent['invented'])} "
            f"get an invented answer that is not referred, and {percent(1 - absent['coverage'])} "
            "are referred."
        )
    reasons = results["referral"].get("reasons", {})
    if any(share for reason, share in reasons.items() if reason != "uncertain"):
        shares = (
            f"{name.replace('_', ' ')} {percent(share)}" for name, share in reasons.items() if share
        )
        lines.append(f"Referred on the {results['split']} operations: {', '.join(shares)}.")
    return lines


def _wording_lines(results: Results) -> list[str]:
    if not (reworded := results.get("held_out_wordings")):
        return []
    written, blind = (
        reworded["baselines"][name]["exact_match"] for name in ("as_written", "blind")
    )
    return [
        f"In held-out wordings, {reworded['count']:,} of the questions get an exact match of "
        f"{percent(reworded['exact_match'])}, against {percent(written)} as written and "
        f"{percent(blind)} for the blind lookup. {percent(reworded['unfamiliar'])} of them are "
        "referred as unfamiliar."
    ]


def scores_text(results: Results) -> str:
    rows = [["Exact match", "Questions", *_columns(results)], *_by_type(results)]
    rows += [
        [METRIC_NAMES[key], "", *(percent(scores[key]) for scores in _columns(results).values())]
        for key in ("bleu_4", "rouge_l", "meteor")
    ]
    table = as_text(rows, align_right=True, indent="  ")
    return "\n".join([f"{_scope(results)}:", table, *_wording_lines(results), *results["notes"]])


def summary(results: Results, calibration: Calibration) -> str:
    after = results["referral"][calibration.target.uncertainty]["exact_match_at_80"]
    referring = f"Exact match after referring the most uncertain 20%: {percent(after)}."
    return "\n".join([scores_text(results), referring, *threshold_lines(results, calibration)])


def _add_scores(page: Page, results: Results) -> None:
    def cell(scores: Results, key: str) -> str:
        ends = (scores["intervals"] or {}).get(key)
        return percent(scores[key]) + (
            f" ({100 * ends[0]:.1f} to {100 * ends[1]:.1f})" if ends else ""
        )

    columns = _columns(results)
    page.heading("Scores and controls")
    page.paragraph(
        "The blind lookup gives each question its commonest training answer. Under wrong images "
        "the same model sees another frame. A model that looks at the picture beats both. "
        + "Under one frame it sees only each clip's middle. "
        * ("one_frame" in results["baselines"])
        + (
            "Brackets hold 95% intervals over operations."
            if results["intervals"]
            else "There are no intervals, which need five operations."
        )
    )
    rows = [[name, *(cell(s, key) for s in columns.values())] for key, name in METRIC_NAMES.items()]
    page.table(["", *columns], rows)
    if results["by_type"]:
        page.heading("Exact match by question type")
        rows = [
            [*row, percent(scores["key_accuracy"]), percent(scores["strict_key_accuracy"])]
            for row, scores in zip(
                _by_type(results), (results, *results["by_type"].values()), strict=True
            )
        ]
        page.table(["Type", "Questions", *columns, "Model's key fact", "Key fact alone"], rows)
    for line in _wording_lines(results):
        page.heading("Other wordings")
        page.paragraph(line)


def _risk_coverage_plot(referral: Results) -> bytes:
    with plots.figure(6.4, 3.6) as drawing:
        axes = drawing.add_subplot(xlabel="questions answered (%)", ylabel="wrong among them (%)")
        for key, name in _UNCERTAINTIES.items():
            curve = referral[key]
            axes.plot(100 * np.array(curve["coverage"]), 100 * np.array(curve["risk"]), label=name)
        axes.axhline(100 * curve["random_area"], color="grey", linestyle="--", label="At random")
        if (applied := referral["applied"]) and applied["error_rate"] is not None:
            point = 100 * applied["coverage"], 100 * applied["error_rate"]
            axes.plot(*point, "ko", label="The threshold", clip_on=False)
        axes.set(xlim=(0, 100), ylim=(0, None))
        axes.grid(alpha=0.25)
        drawing.legend(frameon=False, loc="outside right upper")
        return plots.to_png(drawing)


def _add_referral(page: Page, results: Results, calibration: Calibration) -> None:
    referral = results["referral"]
    page.heading("Referral to a clinician")
    page.paragraph(" ".join(threshold_lines(results, calibration)))
    if not referral["entropy"]["random_area"]:  # Every curve would lie on the axis.
        page.paragraph("No answer was wrong, so this test cannot show whether referral helps.")
        return
    page.figure(_risk_coverage_plot(referral), "The most uncertain answers are referred first.")
    rows = [
        [name, f"{referral[key]['area']:.3f}", percent(referral[key]["exact_match_at_80"])]
        for key, name in _UNCERTAINTIES.items()
    ]
    random = referral["entropy"]["random_area"]
    rows.append(["At random", f"{random:.3f}", percent(1 - random)])
    page.table(["Referral by", "Area (lower is better)", "Exact match with 20% referred"], rows)


def thumbnail(jpeg: bytes) -> bytes:
    return encode_jpeg(resize_short_side(decode_jpeg(jpeg), 200))


def _add_gallery(page: Page, scored: Scored, calibration: Calibration) -> None:
    cards = []
    for prediction, picture in scored.samples:
        (confidence,) = calibration.scale.confidences([prediction.probability], [prediction.kind])
        referred, reason = calibration.verdict(
            prediction._replace(confidence=confidence), prediction.objection
        )
        verdict = {
            True: f"referred: {reason}".replace("_", " "),
            False: "answered",
            None: "uncalibrated",
        }
        fields = {
            "Question": prediction.asked.question,
            "Answer": " / ".join(prediction.asked.references),
            "Prediction": f"{prediction.text} ({'right' if prediction.exact else 'wrong'})",
            "Referral": f"{verdict[referred]}, at a confidence of {confidence:.0%}",
        }
        cards.append(Card([thumbnail(picture)], fields, "good" if prediction.exact else "bad"))
    page.heading("Sample answers, drawn at random")
    page.gallery(cards)


def evaluation_page(title: str, scored: Scored, calibration: Calibration) -> Page:
    results = scored.results
    page = Page(title, _scope(results))
    for note in [SYNTHETIC] * results["synthetic"] + results["notes"]:
        page.notice(note)
    _add_scores(page, results)
    _add_referral(page, results, calibration)
    _add_gallery(page, scored, calibration)
    return page

"""How near each phase's predicted duration comes to the true one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surgical_jax.reports import plots
from surgical_jax.tables.formatting import Table
from surgical_jax.timeline.ribbons import label_colours

_AGREEMENT_DEVIATIONS = 1.96
_MOST_IN_LEGEND = 16
_ROUNDING = 1e-3


def _scores(rows: np.ndarray) -> dict[str, Any]:
    true, predicted, low, high = rows.T
    errors, has_intervals = predicted - true, not np.isnan(low).any()
    is_held = (low - _ROUNDING <= true) & (true <= high + _ROUNDING)
    return {
        "count": len(rows),
        "true_seconds": true.mean().item(),
        "error_seconds": np.abs(errors).mean().item(),
        "bias_seconds": errors.mean().item(),
        "deviation_seconds": errors.std(ddof=1).item() if len(rows) > 1 else None,
        "coverage": is_held.mean().item() if has_intervals else None,
        "width_seconds": np.median(high - low).item() if has_intervals else None,
    }


def duration_scores(durations: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """From [videos, phases, 4]: the true and the predicted seconds, and an interval's ends or NaN.

    A phase that neither the truth nor the prediction has would flatter them, and is left out.
    """
    occurs = durations[..., :2].sum(axis=-1) > 0
    by_label = {
        label: _scores(its) | {"pairs": its[:, :2].round(3).tolist()}
        for column, label in enumerate(labels)
        if len(its := durations[occurs[:, column], column])
    }
    overall = _scores(durations[occurs])
    del overall["bias_seconds"]  # It is always 0: what one phase gains, another loses.
    return {
        "duration_error_seconds": overall["error_seconds"],
        "durations": overall | {"by_label": by_label},
    }


def duration_table(scores: Mapping[str, Any]) -> Table:
    has_intervals = scores["coverage"] is not None
    table = [["Seconds", "Videos", "Mean true duration", "Mean error", "Bias"]]
    table[0] += ["90% intervals that hold it", "Their median width"] * has_intervals
    for label, its in (*scores["by_label"].items(), ("All phases", scores)):
        row = [label, "" if its is scores else f"{its['count']:,}", f"{its['true_seconds']:,.1f}"]
        bias = "" if its is scores else f"{its['bias_seconds']:+,.1f}"
        row += [f"{its['error_seconds']:,.1f}", bias]
        if has_intervals:
            row += [f"{its['coverage']:.0%}", f"{its['width_seconds']:,.1f}"]
        table.append(row)
    return table


def bland_altman(scores: Mapping[str, Any], labels: Sequence[str]) -> bytes:
    colours = label_colours(labels)
    with plots.figure(9, 4.4) as drawing:
        axes = drawing.add_subplot(
            xlabel="mean of the true and the predicted duration (s)", ylabel="predicted - true (s)"
        )
        dots = []
        for label, its in scores["by_label"].items():
            true, predicted = np.transpose(its["pairs"])
            points = (true + predicted) / 2, predicted - true
            dots.append(axes.scatter(*points, 28, color=colours[label], alpha=0.8, linewidths=0))
        axes.axhline(0, color="#1d2730", linewidth=1)
        if deviation := scores["deviation_seconds"]:
            for side in (-1, 1):
                limit = side * _AGREEMENT_DEVIATIONS * deviation
                axes.axhline(limit, color="#5a6875", linewidth=1, linestyle="--")
        if len(dots) <= _MOST_IN_LEGEND:
            names = [label[:40] for label in scores["by_label"]]
            drawing.legend(dots, names, loc="outside right upper", frameon=False)
        return plots.to_png(drawing)

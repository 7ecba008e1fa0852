import pytest

from pitvqa_jax.evaluation import report
from pitvqa_jax.referral.calibration import UNCERTAINTIES, risk_coverage
from surgical_jax.reports.page import Page


@pytest.mark.parametrize(("quality", "is_drawn"), [([1, 1], False), ([1, 0], True)])
def test_with_no_wrong_answer_a_sentence_replaces_the_empty_chart(quality, is_drawn, monkeypatch):
    monkeypatch.setattr(report, "threshold_lines", lambda *_: [])
    curve = risk_coverage([0.1, 0.2], quality) | {"exact_match_at_80": 1}
    referral = dict.fromkeys(UNCERTAINTIES, curve) | {"applied": None}
    report._add_referral(page := Page(""), {"referral": referral}, None)
    text = page.render()
    assert ("<img" in text, "No answer was wrong" in text) == (is_drawn, not is_drawn)

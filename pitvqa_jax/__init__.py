"""PitVQA++: open-ended questions about a surgical frame."""

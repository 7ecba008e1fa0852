"""Rendered operations for the demos and tests."""

from input_pipeline.synthetic.clips import write_clips, write_operation, write_prompts
from input_pipeline.synthetic.questions import write_questions

__all__ = ["write_clips", "write_operation", "write_prompts", "write_questions"]

"""Rendered operations for the demos and tests."""

from input_pipeline.synthetic.writers import (
    write_clips,
    write_operation,
    write_prompts,
    write_questions,
)

__all__ = ["write_clips", "write_operation", "write_prompts", "write_questions"]

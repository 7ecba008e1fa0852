"""Frames with questions and answers: from annotations or a manifest to records."""

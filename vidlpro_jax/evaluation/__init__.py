"""Phase and retrieval scores on labelled records."""

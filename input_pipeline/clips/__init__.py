"""Captioned clips: from a manifest to records, and from records to examples."""

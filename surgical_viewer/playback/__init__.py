"""Any case as something that a browser plays, with its thumbnails and exact frames."""

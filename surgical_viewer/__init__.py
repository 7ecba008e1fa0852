"""A local web app for watching operations, correcting their phases and asking about them."""

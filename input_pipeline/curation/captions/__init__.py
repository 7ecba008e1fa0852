"""From a clip's words to its caption, by a language model."""

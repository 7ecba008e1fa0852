"""An export's tokenizer and model card, without PyTorch."""

from tokenizers import Tokenizer

SAVED_NOTICE = (
    "**Saved from PyTorch.** This card describes the weights as they were exported. If they have "
    "been fine-tuned since, its data is incomplete and its scores no longer hold.\n\n"
)


def read_tokenizer(definition: str) -> Tokenizer:
    """`definition` is the text of tokenizer.json."""
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # A special token's name in a text is ordinary text.
    return tokenizer

"""Tokenizers: pretrained ones, or small ones made from the training text."""

import collections
import json
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from surgical_jax.errors import UserError
from surgical_jax.storage.files import PathLike, read_json
from surgical_jax.weights.sources import find_file, require_file

BERT_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
END_OF_TEXT = "<|endoftext|>"
_MOST_TOKENS = 8000  # Of a tokenizer that is made from the training text.
_LEGACY_FILES = (
    "config.json",
    "tokenizer_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
)


def require_known_words(text: str, known_part: str) -> None:
    """All texts in a script that the model lacks get one embedding, and meaningless scores."""
    if not any(letter.isalnum() for letter in known_part):
        raise UserError(
            f"The model knows no word of {text[:60]!r}. Write it in English, or in the language "
            "that the model was trained on."
        )


class Tokenizer:
    """Text to ids and back. A special token's name inside a user's text is ordinary text."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self._inner = tokenizers.Tokenizer.from_str(definition)
        self._inner.no_padding()
        self._inner.no_truncation()
        self._inner.encode_special_tokens = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.definition,)

    def __len__(self) -> int:
        return self._inner.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        """The text's ids, with no special tokens around them."""
        return self._inner.encode(text, add_special_tokens=False).ids

    def encode_prompt(self, text: str) -> list[int]:
        """As `encode`, for a text that must mean something to the model."""
        ids = self.encode(text)
        # Decoding leaves out the unknown token, which is a special one.
        require_known_words(text, self.decode(ids))
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._inner.decode([int(token) for token in ids])

    def token_id(self, token: str) -> int:
        found = self._inner.token_to_id(token)
        if found is None:
            raise UserError(f"The tokenizer has no {token} token, which this model needs.")
        return found

    def special_ids(self) -> list[int]:
        added = self._inner.get_added_tokens_decoder()
        return sorted(index for index, token in added.items() if token.special)

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self.definition, encoding="utf-8")


def load_tokenizer(source: PathLike) -> Tokenizer:
    """The tokenizer of a hub model or a folder."""
    if path := find_file(source, "tokenizer.json"):
        try:
            return Tokenizer(path.read_text(encoding="utf-8"))
        except Exception as error:  # tokenizers raises the bare class.
            raise UserError(f"{path} is cut short or damaged ({error}).") from error
    vocabulary = find_file(source, "vocab.txt") or find_file(source, "vocab.json")
    folder = (vocabulary or require_file(source, "tokenizer.json")).parent
    # transformers is given a local folder, since with a name it would ask the hub every time.
    for name in _LEGACY_FILES:
        find_file(source, name)
    import transformers

    # The oldest checkpoints name no tokenizer class and no model type, so the files must tell.
    settings = folder / "tokenizer_config.json"
    named = settings.is_file() and read_json(settings).get("tokenizer_class")
    by_files = "bert" if (folder / "vocab.txt").is_file() else "gpt2"
    legacy = transformers.AutoTokenizer.from_pretrained(
        folder, tokenizer_type=None if named else by_files, trust_remote_code=False
    )
    return Tokenizer(legacy.backend_tokenizer.to_str())


def _vocabulary(fixed: Sequence[str], words: Iterable[str]) -> dict[str, int]:
    # The library's trainers break ties at random, which would break exact resuming.
    counts = collections.Counter(words)
    commonest = sorted(counts, key=lambda word: (-counts[word], word))
    tokens = list(dict.fromkeys([*fixed, *commonest]))[: max(_MOST_TOKENS, len(fixed))]
    return {token: index for index, token in enumerate(tokens)}


def word_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """An uncased, BERT-like tokenizer that knows the commonest words and spells the others."""
    clean, split = normalizers.BertNormalizer(lowercase=True), pre_tokenizers.BertPreTokenizer()
    letters = string.ascii_lowercase + string.digits
    fixed = [*BERT_SPECIALS, *letters, *string.punctuation, *(f"##{x}" for x in letters)]
    words = (w for text in texts for w, _ in split.pre_tokenize_str(clean.normalize_str(text)))
    ids = _vocabulary(fixed, words)
    inner = tokenizers.Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    inner.normalizer, inner.pre_tokenizer, inner.decoder = clean, split, decoders.WordPiece()
    inner.post_processor = processors.BertProcessing(
        ("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"])
    )
    inner.add_special_tokens(list(BERT_SPECIALS))
    return Tokenizer(json.dumps(json.loads(inner.to_str()), sort_keys=True))


def byte_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """A lossless, GPT-2-like tokenizer that knows the commonest words and spells the others."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False)
    fixed = [END_OF_TEXT, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    words = (word for text in texts for word, _ in split.pre_tokenize_str(text))
    model = models.WordPiece(
        _vocabulary(fixed, words),
        unk_token=END_OF_TEXT,
        continuing_subword_prefix="",
    )
    inner = tokenizers.Tokenizer(model)
    # Spelling a word takes time in the cube of its length.
    short = pre_tokenizers.Split(tokenizers.Regex(".{1,64}"), "isolated")
    inner.pre_tokenizer = pre_tokenizers.Sequence([split, short])
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([END_OF_TEXT])
    return Tokenizer(json.dumps(json.loads(inner.to_str()), sort_keys=True))

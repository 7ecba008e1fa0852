import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgical_jax.errors import UserError
from surgical_jax.weights.tokenizer import END_OF_TEXT, byte_tokenizer, word_tokenizer

TEXTS = ["The hook cuts the duct.", "The grasper holds."]
BYTES = byte_tokenizer(TEXTS)


@given(st.text())
def test_the_byte_tokenizer_loses_nothing(text):
    assert BYTES.decode(BYTES.encode(text)) == text


def test_a_special_tokens_name_stays_text():
    words = pickle.loads(pickle.dumps(word_tokenizer(TEXTS)))
    assert not set(words.encode("cut [MASK] and [SEP]")) & set(words.special_ids())
    assert BYTES.token_id(END_OF_TEXT) not in BYTES.encode(f"a {END_OF_TEXT}")


def test_known_words_are_single_tokens_whatever_the_order_of_texts():
    assert len(word_tokenizer(TEXTS).encode("the HOOK holds")) == 3
    assert word_tokenizer(TEXTS).definition == word_tokenizer(TEXTS[::-1]).definition


def test_a_prompt_needs_one_known_word():
    tokenizer = word_tokenizer(["the clip"])
    assert tokenizer.encode_prompt("клипса clip") == tokenizer.encode("клипса clip")
    for text in ("клипса", "夹闭。", "🔪!"):
        with pytest.raises(UserError, match="knows no word"):
            tokenizer.encode_prompt(text)

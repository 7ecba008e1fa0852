import difflib

import numpy as np
import pytest

from input_pipeline.curation.settings import VOCABULARY, Transcription
from input_pipeline.curation.speech.audio import windows
from input_pipeline.curation.speech.narration import spoken_text, words
from input_pipeline.curation.speech.transcribe import (
    likeness,
    transcribe,
    why_doubted,
    why_invented,
)
from input_pipeline.curation.speech.whisper_model import (
    load_whisper,
    whisper_fingerprint,
    whisper_source,
)
from surgical_jax.errors import UserError
from surgical_jax.storage.cache import Cache
from tests.support.narrated_videos import RATE, SENTENCES, mix, music, speak, tone

TINY = "openai/whisper-tiny"


def test_invented_text_is_recognised():
    sound = mix(10, {0: tone(4)})
    assert why_invented(SENTENCES[0], 1, 3, sound) == ""
    assert why_invented(SENTENCES[0], 6, 9, sound) == "the audio is silent there"
    assert why_invented(" Thanks for watching!", 1, 3, sound) == "a stock phrase"
    assert why_doubted(SENTENCES[0], -0.4) == ""
    assert why_doubted(SENTENCES[0], -1.5) == "low confidence"
    assert why_doubted("and then, " * 20, -0.1) == "a loop"


def test_a_hint_may_respell_but_not_add():
    misheard, right = (
        "The truck are goes in the parrot on him.",
        "The trocar goes in the peritoneum.",
    )
    assert likeness(misheard, right) > 0.6
    assert likeness(misheard, f"{right} {VOCABULARY[-60:]}") == 0


def test_sizes_hub_names_and_folders(tmp_path):
    assert whisper_source("tiny") == whisper_source(TINY) == TINY
    assert whisper_source(str(tmp_path)) == str(tmp_path)
    with pytest.raises(UserError, match="Did you mean 'small'"):
        whisper_source("smal")


def test_a_folder_is_known_by_its_content(tmp_path):
    cache, prints = Cache(tmp_path / "cache"), []
    for name, weights in (("a", b"1"), ("b", b"1"), ("b", b"22")):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "model.safetensors").write_bytes(weights)
        prints.append(whisper_fingerprint(str(tmp_path / name), cache))
    assert prints[0] == prints[1] != prints[2]


def test_a_loaded_checkpoint_computes_what_transformers_does(tmp_path, monkeypatch):
    import torch
    import transformers

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Leaves this process's threads alone.
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        d_model=16,
        max_source_positions=10,
        **{
            f"{side}_{name}": size
            for side in ("encoder", "decoder")
            for name, size in sizes.items()
        },
    )
    torch.manual_seed(0)
    theirs = transformers.WhisperForConditionalGeneration(config).eval()
    for parameter in theirs.parameters():
        parameter.data.normal_(0, 0.3)
    theirs.generation_config = transformers.GenerationConfig(alignment_heads=[[0, 1]])
    theirs.save_pretrained(tmp_path)
    ours, tokens = load_whisper(str(tmp_path)), torch.tensor([[50258, 7, 300]])
    with torch.no_grad():
        for mel in torch.randn(2, 1, 80, 20):
            expected = theirs(mel, decoder_input_ids=tokens).logits
            np.testing.assert_allclose(ours(mel, tokens), expected, atol=1e-5)
    assert ours.alignment_heads.indices().tolist() == [[0], [1]]


def hear(sound, model=TINY, **settings):
    return transcribe(windows([sound.astype(np.float32)]), Transcription(model, **settings))[0]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["silence", "noise", "music", "beeps"])
def test_nothing_is_heard_where_nobody_speaks(kind):
    sound = {
        "silence": mix(45),
        "noise": np.random.default_rng(0).normal(0, 0.05, 45 * RATE),
        "music": music(45),
        "beeps": mix(45, {second: tone(0.15, 880) for second in range(45)}),
    }[kind]
    assert hear(sound) == []


@pytest.mark.full
def test_speech_between_music_is_heard_at_its_time_and_the_hint_is_not_recited():
    said = speak(SENTENCES[0])
    speech = hear(mix(70, {36: said}) + 0.2 * music(70))
    assert (
        difflib.SequenceMatcher(None, words(spoken_text(speech)), words(SENTENCES[0])).ratio() > 0.7
    )
    assert speech[0].start_ms == pytest.approx(36_000, abs=1_500)
    assert speech[-1].end_ms == pytest.approx(36_000 + 1000 * len(said) / RATE, abs=1_500)


@pytest.mark.full
def test_the_hint_repairs_surgical_terms():
    sound = speak(
        "The omentum is lifted with a grasper and we check the anastomosis for hemostasis."
    )
    terms = {"omentum", "grasper", "anastomosis", "hemostasis"}
    plain, hinted = (words(spoken_text(hear(sound, vocabulary=hint))) for hint in ("", VOCABULARY))
    assert len(terms & set(hinted)) > len(terms & set(plain))


@pytest.mark.full
def test_another_language_is_kept_or_translated():
    sound = speak("Buenos días. Hoy vamos a hablar de la vida y del trabajo en el hospital.", "es")
    assert "vamos" in words(spoken_text(hear(sound)))
    english = words(
        spoken_text(hear(sound, "openai/whisper-base", translate=True, language="Spanish"))
    )
    assert "today" in english and "vamos" not in english
    with pytest.raises(UserError, match="--language"):
        hear(sound, language="elvish")

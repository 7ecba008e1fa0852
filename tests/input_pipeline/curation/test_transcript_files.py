"""What `curate` makes of the files that lie beside a video."""

import csv

import pytest

from input_pipeline.curation import videos
from input_pipeline.curation.speech.narration import spoken_text
from surgical_jax.cli import main
from surgical_jax.storage.cache import Cache
from surgical_jax.tables.text_files import use_encoding
from tests.support.narrated_videos import SENTENCES, tone, write_narrated
from tests.support.recogniser_files import srt

RUSSIAN = "Мы поднимаем дно желчного пузыря затем крючком вскрываем брюшину и ставим две клипсы"


def test_only_a_file_that_is_no_transcript_leaves_the_video_to_whisper(tmp_path, caplog):
    for name, text in (("broken", '{"segments": ['), ("labels", '{"phases": []}')):
        write_narrated(tmp_path / f"{name}.mp4", 1, sound=tone(1))
        (tmp_path / f"{name}.json").write_text(text)
    cache = Cache(tmp_path / "cache")
    broken, labels = videos.inspect_videos(videos.list_videos(tmp_path), cache, 1, None)
    assert (broken.reason, labels.reason, labels.speech_key) == (videos.BAD_TRANSCRIPT, "", "")
    assert "labels.json" in caplog.text


def test_a_new_reading_of_the_same_file_is_not_hidden_by_the_cache(tmp_path):
    write_narrated(tmp_path / "a.mp4", 1)
    (tmp_path / "a.srt").write_bytes(srt([(0, 900, RUSSIAN)]).encode("cp1251"))
    cache = Cache(tmp_path / "cache")

    def narration(encoding):
        with use_encoding(encoding):
            (video,) = videos.inspect_videos(videos.list_videos(tmp_path), cache, 1, None)
        return spoken_text(video.speech(cache))

    assert narration("cp1252") == RUSSIAN.encode("cp1251").decode("cp1252")
    assert narration(None) == RUSSIAN


@pytest.mark.integration
def test_remarks_reach_the_terminal_and_the_audit(tmp_path, capsys):
    source, out = write_narrated(tmp_path / "videos" / "a.mp4", 20).parent, tmp_path / "out"
    cues = [(1000, 5000, RUSSIAN), (6000, 12_000, SENTENCES[0]), (12_000, 11_500, "Done.")]
    (source / "a.srt").write_bytes(srt(cues).encode("cp1251"))
    (source / "a.json").write_text('{"camera": "30 degrees"}')
    words = ["curate", str(source), "--out", str(out), "--workers=1", "--validation_share=0"]
    assert main("vidlpro", "vidlpro_jax.commands", words) == 0

    def column(file, name):
        with (out / file).open(encoding="utf-8") as lines:
            return [row[name] for row in csv.DictReader(lines)]

    assert column("manifest.csv", "caption") == [f"{RUSSIAN} {SENTENCES[0]} Done."]
    assert column("rejected.csv", "reason") == ["file not used", "bad cue", "guessed encoding"]
    said = capsys.readouterr().err
    assert [said.count(part) for part in ("a.json", "a.srt, line 10", "Windows-1251")] == [1, 1, 1]
    page = (out / "audit.html").read_text()
    assert "a.srt, line 10" in page and str(tmp_path) not in page

import collections
import csv
import json
import shutil
import subprocess
import sys
import threading

import pytest

from input_pipeline.clips.records import ClipRecords
from input_pipeline.curation import frame_cache, videos
from input_pipeline.curation.speech.narration import Speech
from input_pipeline.records.store import read_info
from surgical_jax.cli import main
from tests.support.chat_server import caption_of, chat_server, completion
from tests.support.dask_cluster import dask_cluster
from tests.support.narrated_videos import (
    SENTENCES,
    mix,
    tone,
    write_lectures,
    write_narrated,
    write_transcript,
)


@pytest.fixture(autouse=True)
def _no_real_key(monkeypatch):
    monkeypatch.setenv("CAPTION_API_KEY", "sk-only-for-this-test")


@pytest.fixture
def vidlpro(capsys):
    """Runs a command. Gives its JSON, or its error message where it `fails`."""

    def run(command, source, out, *flags, fails=False):
        words = [command, source, "--out", out, "--workers=1", "--json", *flags]
        code = main("vidlpro", "vidlpro_jax.commands", list(map(str, words)))
        printed = capsys.readouterr()
        assert code == (2 if fails else 0), printed.err
        return printed.err if fails else json.loads(printed.out)

    return run


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def clips(out):
    return [clip for split in read_info(out, "clips").counts for clip in ClipRecords(out, split)]


def test_a_messy_folder_is_accounted_for(tmp_path, vidlpro):
    source, out = write_lectures(tmp_path / "videos", 2), tmp_path / "out"
    texts = [f"=<b>{SENTENCES[4]}</b> 1 &lt; 2", "[Music]", "Hold it there. " * 10, "Good, yes."]
    lecture = source / "más" / "-手術 v1.2.mkv"
    write_transcript(write_narrated(lecture, 180, seed=7, sound=mix(1), title="Jane Roe"), texts)
    write_narrated(source / "mute.mp4", 5)
    (source / "broken.mp4").write_bytes(b"not a video")
    write_narrated(source / "notes.mp4", 5).with_suffix(".srt").write_text("Ask for subtitles.")
    for suffix in (".mp4", ".srt"):
        shutil.copy(source / f"case0{suffix}", source / f"case0 (1){suffix}")
    write_narrated(source / "case1 hd.mkv", 90, seed=1, crf=30, scale=2)
    write_narrated(source / "same words.mp4", 90, seed=9)
    for name in ("case1 hd.srt", "same words.srt"):
        shutil.copy(source / "case1.srt", source / name)

    result = vidlpro("curate", source, out)

    assert [stage["left"] for stage in result["funnel"]] == [9, 7, 6, 4, 10, 9, 7, 7, 7]
    rejected = [(r["video"].split("/")[-1], r["reason"]) for r in table(out / "rejected.csv")]
    assert rejected == [
        ("broken.mp4", "unreadable video"),
        ("case0 (1).mp4", "duplicate"),
        ("case1 hd.mkv", "duplicate"),
        ("mute.mp4", "no audio"),
        (lecture.name, "no speech (silence, music or noise)"),
        (lecture.name, "repetitive narration"),
        (lecture.name, "too few distinct words"),
        ("notes.mp4", "unreadable transcript"),
    ]
    assert (result["written"], len(result["skipped"])) == (7, len(rejected))
    operations = read_info(out, "clips").operations
    assert (len(operations["train"]), len(operations["validation"])) == (2, 2)
    (clip,) = [clip for clip in clips(out) if clip.operation == "más/-手術 v1.2"]
    assert clip.caption == clip.transcript == f"={SENTENCES[4]} 1 < 2"
    assert (clip.start_ms, clip.end_ms, len(clip.frames)) == (0, 45_000, 45)
    page = (out / "audit.html").read_text()
    assert "1 &lt; 2" in page and "repetitive narration" in page
    assert not any(b"Jane Roe" in file.read_bytes() for file in out.rglob("*") if file.is_file())


def test_only_what_changed_is_done_again(tmp_path, vidlpro, monkeypatch):
    work, extract = collections.Counter(), frame_cache.extract_frames

    def transcribe(windows, *_):
        work["videos transcribed"] += 1
        second = sum(len(samples) for _, samples in windows) // 16_000
        return [Speech(0, 900, SENTENCES[second]), Speech(50_000, 50_900, f"Step {second}.")], []

    def counting_extract(*arguments):
        for frames in extract(*arguments):
            work["clips decoded"] += 1
            yield frames

    monkeypatch.setattr(videos, "transcribe", transcribe)
    monkeypatch.setattr(videos, "copies_that_fit", lambda source: 1)
    monkeypatch.setattr(frame_cache, "extract_frames", counting_extract)
    source, out = tmp_path / "videos", tmp_path / "out"

    def add(number):
        write_narrated(source / f"{number}.mp4", 55, seed=number, sound=tone(number + 0.5))

    def work_of(*flags):
        work.clear()
        server.requests.clear()
        vidlpro("curate", source, out, "--captioner=openai", "--base_url", server.url, *flags)
        return work["videos transcribed"], len(server.requests), work["clips decoded"]

    add(1), add(2)
    with chat_server() as server:
        assert work_of() == (2, 2, 2)
        first = read_info(out, "clips").fingerprint
        assert work_of("--min_distinct_words=2") == (0, 2, 2)
        assert work_of("--caption_model=other") == (0, 2, 0)
        assert work_of("--translate") == (2, 0, 0)
        for stage in ("frames", "captions"):
            for file in (out / "cache" / stage).glob("*/*"):
                file.write_bytes(file.read_bytes()[:20])
        assert work_of() == (0, 2, 2)
        assert read_info(out, "clips").fingerprint == first
        add(3)
        assert work_of() == (1, 1, 1)
        (source / "1.mp4").rename(source / "renamed.mp4")
        assert work_of() == (0, 0, 0)
        shutil.move(write_narrated(tmp_path / "4.mp4", 55, sound=tone(4.5)), source / "2.mp4")
        assert work_of() == (1, 1, 1)


def test_nothing_is_sent_until_the_captioner_is_named_for_real(tmp_path, vidlpro):
    source, out = write_lectures(tmp_path / "videos", 2), tmp_path / "out"
    replies = {1: completion(None, refusal="No."), 2: completion("A sunny day at the beach.")}
    with chat_server(lambda number, _: replies.get(number)) as server:
        address = ["--base_url", server.url, "--concurrency=1"]
        vidlpro("curate", source, tmp_path / "plain", *address)
        plan = vidlpro("curate", source, out, *address, "--captioner=openai", "--dry_run")
        assert server.requests == [] and not (out / "records.json").exists()
        planned = list(map(json.loads, (out / "requests.jsonl").read_text().splitlines()))

        result = vidlpro("curate", source, out, *address, "--captioner=openai")
        assert [r["messages"] for r in server.requests] == [r["messages"] for r in planned]
        assert plan["requests"] == 4 and 400 < plan["input_tokens"] < 1200
        assert (result["written"], result["unanswered"], result["flagged"]) == (3, 1, 1)
        assert [bool(row["flag"]) for row in table(out / "manifest.csv")] == [True, False, False]
        assert "flagged clips (1 of 1)" in (out / "audit.html").read_text()

        assert vidlpro("curate", source, out, *address, "--captioner=openai")["written"] == 4
        assert server.narrations[4:] == server.narrations[:1]
    assert not any(b"sk-only" in file.read_bytes() for file in out.rglob("*") if file.is_file())


def test_the_manifest_can_be_edited_and_edits_are_not_lost(tmp_path, vidlpro):
    source, out = write_lectures(tmp_path / "videos", 2), tmp_path / "out"
    vidlpro("curate", source, out)
    manifest = out / "manifest.csv"
    vidlpro("prepare", manifest, tmp_path / "same")
    assert clips(tmp_path / "same") == clips(out)

    manifest.write_text(manifest.read_text().replace("Case 0 step 0.", "Corrected.", 1))
    assert "was edited" in vidlpro("curate", source, out, fails=True)
    vidlpro("prepare", manifest, tmp_path / "edited")
    assert f"Corrected. {SENTENCES[0]}" in [clip.caption for clip in clips(tmp_path / "edited")]
    vidlpro("curate", source, out, "--overwrite")
    assert "Corrected" not in manifest.read_text()


def test_another_folders_records_are_not_replaced(tmp_path, vidlpro):
    first, second = (write_lectures(tmp_path / f"all/{n}", 1, clips=1, first=n) for n in (0, 1))
    vidlpro("curate", first, tmp_path / "out")
    assert f"was curated from {first}" in vidlpro("curate", second, tmp_path / "out", fails=True)
    assert vidlpro("curate", tmp_path / "all", tmp_path / "out")["written"] == 2


def test_mistakes_are_explained(tmp_path, vidlpro):
    source = write_narrated(tmp_path / "videos" / "mute.mp4", 5).parent
    assert "mute.mp4: no audio" in vidlpro("curate", source, tmp_path / "out", fails=True)
    assert "already exists" in vidlpro("curate", source, source, fails=True)
    assert "does not exist" in vidlpro("curate", tmp_path / "absent", tmp_path / "b", fails=True)
    assert "--clip_seconds" in vidlpro("curate", source, "c", "--clip_seconds=0", fails=True)


@pytest.mark.integration
def test_a_killed_run_pays_for_nothing_twice_and_needs_no_torch(tmp_path, vidlpro):
    source, out = write_lectures(tmp_path / "videos", 4), tmp_path / "out"
    program = (
        "import sys; sys.modules.update(torch=None, whisper=None)\n"
        "from vidlpro_jax.commands import main; sys.exit(main())"
    )
    stuck = threading.Semaphore(0)

    def script(number, _):
        if number in (4, 5):
            stuck.release()
            server.closing.wait()

    with chat_server(script) as server:
        flags = ["--captioner=openai", "--base_url", server.url, "--concurrency=2"]
        command = [sys.executable, "-c", program, "curate", source, "--out", out, *flags]
        with subprocess.Popen([*command, "--workers=1"]) as process:
            try:
                assert stuck.acquire(timeout=120) and stuck.acquire(timeout=120)
                assert "Another command" in vidlpro("curate", source, out, *flags, fails=True)
            finally:
                process.kill()
        subprocess.run([*command, "--workers=2"], check=True)
        finished, again = server.narrations[:3], server.narrations[5:]
        assert len(again) == 5 and len({*finished, *again}) == 8
        vidlpro("curate", source, tmp_path / "undisturbed", *flags)
    assert clips(out) == clips(tmp_path / "undisturbed")
    assert all(clip.caption == caption_of(clip.transcript) for clip in clips(out))


@pytest.mark.integration
def test_dask_gives_the_same_records_even_if_a_worker_is_killed(tmp_path, vidlpro, monkeypatch):
    source = write_lectures(tmp_path / "videos", 4, clips=7)
    vidlpro("curate", source, tmp_path / "alone")
    expected = read_info(tmp_path / "alone", "clips").fingerprint
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with dask_cluster(tmp_path / "elsewhere") as (address, workers):
        vidlpro("curate", "videos", "both", "--scheduler", address)
        vidlpro("prepare", "both/manifest.csv", "prepared", "--scheduler", address)
        done, left_over = threading.Event(), []

        def kill_in_mid_shard():
            while not done.wait(0.005):
                # Two shards are open only while both workers are writing one.
                drafts = list(tmp_path.glob("killed/.unfinished/.*.jsonl.draft-*"))
                if len(drafts) >= 2:
                    workers[0].kill()
                    return left_over.extend(drafts)

        killer = threading.Thread(target=kill_in_mid_shard)
        killer.start()
        try:
            vidlpro("curate", "videos", "killed", "--scheduler", address)
        finally:
            done.set()
            killer.join()
        assert left_over and workers[0].poll() is not None
    for name in ("both", "prepared", "killed"):
        assert read_info(name, "clips").fingerprint == expected
    assert clips("killed") == clips("alone")

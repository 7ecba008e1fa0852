"""What is sent and when, with a tracker that keeps it all in memory."""

import collections
import json
import sys
import threading

import pytest

from surgical_jax.errors import UserError
from surgical_jax.training.config import load_config
from surgical_jax.training.storage import bucket_lease
from surgical_jax.training.storage.workdir import open_workdir
from surgical_jax.training.trackers import clients, reporter
from tests.support import buckets, toy_task


@pytest.fixture
def tracker(monkeypatch):
    class InMemory:
        steps, endings = collections.defaultdict(list), []

        def open(self, run):
            self.sent = self.steps[run.id]
            return max(self.sent, default=0)

        def log(self, points):
            self.sent += [step for step, _ in points]

        def close(self, ending, step, results):
            self.endings.append(ending)

    monkeypatch.setitem(clients.TRACKERS, "memory", InMemory)
    return InMemory


def reporting(place, report_to="memory"):
    config = load_config("vidlpro:demo", {"train.report_to": report_to})
    return reporter.Reporter(config, open_workdir(place))


def lines(count):
    return [{"step": step, "loss": 1.0} for step in range(1, count + 1)]


@pytest.mark.integration
def test_it_is_off_by_default_and_a_run_from_before_the_key_is_sent_whole(tracker, tmp_path):
    toy_task.stop_at(tmp_path, 3)
    assert not (tmp_path / "tracking.json").exists()
    record = json.loads((tmp_path / "config.json").read_text())
    del record["config"]["train"]["report_to"]
    (tmp_path / "config.json").write_text(json.dumps(record))
    for _ in range(2):
        toy_task.train(tmp_path, train__report_to="memory")
    toy_task.train(tmp_path, train__steps=7)
    toy_task.train(tmp_path, train__steps=7, train__report_to="memory")
    assert list(tracker.steps.values()) == [[1, 2, 3, 4, 5, 6, 7]]
    assert tracker.endings == ["finished"] * 2


def test_a_start_from_nothing_is_a_new_run(tracker, tmp_path):
    for count, resumed in ((2, False), (1, False), (3, True)):
        with pytest.raises(MemoryError), reporting(tmp_path) as reports:
            reports.follow(lines(count), resumed)
            raise MemoryError
    assert (list(tracker.steps.values()), tracker.endings) == ([[1, 2], [1, 2, 3]], ["failed"] * 3)


def test_a_run_in_a_bucket_keeps_its_id_on_another_machine(tracker, tmp_path, monkeypatch):
    buckets.install(tmp_path)
    monkeypatch.setattr(bucket_lease, "RENEW_SECONDS", 600)
    for count in (2, 4):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"machine{count}"))
        config = load_config("vidlpro:demo", {"train.report_to": "memory"})
        workdir = open_workdir("gs://bucket/run")
        with workdir.locked(), reporter.Reporter(config, workdir) as reports:
            reports.follow(lines(count), resumed=count > 2)
    assert list(tracker.steps.values()) == [[1, 2, 3, 4]]


def test_curves_arrive_during_the_run_and_after_an_outage(tracker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reporter, "RETRY_SECONDS", 0)
    failures, arrived, log = [OSError("down")] * 3, threading.Event(), tracker.log

    def unreliable(self, points):
        log(self, points[:1] if failures else points)
        if failures:
            raise failures.pop()
        arrived.set()

    tracker.log = unreliable
    with reporting(tmp_path) as reports:
        reports.follow(lines(5), resumed=False)
        assert arrived.wait(120)
    assert list(tracker.steps.values()) == [[1, 2, 3, 4, 5]]
    assert caplog.text.count("Could not report to memory") == 1


def test_a_tracker_that_hangs_does_not_hold_the_run(tracker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reporter, "LAST_WAIT_SECONDS", 0)
    released = threading.Event()
    tracker.log = lambda self, points: released.wait()
    with reporting(tmp_path) as reports:
        reports.follow(lines(1), resumed=False)
    released.set()
    assert "memory lacks some of this run" in caplog.text
    assert json.loads((tmp_path / "tracking.json").read_text())["complete"] == []


@pytest.mark.parametrize(
    ("report_to", "message"),
    [
        ("wanb", "Did you mean 'wandb'"),
        ("wandb", r"\.\[wandb\]"),
        ("none, mlflow", r"\.\[mlflow\]"),
    ],
)
def test_an_unknown_or_missing_tracker(report_to, message, tmp_path, monkeypatch):
    for name in clients.TRACKERS:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=message):
        reporting(tmp_path, report_to)

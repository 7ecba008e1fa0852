"""Real runs that report through the real clients."""

import http.server
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from surgical_jax.errors import UserError
from surgical_jax.training.trackers import clients, reporter
from tests.support import runs, toy_task
from tests.support.wandb_server import wandb_server

pytestmark = pytest.mark.integration
KEY = "5ec2e7" + "0" * 34


def holds_the_key(folder):
    return [p for p in folder.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]


@pytest.fixture
def wandb(monkeypatch):
    with wandb_server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield server


def assert_has_the_run(stored, workdir):
    expected = [(line["step"], line["loss"]) for line in runs.logged(workdir)]
    assert [(row["_step"], row["loss"]) for row in stored.history] == expected
    assert len(expected) == stored.summary["results/lines"] == 6
    assert stored.config["optimizer.learning_rate"] == 0.01


def test_wandb_continues_one_run_after_a_resume(wandb, tmp_path, monkeypatch, capfd, caplog):
    sent, log = [], clients.WeightsAndBiases.log
    monkeypatch.setattr(clients.WeightsAndBiases, "log", lambda *x: (sent.extend(x[1]), log(*x)))
    workdir = tmp_path / "first try"
    toy_task.stop_at(workdir, 3, train__report_to="wandb")
    (stored,) = wandb.runs.values()
    assert len(stored.history) == 3
    toy_task.train(workdir, train__report_to="wandb", train__keep_checkpoints=3)
    assert list(wandb.runs.values()) == [stored]
    assert [step for step, _ in sent] == [1, 2, 3, 4, 5, 6]
    assert_has_the_run(stored, workdir)
    assert (stored.exit_codes, stored.config["train.keep_checkpoints"]) == ([1, 0], 3)
    assert stored.settings["displayName"] == "first try"
    assert stored.settings["project"] == "surgical-jax"
    assert not holds_the_key(tmp_path)
    assert KEY not in "".join([*capfd.readouterr(), caplog.text, *wandb.received])
    assert not any(name in "".join(wandb.received) for name in ("output.log", "requirements.txt"))


def test_wandb_gets_the_last_steps_when_the_scheduler_s_signal_ends_its_helper(
    wandb, tmp_path, monkeypatch
):
    opened, before = threading.Event(), psutil.Process().children()
    log = clients.WeightsAndBiases.log
    monkeypatch.setattr(clients.WeightsAndBiases, "log", lambda *x: (log(*x), opened.set()))
    monkeypatch.setattr(reporter, "SEND_SECONDS", 0.05)

    def end_the_helper(_):
        assert opened.wait(300)
        (helper,) = (child for child in psutil.Process().children() if child not in before)
        helper.terminate()

    toy_task.train(tmp_path, toy_task.acting_at(3, end_the_helper), train__report_to="wandb")
    (stored,) = wandb.runs.values()
    assert_has_the_run(stored, tmp_path)
    assert stored.exit_codes[-1] == 0


def test_wandb_offline_sends_nothing_until_it_is_synced(wandb, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.delenv("WANDB_API_KEY")
    toy_task.stop_at(tmp_path / "run", 3, train__report_to="wandb")
    toy_task.train(tmp_path / "run", train__report_to="wandb")
    assert wandb.received == []
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    sync = [Path(sys.executable).with_name("wandb"), "sync", tmp_path / "run/wandb/latest-run"]
    subprocess.run(sync, check=True, cwd=tmp_path)
    (stored,) = wandb.runs.values()
    assert_has_the_run(stored, tmp_path / "run")


def test_wandb_without_a_key_stops_before_training(wandb, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(UserError, match="wandb login"):
        toy_task.train(tmp_path / "run", train__report_to="wandb")
    assert not (tmp_path / "run").exists() and wandb.received == []


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """A client of a store on disk, which needs no server."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    return mlflow.MlflowClient()


def only_run(client):
    (stored,) = client.search_runs([client.get_experiment_by_name("surgical-jax").experiment_id])
    return stored, [
        (x.step, x.value) for x in client.get_metric_history(stored.info.run_id, "loss")
    ]


def test_mlflow_continues_one_run_after_a_stop_and_after_a_kill(mlflow, tmp_path):
    workdir = tmp_path / "run"
    toy_task.stop_at(workdir, 3, train__report_to="mlflow")
    assert only_run(mlflow)[0].info.status == "KILLED"
    shutil.rmtree(workdir / "checkpoints" / "3")  # As after a kill, the tracker is a step ahead.
    toy_task.train(workdir, train__report_to="MLflow", train__keep_checkpoints=3)
    stored, losses = only_run(mlflow)
    assert losses == list(enumerate(runs.losses(workdir), start=1))
    assert (stored.info.status, stored.data.metrics["results/lines"]) == ("FINISHED", 6)
    assert stored.data.params["train.keep_checkpoints"] == "2"
    assert stored.data.tags["train.keep_checkpoints"] == "3"


def test_mlflow_reports_to_the_experiment_whose_id_is_set(mlflow, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment := mlflow.create_experiment("lab"))
    toy_task.train(tmp_path / "run", train__report_to="mlflow")
    assert len(mlflow.search_runs([experiment])) == 1
    assert mlflow.get_experiment_by_name("surgical-jax") is None


def test_mlflow_takes_any_label_as_a_score_s_name(mlflow):
    labels = ["Calot's triangle (1)", "a/", "..", "", "胆嚢", "long " * 100]
    scores = reporter._scores({"f1": dict.fromkeys(labels, 0.5), "note": "text", "real": True})
    run = mlflow.create_run(mlflow.create_experiment("labels")).info.run_id
    for name, value in scores.items():
        mlflow.log_metric(run, name, value)
    assert list(mlflow.get_run(run).data.metrics.values()) == [0.5] * len(labels)


def test_an_mlflow_server_that_refuses_costs_no_training_and_shows_no_key(
    mlflow, tmp_path, monkeypatch, caplog
):
    class Refusal(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403, f"Not allowed: {self.headers['Authorization']}")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Refusal) as server, monkeypatch.context() as env:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env.setenv("MLFLOW_TRACKING_URI", f"http://me:{KEY}@127.0.0.1:{server.server_port}")
        env.setenv("MLFLOW_TRACKING_TOKEN", KEY)
        toy_task.train(tmp_path / "run", train__report_to="mlflow")
        server.shutdown()
    assert "403" in caplog.text and "The same command sends the rest" in caplog.text
    assert KEY not in caplog.text and not holds_the_key(tmp_path)
    toy_task.train(tmp_path / "run", train__report_to="mlflow")
    stored, losses = only_run(mlflow)
    assert (stored.info.status, len(losses)) == ("FINISHED", 6)

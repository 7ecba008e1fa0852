import os
import sys

import pytest

from surgical_jax.training.trackers import reporter


@pytest.fixture(autouse=True)
def _no_account_and_no_telemetry(tmp_path, monkeypatch):
    """The clients see none of the developer's settings, and only loopback addresses."""
    for name in os.environ:
        if name.startswith(("WANDB_", "MLFLOW_", "DATABRICKS_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("NETRC", str(tmp_path / "home" / "netrc"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(reporter, "LAST_WAIT_SECONDS", 600)  # A busy machine is no outage.
    yield
    if sys.modules.get("wandb"):
        sys.modules["wandb"].teardown()

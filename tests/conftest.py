"""Keeps every test, and every process that it starts, on this machine's CPU.

With SURGICAL_TEST_PLATFORM=cuda they use its GPUs instead.
"""

import functools
import importlib.metadata
import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from surgical_jax.cli import OUR_PACKAGES
from surgical_jax.storage.permissions import forget_sources

PLATFORM = os.environ.get("SURGICAL_TEST_PLATFORM", "cpu")
os.environ.update(
    JAX_PLATFORMS=PLATFORM,
    XLA_PYTHON_CLIENT_PREALLOCATE="false",  # The processes that a test starts share its GPU.
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    JAX_COMPILATION_CACHE_DIR=str(Path(__file__).parents[1] / ".pytest_cache" / "xla"),
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.3",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tiny models spend their time compiling, which these flags make four times quicker."""
    if "not full" in config.option.markexpr and PLATFORM == "cpu":
        flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        # Later versions lack this one, and XLA aborts on a flag that it does not know.
        if importlib.metadata.version("jaxlib").startswith("0.10."):
            flags += " --xla_cpu_use_fusion_emitters=false"
        os.environ["XLA_FLAGS"] = flags


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whatever needs a trained model is an integration test, with no mark of its own."""
    for item in items:
        if {"tiny_run", "workdir"} & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real surgical data, which is not part of the project."""
    folder = os.environ.get("SURGICAL_TEST_DATA")
    if not folder:
        pytest.skip("SURGICAL_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """A command run in this process redirects the logs; the next test must not inherit that."""
    for package in OUR_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True


@pytest.fixture(autouse=True)
def _nothing_read_yet():
    """One test's private files must not close the next one's output."""
    forget_sources()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """`tiny_run(model)` gives the records and the workdir of a finished run on one device."""
    from tests.support import runs

    @functools.cache
    def finished(model):
        folder = tmp_path_factory.mktemp(model)
        records = runs.tiny_records(model, folder / "data")
        assert runs.train_here(model, runs.flags(model, records, folder / "run")) == 0
        return records, folder / "run"

    return finished

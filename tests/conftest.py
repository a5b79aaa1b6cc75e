import gc
import os
import sys
import weakref
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from support.isolated import isolated

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(50_000)  # a full collection walks all of torch, which takes as long as a small test


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and its subprocesses can import `support`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    )


@pytest.fixture(autouse=True)
def no_memory_of_earlier_tests(monkeypatch):
    """A process remembers what `support` has read, and reuses no run of it once one of those files has changed."""
    monkeypatch.setattr("rlpipe.system.imports._LOADED", {})
    monkeypatch.setattr("rlpipe.system.imports._CHOSEN", weakref.WeakKeyDictionary())


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()  # each run ends with a collection, which then need not walk what was there before the test


@pytest.fixture(autouse=True)
def curve_only_where_marked(request, monkeypatch):
    if not request.node.get_closest_marker("curve"):
        monkeypatch.setattr("rlpipe.session.train_run.draw_curve", lambda folder: None)


@pytest.fixture(autouse=True)
def forecast_only_where_marked(request, monkeypatch):
    if not request.node.get_closest_marker("forecast"):
        monkeypatch.setattr("rlpipe.studies.all_at_once.tell_duration", lambda *arguments: None)


@pytest.fixture(autouse=True)
def behaviour_only_where_marked(request, monkeypatch):
    """Measuring it trains two updates, which the tests that count updates would count too."""
    if not request.node.get_closest_marker("behaviour"):
        monkeypatch.setattr("rlpipe.session.findings.measure_behaviour", lambda config: None)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # only a power cut could tell, but a bad descriptor still raises


@pytest.fixture
def on_loopback_only(tmp_path_factory):
    """A command prefix and an environment under which Ray can reach nothing but loopback, and asks for nothing else."""
    prefix = isolated()
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # or Ray asks which cloud this is
    quiet = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return prefix, {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"} | quiet

import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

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
def quick_collections():
    gc.freeze()  # each run ends with a collection, which then need not walk what was there before the test


@pytest.fixture(autouse=True)
def curve_only_where_marked(request, monkeypatch):
    if not request.node.get_closest_marker("curve"):
        monkeypatch.setattr("rlpipe.experiment.api.draw_curve", lambda folder: None)


@pytest.fixture(autouse=True)
def forecast_only_where_marked(request, monkeypatch):
    if not request.node.get_closest_marker("forecast"):
        monkeypatch.setattr("rlpipe.experiment.messages.foretell", lambda *arguments: None)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)  # only a power cut could tell, but a bad descriptor still raises

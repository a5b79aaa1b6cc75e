"""`make gpu-check` has to work at the first try on a borrowed machine."""

import math
import time

import pytest
import torch

from support import ROOT


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_a_step_that_fails_crashes_or_hangs_is_reported():
    from gpu_check import attempt

    def outcome(code, seconds=600):
        found = attempt("step", ["-c", code], time.monotonic() + seconds)
        return found.passed, found.summary

    assert outcome("print('a'); print('fine')") == (True, "fine")
    assert outcome("1 / 0") == (False, "ZeroDivisionError: division by zero")
    assert not outcome("import os; os.kill(os.getpid(), 9)")[0]
    assert outcome("import time; time.sleep(600)", 0.2) == (False, "out of time")


def test_the_comparison_has_the_same_draws_on_both_sides_and_can_fail():
    from agreement import CASES, TOLERANCE, disagreement, metrics

    def of(name, **changes):
        return metrics(CASES[name] | changes, torch.device("cpu"), redraw=True)

    noisy = of("gaussian_noise")
    assert disagreement(noisy, of("gaussian_noise")) == 0
    assert disagreement(noisy, of("gaussian_noise", seed=2)) > TOLERANCE
    assert math.isnan(disagreement([{"a": 1.0, "b": 1.0}], [{"a": math.nan, "b": 1.0}]))

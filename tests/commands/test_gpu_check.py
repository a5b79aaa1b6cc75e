"""`rlpipe gpu-check` has to work at the first try on a borrowed machine."""

import math
from pathlib import Path

import pytest
import torch

from rlpipe.commands import gpu_check
from rlpipe.config.experiment import read_experiment
from rlpipe.gpu_check.agreement import TOLERANCE, built_in_stages, disagreement, learn
from rlpipe.gpu_check.steps import LARGE
from support import ROOT, cli


def test_a_step_that_fails_crashes_or_hangs_is_reported():
    def outcome(code, seconds=600):
        found = gpu_check.attempt("step", ["-c", code], seconds)
        return found.result, found.summary

    assert outcome("print('a'); print('fine')") == ("passed", "fine")
    assert outcome("1 / 0") == ("FAILED", "ZeroDivisionError: division by zero")
    assert outcome("import os; os.kill(os.getpid(), 9)") == ("FAILED", "it exited with -9")
    assert outcome("import time; time.sleep(600)", 0.2) == ("out of time", "")


def test_the_comparison_has_the_same_draws_on_both_sides_and_can_fail():
    def of(name, **changes):
        return learn(built_in_stages()[name] | changes, torch.device("cpu"), redraws=True)

    noisy = of("gaussian_noise")
    assert disagreement(noisy, of("gaussian_noise")) == 0
    assert disagreement(noisy, of("gaussian_noise", seed=2)) > TOLERANCE
    assert math.isnan(disagreement([{"a": 1.0, "b": 1.0}], [{"a": math.nan, "b": 1.0}]))


def test_each_result_is_saved_before_the_next_step_begins(monkeypatch):
    def attempt(step, arguments, seconds):
        if step.startswith("Chain"):
            raise KeyboardInterrupt
        return gpu_check.StepResult(step, "FAILED", 1, "a line\nthe cause")

    monkeypatch.setattr(gpu_check, "attempt", attempt)
    assert cli("gpu-check", "--device", "cpu").exit_code == 130
    assert "Uploading frames | FAILED" in Path("gpu-check.md").read_text()
    assert "a line\nthe cause" in Path("gpu-check.md").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_does_not_pass_for_a_check_of_one():
    assert "torch sees no GPU" in cli("gpu-check").stderr


def test_the_large_recipe_is_that_of_the_experiment():
    (ours,) = read_experiment(LARGE | {"name": "gpu", "env": LARGE["env"] | {"game": "breakout"}})
    assert ours.config == read_experiment(ROOT / "experiments/gpu.yaml")[0].config


@pytest.mark.slow
def test_its_steps_pass_on_the_cpu():
    result = cli("gpu-check", "--device=cpu", "--only=upload", "--only=chain", "--only=learners", "--only=resuming")
    assert (result.exit_code, result.stdout.count("| passed")) == (0, 4), result.output

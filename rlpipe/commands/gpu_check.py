"""Implements `rlpipe gpu-check`.

Each step is a process of its own, so that a failure, a crash or the deadline costs no other step's result.
"""

import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

import rlpipe
from rlpipe.errors import InputError, suggest
from rlpipe.gpu_check.steps import STEPS
from rlpipe.rundir.files import write_atomically
from rlpipe.system import machine
from rlpipe.system.devices import pick_device
from rlpipe.system.secrets import redact
from rlpipe.tables import as_markdown

_LARGEST_SHARE = 0.3  # of all the time, for one step


class StepResult(NamedTuple):
    """Holds how a step went. `result` is passed, FAILED, or out of time."""

    step: str
    result: str
    seconds: float
    output: str

    @property
    def summary(self) -> str:
        return self.output.strip().rpartition("\n")[2][:300]


def gpu_check(
    device_name: str, minutes: float, only: Sequence[str], report: Path, note: Callable[[str], None]
) -> tuple[str, bool]:
    """Takes the steps whose names hold any of `only`, or all. Returns the table, and whether all have passed.

    The `report` is written anew after each step, with the table and all that the failed steps have printed.
    """
    device = pick_device(device_name)
    if device_name == "auto" and device.type == "cpu":
        raise InputError("torch sees no GPU on this machine. To take the same steps on the CPU, pass --device cpu.")
    for part in only:
        if not any(part.lower() in step.lower() for step in STEPS):
            raise InputError(f'there is no step "{part}". {suggest(part, STEPS)}')
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = f"rlpipe {rlpipe.__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    title = f"{name}; {machine.processor_name()}, {machine.usable_cores()} cores; {platform.system()}; {versions}"

    deadline = time.monotonic() + 60 * minutes
    results: list[StepResult] = []
    for number, step in enumerate(STEPS):
        if only and not any(part.lower() in step.lower() for part in only):
            continue
        seconds = min(deadline - time.monotonic(), 60 * minutes * _LARGEST_SHARE)
        results.append(attempt(step, ["-m", "rlpipe.gpu_check.steps", str(number), str(device)], seconds))
        note(f"{step}: {results[-1].result}")
        failures = "".join(
            f"\n{result.step}:\n\n```text\n{result.output[-3000:]}\n```\n"
            for result in results
            if result.result == "FAILED"
        )
        write_atomically(report, _table(title, results) + failures)
    return _table(title, results), all(result.result == "passed" for result in results)


def attempt(step: str, arguments: Sequence[str], seconds: float) -> StepResult:
    """Runs Python in a folder of its own, for no longer than `seconds`."""
    if seconds <= 0:
        return StepResult(step, "out of time", 0, "")
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="rlpipe-") as scratch:
        command = [sys.executable, "-P", *arguments]
        process = subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace"
        )
        try:
            printed, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return StepResult(step, "out of time", seconds, "")
        finally:
            _end(process)
    seconds = time.monotonic() - began
    if process.returncode:
        return StepResult(step, "FAILED", seconds, redact(errors.strip() or f"it exited with {process.returncode}"))
    return StepResult(step, "passed", seconds, printed)


def _end(process: "subprocess.Popen[str]") -> None:
    """Kills a step that is still running, with its workers and compilers."""
    if process.poll() is not None:
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    process.communicate()


def _table(title: str, results: Sequence[StepResult]) -> str:
    rows = [[result.step, result.result, f"{result.seconds:.0f}", result.summary] for result in results]
    return f"{title}\n\n{as_markdown([['Step', 'Result', 'Seconds', 'Found'], *rows], align='left')}"

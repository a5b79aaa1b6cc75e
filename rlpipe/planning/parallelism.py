"""Decides how many runs share this machine under `--jobs auto`."""

import functools
import subprocess
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import gymnasium
import torch

from rlpipe import plugins
from rlpipe.rundir.provenance import kept_threads
from rlpipe.system import machine
from rlpipe.system.devices import pick_device

if TYPE_CHECKING:
    from rlpipe.planning.planned_run import PlannedRun

FEWEST_STEPS = 20_000  # in all the runs together. Fewer are trained sooner than workers are started
_MARGIN = 2  # times its estimate of memory is set aside for a run, since a plugin's own needs are not known
_RUNS_ON_A_GPU = 4  # more only wait for each other's kernels


def runs_at_once(runs: Sequence["PlannedRun"]) -> int:
    """Returns as many as the cores and the free memory hold. Several runs on a core each beat one run on several."""
    if sum(run.steps_left for run in runs) < FEWEST_STEPS or sys.platform == "win32":
        return 1
    limits = [len(runs)]
    for run in runs:
        needs, device = run.checked.memory_estimate, pick_device(run.config.device)
        limits.append(machine.usable_cores() // _cores_needed(run))
        if device.type == "cuda":
            gpus = 1 if ":" in run.config.device else torch.cuda.device_count()
            room = torch.cuda.get_device_properties(device).total_memory // (_MARGIN * needs.on_gpu)
            limits.append(gpus * max(1, min(_RUNS_ON_A_GPU, room)))
        limits.append(machine.free_memory() // (_MARGIN * (needs.host if device.type == "cuda" else needs.memory)))
    return max(1, min(limits))


def tie_to_this_process(run: "PlannedRun", imported: Collection[str] = ()) -> str | None:
    """Says why a worker might not train the run as this process would. `imported` are the caller's own imports."""
    for reference in run.config.references():
        if reference.name.startswith((plugins.UNSAVED, "__main__:")):
            return f"{plugins.short_name(reference.name)} exists only in this process"
    for module in run.checked.code.modules:
        if module in imported:
            return f"this process has imported {module}, and a worker would not see what was set in it since"
    if run.config.env.id and ":" not in run.config.env.id and not _is_gymnasiums_own(run.config.env.id):
        return f"{run.config.env.id} is registered only in this process"
    return None


def _cores_needed(run: "PlannedRun") -> int:
    config = run.config
    threads = config.threads
    if threads == "auto":
        threads = (kept_threads(run.found) if run.action in ("resume", "extend") else None) or 1
    return max(threads, config.env.num_envs if config.env.subprocesses else 1)


def _is_gymnasiums_own(env_id: str) -> bool:
    return env_id in gymnasium.registry and _spec_in_a_new_process(env_id) == repr(gymnasium.registry[env_id])


@functools.cache
def _spec_in_a_new_process(env_id: str) -> str:
    program = "import sys, gymnasium; print(gymnasium.registry.get(sys.argv[1]))"
    return subprocess.run([sys.executable, "-P", "-c", program, env_id], capture_output=True, text=True).stdout.strip()

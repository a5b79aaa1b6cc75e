"""Estimates what a run will need, before anything large is allocated."""

import math
from dataclasses import dataclass

import torch

from rlpipe.errors import InputError
from rlpipe.formatting import format_bytes
from rlpipe.learners.input_cache import bytes_to_cache
from rlpipe.preprocess.chain import BONUS_ROWS
from rlpipe.preprocess.own_loss import passes
from rlpipe.preprocess.played import STATISTICS_BATCH
from rlpipe.system import machine
from rlpipe.train.build import Assembly

_PROCESS = 400e6  # Python, torch and the emulator's library
_EMULATOR = 1e6  # one emulator
_CUDA_CONTEXT = 500_000_000  # what a process takes on a GPU before it has any tensor
_SUBPROCESS = 60e6
_COPIES_OF_A_BATCH = 6  # in float32: the stages' outputs, and the network's activations and their gradients
_ROW_OF_METRICS = 250  # bytes
_LIGHT = 2**25  # multiplications in one matrix product


@dataclass(frozen=True)
class MemoryEstimate:
    """Holds sizes in bytes. `buffer` is exact; the rest are estimates. `buffer` and `learning` are on the device."""

    buffer: int
    learning: int
    host: int
    disk: int
    drivers: str  # the settings that these depend on most

    @property
    def memory(self) -> int:
        return self.buffer + self.learning + self.host

    @property
    def on_gpu(self) -> int:
        return self.buffer + self.learning + _CUDA_CONTEXT

    def require_room(self, device: torch.device, jobs: int = 1, gpus: int = 1) -> None:
        """Refuses `jobs` parallel runs, unless they fit into this machine and the `gpus` that they share."""
        needs = [("this machine", self.memory * jobs, machine.usable_memory())]
        if device.type == "cuda":
            total = torch.cuda.get_device_properties(device).total_memory
            on_one_card = self.on_gpu * math.ceil(jobs / gpus)
            needs = [("the GPU", on_one_card, total), ("this machine", self.host * jobs, machine.usable_memory())]
        for place, needed, available in needs:
            if needed > available:
                subject = "this run needs" if jobs == 1 else f"{jobs} such runs at once need"
                raise InputError(
                    f"{subject} about {format_bytes(needed)} of memory, but {place} has {format_bytes(available)}. "
                    f"The buffer takes {format_bytes(self.buffer)}. Lower one of: {self.drivers}.",
                    ("learner",),
                )


def estimate_memory(parts: Assembly) -> MemoryEstimate:
    config, learner = parts.config, parts.learner
    lanes = config.env.num_envs // parts.ranks.size
    fields, capacity = parts.buffer_layout()
    buffer = sum(field.nbytes(capacity, lanes) for field in fields.values())
    weights = sum(tensor.nbytes for tensor in (*learner.parameters(), *learner.buffers()))

    learning = 4 * weights + _bytes_of_batches(parts, lanes) + bytes_to_cache(parts.chain, learner.rollout * lanes)
    if parts.chain.warms_up:  # the warm-up has a buffer of its own
        learning += math.ceil(buffer / (capacity * config.env.num_envs) * config.warmup_steps)

    host = _PROCESS
    if config.env.subprocesses:
        host += lanes * _SUBPROCESS
    elif config.env.game:
        host += lanes * _EMULATOR

    disk: float = 2 * 3 * weights  # two checkpoints, each with the optimiser's two moments
    disk += weights * (config.steps // (config.checkpoint.keep_every_steps or math.inf))
    disk += config.steps * parts.spaces.actions.size * (1 if parts.spaces.actions.classes else 4)
    disk += _ROW_OF_METRICS * config.steps / (learner.rollout * config.env.num_envs)
    if learner.history:
        disk += buffer * min(1, config.steps / (capacity * lanes))
    return MemoryEstimate(buffer, learning, int(host), int(disk), _drivers(parts))


def _bytes_of_batches(parts: Assembly, lanes: int) -> int:
    """Returns the most that is taken by the observations which are worked on at once."""
    chain, learner, num_envs = parts.chain, parts.learner, parts.config.env.num_envs
    rows = learner.batch_rows() * (2 if chain.augments else 1)
    for stage in chain.stages:
        if stage.is_bonus:
            rows = max(rows, BONUS_ROWS, num_envs)
        if stage.has_loss:
            rows = max(rows, min(passes(stage)[1], learner.rollout * num_envs))
    copies = rows * _COPIES_OF_A_BATCH
    if chain.warms_up:
        copies = max(copies, 2 * min(STATISTICS_BATCH, learner.rollout * lanes))
    return copies * 4 * sum(math.prod(field.shape) * field.stack for field in chain.fields.values())


def _drivers(parts: Assembly) -> str:
    config = parts.config
    settings = {f"learner.{key}": config.learner.options.get(key) for key in parts.learner.size_options}
    settings |= {f"env.{key}": getattr(config.env, key) for key in ("num_envs", "size", "color")}
    if parts.chain.warms_up:
        settings["warmup_steps"] = config.warmup_steps
    return ", ".join(f"{key} ({value})" for key, value in settings.items() if value)


def is_light(parts: Assembly) -> bool:
    """Returns whether no product is worth sharing out.

    Threads would then only wait for each other, and long on a busy CPU.
    """
    weights = list(parts.learner.parameters())
    if any(len(field.shape) > 1 for field in parts.chain.fields.values()) or any(each.ndim > 2 for each in weights):
        return False
    return parts.learner.batch_rows() * max((each.numel() for each in weights), default=0) < _LIGHT

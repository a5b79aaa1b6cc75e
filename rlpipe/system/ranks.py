"""Connects the processes that share one run under `torchrun`. With one process, nothing here does anything."""

import atexit
import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rlpipe.errors import InputError, RunError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def require_own_gpus(self, device: str) -> None:
        """Refuses a run in which two processes would be on one GPU, which NCCL does not allow."""
        if self.size == 1 or device in ("cpu", "mps") or not torch.cuda.is_available():
            return
        here, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", self.size)), torch.cuda.device_count()
        if ":" in device and here > 1:
            raise InputError(f"under torchrun, all processes would share {device}. Write device: cuda.", ("device",))
        if here > gpus:
            problem = f"torchrun has started {here} processes on this machine, but each needs a GPU, and it has {gpus}"
            raise InputError(f"{problem}. Pass --nproc-per-node {gpus}, or write device: cpu.", ("device",))

    def gather(self, tensor: Tensor, dim: int = 0) -> Tensor:
        """Returns every rank's `tensor`, joined along `dim`."""
        if self.size == 1:
            return tensor
        raw = tensor.contiguous().flatten().view(torch.uint8)  # the backends do not know every dtype
        parts = [torch.empty_like(raw) for _ in range(self.size)]
        dist.all_gather(parts, raw)
        return torch.cat([part.view(tensor.dtype).view(tensor.shape) for part in parts], dim)

    def take_from(self, owners: Tensor, rows: Tensor) -> Tensor:
        """Returns `rows` [B, ...], each as the rank that `owners` [B] names has it."""
        is_own = (owners == self.rank).view(*owners.shape, *[1] * (rows.ndim - owners.ndim))
        raw = rows.where(is_own, rows.new_zeros(())).contiguous().flatten().view(torch.uint8)
        dist.all_reduce(raw)  # a sum of bytes of which all but one are 0
        return raw.view(rows.dtype).view(rows.shape)

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replaces each float32 tensor by its mean over the ranks, in one exchange."""
        if self.size > 1 and (tensors := list(tensors)):
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            dist.all_reduce(flat)
            for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def to_host(self, *groups: Mapping[str, Tensor | float]) -> list[dict[str, float]]:
        """Returns groups of scalars as floats. All tensors come back in one copy, averaged over the ranks."""
        tensors = [value for group in groups for value in group.values() if isinstance(value, Tensor)]
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), "cpu")
        stacked = torch.stack([tensor.detach().float().reshape(()).to(device) for tensor in tensors])
        self.average([stacked])
        values = (float(f"{value:.7g}") for value in stacked.tolist())
        return [
            {name: next(values) if isinstance(value, Tensor) else float(value) for name, value in group.items()}
            for group in groups
        ]

    def share(self, value: T) -> list[T]:
        """Returns every rank's `value`, which must pickle."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        """Rank 0 alone does `work`. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        try:
            outcome = work() if self.leads else None
        except (InputError, RunError) as error:
            self.share(error)
            raise
        shared = self.share(outcome)[0]
        if isinstance(shared, InputError | RunError):
            raise shared
        return outcome if self.leads else shared  # type: ignore[return-value]


ALONE = Ranks()


def join_ranks() -> Ranks:
    """Joins the other processes that `torchrun` started, if it started any, until this one ends."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or not dist.is_torchelastic_launched():
        return ALONE
    if not dist.is_initialized():
        # Torch imports this module with the first optimiser, and its default arguments keep the group of that moment.
        # That group's threads would then outlive `destroy_process_group`, and could abort the process as it exits.
        importlib.import_module("torch.distributed.nn.functional")
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())

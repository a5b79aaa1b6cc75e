"""Decides where tensors live."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from rlpipe.errors import InputError

CPU, META = torch.device("cpu"), torch.device("meta")


Module = TypeVar("Module", bound=torch.nn.Module)


def pick_device(name: str) -> torch.device:
    """Returns the device of that name. `auto` never takes MPS, on which rlpipe has not been run."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = "cuda" if available["cuda"] else "cpu"
    device = torch.device(name)
    if not available[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f'device: torch sees no "{name}" on this machine. Use auto or cpu.', ("device",))
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


@contextmanager
def matrix_precision(precision: str) -> Iterator[None]:
    """Sets the precision of matrix products for the block.

    `tf32` lets CUDA round the factors of matrix products to 10 bits, as torch lets it in convolutions anyway.
    """
    if precision != "tf32":
        yield
        return
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def move(module: Module, device: torch.device) -> Module:
    return (module if has_float64(device) else module.float()).to(device)

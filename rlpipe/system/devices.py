"""Decides where tensors live."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlpipe.errors import InputError

CPU, META = torch.device("cpu"), torch.device("meta")


T = TypeVar("T")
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
def kernel_settings(precision: str, deterministic: bool, device: torch.device) -> Iterator[None]:
    """Chooses torch's kernels for the block, and then puts the caller's choices back.

    Only `tf32` lets CUDA round the factors of products and convolutions to 10 bits. torch has an older and a newer set
    of switches for that, and refuses to read the older unless they agree. Setting the older sets both.
    """
    backends, cudnn = torch.backends, torch.backends.cudnn
    newer: list[Any] = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [each.fp32_precision for each in newer]
    matmul_before, cudnn_before = (
        _or_default(torch.get_float32_matmul_precision, "highest"),
        _or_default(lambda: cudnn.allow_tf32, True),
    )
    choice_before = cudnn.deterministic, cudnn.benchmark
    with ExitStack() as stack:
        if deterministic and device.type == "cuda":  # a CPU's kernels are so already
            was_on = torch.are_deterministic_algorithms_enabled()
            only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, was_on, warn_only=only_warned)
            # Only this switch reaches the compiler too. It warns of an operation that has no deterministic kernel.
            torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
        try:
            torch.set_float32_matmul_precision("highest")
            backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
            if precision != "tf32":  # or they would follow torch.backends.fp32_precision
                cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"  # type: ignore[attr-defined]
            cudnn.deterministic, cudnn.benchmark = deterministic, cudnn.benchmark and not deterministic
            yield
        finally:
            torch.set_float32_matmul_precision(matmul_before)
            cudnn.allow_tf32 = cudnn_before
            cudnn.deterministic, cudnn.benchmark = choice_before
            for each, value in zip(newer, before, strict=True):
                each.fp32_precision = value


def _or_default(read: Callable[[], T], default: T) -> T:
    """Reads one of the older switches. If torch refuses, only the newer were set, and it still has its default."""
    try:
        return read()
    except RuntimeError:
        return default


class OneDevice(TorchDispatchMode):
    """Makes the meta device as strict as a GPU. By itself, it lets products, convolutions and more take CPU tensors."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if name in ("index", "index_put", "index_put_") and args[0].is_meta:  # the indices may be on the CPU
            tensors = [each for each in (args[0], *args[2:]) if isinstance(each, torch.Tensor)]
        # A GPU takes a 0-d tensor from the CPU as a number, but cannot write to one.
        written = tensors[:1] if name.endswith("_") else []
        on_cpu = any(each.is_cpu and each.ndim for each in tensors) or any(each.is_cpu for each in written)
        if on_cpu and name != "copy_" and any(each.is_meta for each in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got some on the CPU.")
        return func(*args, **kwargs)


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def move(module: Module, device: torch.device) -> Module:
    return (module if has_float64(device) else module.float()).to(device)

"""Gets a step's arrays to the device in one copy."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch

from rlpipe.buffer.batch import Batch
from rlpipe.system.devices import has_float64

_ALIGNMENT = 16  # bytes; a compiled graph copies an input that is aligned to less


class Fence(Protocol):
    """Marks a point in the device's queue, as `torch.cuda.Event` does."""

    def record(self) -> None: ...

    def synchronize(self) -> None: ...


class Uploader:
    """Packs arrays as raw bytes, largest first, into one reused host buffer and sends that to the device.

    With CUDA the host buffer is pinned and the copy does not block. A fence then keeps the next call from
    refilling the buffer before the copy has ended. The layout is fixed by the `example`.
    """

    def __init__(self, example: Mapping[str, np.ndarray], device: torch.device, fence: Fence | None = None) -> None:
        self.spans: dict[str, slice] = {}
        example = {key: array.astype(stored_dtype(array.dtype, device), copy=False) for key, array in example.items()}
        end = 0
        for key in sorted(example, key=lambda key: -example[key].nbytes):
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            end = start + example[key].nbytes
            self.spans[key] = slice(start, end)
        cuda = device.type == "cuda"
        self._fence = fence or (torch.cuda.Event() if cuda else None)
        self._host = torch.empty(end, dtype=torch.uint8, pin_memory=cuda)
        self._device = torch.empty(end, dtype=torch.uint8, device=device)
        self._staged: dict[str, np.ndarray] = {}
        self.uploaded: Batch = {}
        for key, array in example.items():
            self._staged[key] = self._host.numpy()[self.spans[key]].view(array.dtype).reshape(array.shape)
            self.uploaded[key] = self._device[self.spans[key]].view(torch_dtype(array.dtype)).view(array.shape)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Batch:
        """Returns the arrays on the device. They are views, which the next call overwrites."""
        if self._fence:
            self._fence.synchronize()
        for key, staged in self._staged.items():
            np.copyto(staged, arrays[key], casting="same_kind" if staged.dtype == np.float32 else "no")
        self._device.copy_(self._host, non_blocking=self._fence is not None)
        if self._fence:
            with torch.cuda.device_of(self._device):  # an event goes into the current device's queue
                self._fence.record()
        return self.uploaded


def stored_dtype(dtype: np.dtype, device: torch.device) -> np.dtype:
    return np.dtype(np.float32) if dtype == np.float64 and not has_float64(device) else dtype


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype

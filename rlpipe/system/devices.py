"""Where tensors live."""

import torch

from rlpipe.errors import InputError

CPU, META = torch.device("cpu"), torch.device("meta")


def pick_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in available if available[kind]) if name == "auto" else name)
    if not available[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f'device: torch sees no "{name}" on this machine. Use auto or cpu.', ("device",))
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device

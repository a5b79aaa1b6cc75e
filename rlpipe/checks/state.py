"""Seeing whether anything that a preprocessor holds has changed."""

import hashlib
import pickle
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rlpipe.preprocess.chain import Chain


def holdings(chain: Chain) -> Iterator[tuple[str, Any]]:
    """Everything that the plugin holds: plain attributes, buffers and parameters, its submodules' too."""
    ours = vars(torch.nn.Module()).keys()
    for prefix, module in chain.stages[0].plugin.named_modules():
        held = {name: value for name, value in vars(module).items() if name not in ours}
        for name, value in (
            *held.items(),
            *module.named_buffers(recurse=False),
            *module.named_parameters(recurse=False),
        ):
            yield f"{prefix}.{name}".lstrip("."), value


def fingerprints(chain: Chain) -> dict[str, str]:
    def fingerprint(value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return fingerprint(value.get_state())
        if isinstance(value, Tensor):
            return hashlib.sha256(value.detach().double().numpy().tobytes()).digest()
        if isinstance(value, list | tuple | dict):
            return [fingerprint(item) for item in (value.items() if isinstance(value, dict) else value)]
        try:
            return pickle.dumps(value)
        except Exception:  # such as a lambda, which has no state to speak of
            return type(value).__name__

    return {name: repr(fingerprint(value)) for name, value in holdings(chain)}


def changes(before: dict[str, str], after: dict[str, str], among: dict[str, str] | None = None) -> str:
    """The attributes that differ. With `among`, only those that `before` also has different from it."""
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return ", ".join(f"self.{name}" for name in names if among is None or among.get(name) != before.get(name))

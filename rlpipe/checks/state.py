"""Seeing whether anything that a preprocessor holds has changed."""

from collections.abc import Iterator
from typing import Any

import torch

from rlpipe.checks.bench import subject
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.state import digest_of


def holdings(chain: Chain) -> Iterator[tuple[str, Any]]:
    """Yields everything that the plugin holds: plain attributes, buffers and parameters, its submodules' too."""
    ours = vars(torch.nn.Module()).keys()
    for prefix, module in subject(chain).plugin.named_modules():
        held = {name: value for name, value in vars(module).items() if name not in ours}
        held |= dict(module.named_buffers(recurse=False))
        held |= {name: value.detach() for name, value in module.named_parameters(recurse=False)}
        for name, value in held.items():
            yield f"{prefix}.{name}".lstrip("."), value


def fingerprints(chain: Chain) -> dict[str, bytes]:
    found = {}
    for name, value in holdings(chain):
        is_helper = hasattr(value, "load_state_dict") and not isinstance(value, type)
        found[name] = digest_of(value.state_dict() if is_helper else value)
    return found


def changes(before: dict[str, bytes], after: dict[str, bytes], among: dict[str, bytes] | None = None) -> str:
    """Names the attributes that differ. With `among`, only those that `before` also has different from it."""
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return ", ".join(f"self.{name}" for name in names if among is None or among.get(name) != before.get(name))

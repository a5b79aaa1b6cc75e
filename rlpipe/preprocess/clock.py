"""Tells preprocessors how far training has come."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlpipe.errors import InputError


class Clock:
    """Counts the steps of training. It is 0 during the warm-up, and moves only between two updates.

    Args:
        length: The steps after which `fraction` is 1. In a run that is `learner.anneal_steps`, or else `steps`.

    Attributes:
        step: A 0-d int64 tensor on the device: the steps over all environments so far.
        step_on_host: The same as a Python number.
    """

    def __init__(self, length: int | None = None, device: torch.device | str = "cpu") -> None:
        self.length = length
        self.step_on_host = 0
        self.step = torch.zeros((), dtype=torch.int64, device=device)
        self._fraction = torch.zeros((), device=device)
        for tensor in (self.step, self._fraction):
            vars(tensor)["of_the_clock"] = True

    @property
    def fraction(self) -> Tensor:
        """Returns `step` over `length`, from 0 to 1, as a 0-d float32 tensor on the device."""
        if self.length is None:
            raise InputError("a stage reads clock.fraction, which needs the budget. Pass steps= to the Chain.")
        return self._fraction

    def set(self, step: int) -> None:
        """Changes both tensors in place, since plugins and compiled graphs hold on to them."""
        self.step_on_host = step
        self.step.fill_(step)
        if self.length:
            self._fraction.fill_(min(step / self.length, 1.0))

    def save(self) -> dict[str, Any]:
        return {"step": self.step_on_host, "fraction": self._fraction.clone()}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.set(saved["step"])
        self._fraction.fill_(float(saved["fraction"]))

    def is_held_by(self, plugin: nn.Module) -> bool:
        """Returns whether a plugin has kept the clock, one of its tensors, or the context that has it."""
        values = [*plugin.buffers(), *(value for module in plugin.modules() for value in vars(module).values())]
        return any(value is self or is_clock_tensor(value) or getattr(value, "clock", None) is self for value in values)


def is_clock_tensor(value: object) -> bool:
    """Returns whether a value is one of a clock's own tensors, which is no state of the plugin that holds it."""
    return isinstance(value, Tensor) and "of_the_clock" in vars(value)

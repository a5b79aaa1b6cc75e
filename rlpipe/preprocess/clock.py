"""Tells preprocessors how far training has come."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Clock:
    """Counts the steps of training. It is 0 during the warm-up, and moves only between two updates.

    Attributes:
        step: A 0-d int64 tensor on the device: the steps over all environments so far.
        fraction: A 0-d float32 tensor on the device: `step` as a share of the schedules' length, from 0 to 1. That
            length is `learner.anneal_steps`, or else the run's `steps`.
    """

    def __init__(self, device: torch.device, length: int = 1) -> None:
        self.length = length
        self.step = torch.zeros((), dtype=torch.int64, device=device)
        self.fraction = torch.zeros((), device=device)
        for hand in (self.step, self.fraction):
            vars(hand)["of_the_clock"] = True

    def set(self, step: int) -> None:
        """Changes both tensors in place, since plugins and compiled graphs hold on to them."""
        self.step.fill_(step)
        self.fraction.fill_(min(step / self.length, 1.0))

    def save(self) -> dict[str, Tensor]:
        return {"step": self.step.clone(), "fraction": self.fraction.clone()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, value in saved.items():
            getattr(self, name).copy_(value)

    def is_held_by(self, plugin: nn.Module) -> bool:
        """Returns whether a plugin has kept the clock, one of its tensors, or the context that has it."""
        values = [*plugin.buffers(), *(value for module in plugin.modules() for value in vars(module).values())]
        return any(value is self or is_hand(value) or getattr(value, "clock", None) is self for value in values)


def is_hand(value: object) -> bool:
    """Returns whether a value is one of a clock's own tensors, which is no state of the plugin that holds it."""
    return isinstance(value, Tensor) and "of_the_clock" in vars(value)

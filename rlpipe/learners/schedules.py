"""Values that fall over a run."""

import math
from typing import Literal

Schedule = Literal["constant", "linear", "cosine"]


def scheduled(start: float, schedule: Schedule, elapsed: float) -> float:
    """The value once the share `elapsed` of the schedule has passed. All but `constant` end at 0 and stay there."""
    elapsed = min(elapsed, 1.0)
    return start * {"constant": 1.0, "linear": 1 - elapsed, "cosine": (1 + math.cos(math.pi * elapsed)) / 2}[schedule]

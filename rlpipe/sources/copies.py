"""Finds run folders that are copies of one another, so that a copy does not count as another seed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlpipe.sources.run import Run


def without_copies(runs: Sequence[Run]) -> list[Run]:
    """Keeps one of each run of a variant, with a warning that names its copies."""
    kept: dict[int, Run] = {}  # by position
    positions: dict[tuple[str, str, bytes], list[int]] = {}  # of the kept runs that have the same scores
    originals_first = sorted(enumerate(runs), key=lambda item: _has_moved(item[1]))
    for position, run in originals_first:
        alike = positions.setdefault((run.variant, run.game, run.episodes["score"].tobytes()), []) if run.record else []
        original = next((each for each in alike if is_copy(run, kept[each])), None)
        if original is None:
            kept[position] = run
            alike.append(position)
        else:
            warning = f"{run.path} is a copy of {kept[original].path}, and counts once."
            kept[original] = replace(kept[original], warnings=(*kept[original].warnings, warning))
    return [kept[position] for position in sorted(kept)]


def is_copy(one: Run, other: Run) -> bool:
    """Returns whether two of rlpipe's own runs are one run, whatever their folders are called."""
    if not one.record or not other.record or "seed" not in one.record.model_fields_set:
        return False
    if (one.game, one.record.seed) != (other.game, other.record.seed):
        return False
    return all(np.array_equal(one.episodes[column], other.episodes[column]) for column in ("step", "score"))


def _has_moved(run: Run) -> bool:
    return run.record is not None and run.record.seed != run.seed

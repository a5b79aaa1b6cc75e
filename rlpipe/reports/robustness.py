"""Measures how much of its score each variant keeps under each condition."""

from typing import NamedTuple

import numpy as np

from rlpipe.comparison.study import Study, sentence
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.config.strengths import strength_of
from rlpipe.scores.human import normalize, reference_scores
from rlpipe.scores.statistics import bootstrap, iqm, share_kept
from rlpipe.verdict.interval import Interval

_UNKNOWN = Interval(*np.full(3, np.nan))


class Robustness(NamedTuple):
    """Holds each variant's scores under each condition.

    `scores` and `kept` go by condition, then by variant. What was not played, or means nothing, is NaN.
    """

    games: list[str]
    normalized: bool
    scores: dict[str, dict[str, Interval]]
    kept: dict[str, dict[str, Interval]]
    caveats: list[str]

    @property
    def definition(self) -> str:
        score = "human-normalised score, in which random play is 0," if self.normalized else "score"
        return (
            f"The share kept is the IQM of the {score} under a condition, divided by that of the same runs as they "
            "were trained. Its interval redraws each run with all its scores."
        )


def measure_robustness(study: Study) -> Robustness | None:
    """Measures the share that each variant keeps.

    Each condition is measured on the runs that have been played under it, if they cover all the games.
    """
    own = [run for run in study.runs if DEFAULT_CONDITION in study.conditions(run)]
    played = {name for run in own for name in study.conditions(run)} - {DEFAULT_CONDITION}
    names = sorted(played, key=lambda name: strength_of(name) or (name,))
    if not names:
        return None
    variants = list(dict.fromkeys(run.variant for run in own))
    cells = {(run.variant, run.game) for run in own}
    common = [game for game in study.games if all((variant, game) in cells for variant in variants)]
    rated = [game for game in common if game in reference_scores()]
    result = Robustness(rated or common, bool(rated), {}, {}, [])

    def samples(variant: str, name: str) -> list[np.ndarray]:
        """Returns for each game [2, seeds]: the scores as trained, and under the condition."""
        found = []
        for game in result.games:
            played = [study.conditions(run) for run in own if (run.variant, run.game) == (variant, game)]
            pairs = np.array([[each[DEFAULT_CONDITION].score, each[name].score] for each in played if name in each]).T
            found.append(normalize(game, pairs) if rated else pairs)
        return found

    shaky: dict[str, None] = {}
    for name in (DEFAULT_CONDITION, *names):
        if not common:
            break
        scores, kept = dict.fromkeys(variants, _UNKNOWN), dict.fromkeys(variants, _UNKNOWN)
        for variant in variants:
            if all(map(len, pairs := samples(variant, name))):
                scores[variant], kept[variant] = (
                    Interval(*(part[1] for part in bootstrap(each, pairs))) for each in (iqm, share_kept)
                )
                if np.isnan(kept[variant]).any():
                    shaky[variant] = None
        if any(each is not _UNKNOWN for each in scores.values()):
            result.scores[name], result.kept[name] = scores, kept
    result.kept.pop(DEFAULT_CONDITION, None)

    for name in names:
        lacking = [run.name for run in own if name not in study.conditions(run)]
        if len(lacking) > len(own) / 2:
            result.caveats.extend(
                sentence(f'Played under "{name}" are only', (run.name for run in own if run.name not in lacking))
            )
        else:
            result.caveats.extend(sentence(f'Not played under "{name}"', lacking))
    floor = "random play" if rated else "0"
    result.caveats.extend(sentence(f"Not clearly above {floor}, so the share kept has no interval, or no value", shaky))
    return result

"""How much of its score each variant keeps under each condition."""

from typing import NamedTuple

import numpy as np

from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.report.study import Study, sentence
from rlpipe.results.statistics import Estimate, Scores, bootstrap, iqm


class Robustness(NamedTuple):
    """`scores` and `kept` go by condition, then by variant. A share that means nothing is a NaN."""

    games: list[str]
    normalized: bool
    scores: dict[str, dict[str, Estimate]]
    kept: dict[str, dict[str, Estimate]]
    caveats: list[str]

    @property
    def definition(self) -> str:
        score = "human-normalised score, in which random play is 0," if self.normalized else "score"
        return (
            f"The share kept is the IQM of the {score} under a condition, divided by that of the same runs as they "
            "were trained. Its interval redraws each run with all its scores."
        )


def measure_robustness(study: Study) -> Robustness | None:
    """Over the runs that have been played under every condition, if there are several."""
    own = [run for run in study.runs if study.conditions(run)]
    names = list(dict.fromkeys([DEFAULT_CONDITION, *sorted({name for run in own for name in study.conditions(run)})]))
    if len(names) < 2:
        return None
    cells: dict[str, dict[str, list[list[float]]]] = {}
    lacking = []
    for run in own:
        if absent := [name for name in names if name not in study.conditions(run)]:
            lacking.append(f"{run.name} ({', '.join(absent)})")
        else:
            scores = [study.conditions(run)[name].score for name in names]
            cells.setdefault(run.variant, {}).setdefault(run.game, []).append(scores)
    common = [game for game in study.games if cells and all(game in games for games in cells.values())]
    rated = [game for game in common if game in reference_scores()]
    result = Robustness(
        rated or common, bool(rated), {}, {}, sentence("Robustness leaves out, for want of games", lacking)
    )
    for variant, games in cells.items() if common else ():
        raw = {game: np.array(games[game]).T for game in result.games}  # [conditions, seeds]
        samples = [normalize(game, scores) if rated else scores for game, scores in raw.items()]
        for table, estimate in ((result.scores, bootstrap(iqm, samples)), (result.kept, bootstrap(_kept, samples))):
            for row, name in enumerate(names):
                table.setdefault(name, {})[variant] = Estimate(*(part[row] for part in estimate))
    shaky = (variant for variant, kept in result.kept.pop(DEFAULT_CONDITION, {}).items() if np.isnan(kept).any())
    floor = "random play" if rated else "0"
    result.caveats.extend(sentence(f"Not clearly above {floor}, so the share kept has no interval, or no value", shaky))
    return result


def _kept(scores: Scores) -> np.ndarray:
    levels = iqm(scores)
    return levels / np.where(levels[..., :1] > 0, levels[..., :1], np.nan)

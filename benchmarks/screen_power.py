"""Measures what the plan of `screen` finds, and how often it errs, by resampling real runs.

Each trial deals four runs of each game to the "idea", changes them in a known way, and sets them against other runs.
The runs are the stored baseline's, and those of each agent in any score table that is given. Such a table needs 100
runs a game: half choose the agent's eight steadiest games, and the other half are judged.
"""

import argparse
from collections.abc import Callable

import numpy as np
from common import print_table
from made_up_study import outcome

from rlpipe.comparison.study import Study
from rlpipe.config.commands import as_fraction
from rlpipe.config.layers import PRESET_FOLDER, PRESETS, load
from rlpipe.config.sections import read_compare
from rlpipe.sources.load import read_sources
from rlpipe.verdict import plan_looks

SCREEN = read_compare(load(PRESETS["screen"]))
MARGIN = as_fraction(SCREEN.margin)
LOOKS = plan_looks(SCREEN.max_seeds, from_one_seed=True)
GAMES = 8
STORED_SEEDS = 32
DIFFERS = ("better", "worse")

# Takes the idea's runs [games, seeds] and each game's mean [games, 1]. All are scores above random play.
Change = Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]


def times(*factors: float) -> Change:
    """The factors are spread over the games at random."""
    return lambda rng, runs, means: runs * rng.permutation(np.resize(factors, GAMES))[:, None]


def twice_as_noisy(rng: np.random.Generator, runs: np.ndarray, means: np.ndarray) -> np.ndarray:
    return means + 2 * (runs - means)


def collapsing(rng: np.random.Generator, runs: np.ndarray, means: np.ndarray) -> np.ndarray:
    return runs * (rng.random(runs.shape) > 0.1) / 0.9


# Each row's change, the verdicts that it counts, and the most seeds that they may take.
ROWS: dict[str, tuple[Change, tuple[str, ...], int]] = {
    "A loss of 40% is found from 8 runs": (times(0.6), ("worse",), 1),
    "The same, from 10% to 70% by game": (times(*np.linspace(0.9, 0.3, GAMES)), ("worse",), 1),
    "The same, as 80% on half of the games": (times(1, 0.2), ("worse",), 1),
    "A loss of 25% is found by 16 runs": (times(0.75), ("worse",), 2),
    "A loss of 12% is found by 32 runs": (times(0.88), ("worse",), 4),
    "Equal methods are called `equivalent`": (times(1), ("equivalent",), 4),
    "Equal methods are called `better` or `worse`": (times(1), DIFFERS, 4),
    "The same, where the idea is twice as noisy": (twice_as_noisy, DIFFERS, 4),
    "The same, where one run in ten collapses": (collapsing, DIFFERS, 4),
    "A loss of the margin's size is called `equivalent`": (times(1 - MARGIN), ("equivalent",), 4),
    "A gain of the margin's size is called `equivalent`": (times(1 + MARGIN), ("equivalent",), 4),
}


def rate(runs: np.ndarray, row: str, trials: int) -> float:
    """`runs` are [games, runs]. No run is dealt to both sides."""
    change, verdicts, most_seeds = ROWS[row]
    rng = np.random.default_rng(0)
    looks = [look for look in LOOKS if look.seeds <= most_seeds]
    count = 0
    for _ in range(trials):
        idea, baseline = np.split(rng.permuted(runs, axis=-1), [SCREEN.max_seeds], axis=-1)
        idea = change(rng, idea, runs.mean(-1, keepdims=True))
        count += outcome(idea, baseline[:, :STORED_SEEDS], looks, margin=MARGIN, known=True)[0] in verdicts
    return count / trials


def steadiest_games(runs: np.ndarray) -> np.ndarray:
    """Returns the positions of the games whose scores above random play have the least spread, for their mean."""
    above = np.maximum(runs, 0)
    return np.argsort(above.std(-1) / np.maximum(above.mean(-1), 1e-12) + (above.mean(-1) == 0))[:GAMES]


def finds_better(better: np.ndarray, worse: np.ndarray, seeds: int, trials: int) -> float:
    """In one look, on the steadiest games of the worse agent."""
    chosen_on, judged = np.split(worse, 2, axis=-1)
    games = steadiest_games(chosen_on)
    rng = np.random.default_rng(0)
    count = 0
    for _ in range(trials):
        idea, baseline = rng.permuted(better[games], axis=-1), rng.permuted(judged[games], axis=-1)
        count += outcome(idea[:, :seeds], baseline[:, :STORED_SEEDS])[0] == "better"
    return count / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", help="A score table with 100 runs of each agent on each game.")
    parser.add_argument("--pair", nargs=2, action="append", default=[], metavar=("BETTER", "WORSE"))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--table-only", action="store_true", help="Leave out the stored baseline.")
    arguments = parser.parse_args()

    populations = {}
    if not arguments.table_only:
        stored = Study(read_sources([PRESET_FOLDER / "screen.csv"]), score=SCREEN.score)
        populations["The stored runs"] = np.array(stored.normalized("baseline"))
    agents = {}
    if arguments.table:
        study = Study(read_sources([arguments.table]))
        agents = {agent: np.array(study.normalized(agent)) for agent in study.variants}
    for agent, runs in agents.items():
        chosen_on, judged = np.split(runs, 2, axis=-1)
        populations[agent] = judged[steadiest_games(chosen_on)]

    spreads = (np.sqrt(np.mean(runs.var(-1, ddof=1) / runs.mean(-1) ** 2)) for runs in populations.values())
    rows = [["", *populations], ["Spread of a run", *(f"{spread:.0%}" for spread in spreads)]]
    rows += [[row, *(f"{rate(runs, row, arguments.trials):.1%}" for runs in populations.values())] for row in ROWS]
    print_table(rows)
    if arguments.pair:
        rows = [["Runs of the idea", "8", "16", "32"]]
        for better, worse in arguments.pair:
            rates = (finds_better(agents[better], agents[worse], seeds, arguments.trials) for seeds in (1, 2, 4))
            rows.append([f"{better} over {worse}", *(f"{share:.0%}" for share in rates)])
        print()
        print_table(rows)


if __name__ == "__main__":
    main()

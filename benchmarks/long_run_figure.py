"""Draws the long run of `standard` on Breakout: its score beside published ones, and its memory."""

import itertools
from pathlib import Path

from common import PUBLISHED, read_log
from long_run import MEMORY, NAME
from matplotlib.axes import Axes

from rlpipe.plots.figures import PAGE, count_ticks, figure
from rlpipe.plots.palette import COLOURS
from rlpipe.plots.smoothing import Curve, smooth
from rlpipe.sources.load import read_sources

STEPS = 10_000_000
EPISODES = 100  # that each point of the curve is the mean of
# The scores of other programs' PPO, by step. docs/evidence/scores.md says where each is from.
PEERS = {
    "CleanRL": {1_000_000: 19, 2_000_000: 49, 5_000_000: 205, STEPS: 414.7},
    "OpenAI Baselines": {STEPS: 406.6},
    "The RL Zoo": {STEPS: 398.0},
}


def score_curve() -> Curve:
    (run,) = read_sources([PUBLISHED / NAME])
    return smooth(Curve(run.episodes["step"], run.episodes["score"], run.end), EPISODES)


def draw_scores(axes: Axes) -> None:
    curve = score_curve()
    axes.plot(curve.x, curve.y, color=COLOURS[0], linewidth=0.9, label="standard")
    for (peer, scores), colour, marker in zip(PEERS.items(), COLOURS[1:], "s^o", strict=False):
        axes.plot(list(scores), list(scores.values()), marker, color=colour, markerfacecolor="none", label=peer)
    axes.set_ylabel(f"score, over the last {EPISODES} episodes")


def draw_memory(axes: Axes) -> None:
    """Draws a line for each process, so that a gap is a resume."""
    samples = read_log(PUBLISHED, MEMORY)
    for _, group in itertools.groupby(samples, key=lambda sample: sample["began_at"]):
        of_process = list(group)
        steps = [sample["step"] for sample in of_process]
        axes.plot(steps, [sample["megabytes"] for sample in of_process], color=COLOURS[0])
    axes.set_ylim(top=1.3 * max(sample["megabytes"] for sample in samples))
    axes.set_ylabel("resident memory (MB)")


def draw_long_run(path: Path) -> None:
    with figure([path], PAGE, 2.6) as canvas:
        scores, memory = canvas.subplots(1, 2, width_ratios=[3, 2])
        draw_scores(scores)
        draw_memory(memory)
        for axes in (scores, memory):
            axes.set_xlim(0, 1.03 * STEPS)
            axes.set_ylim(bottom=0)
            axes.set_xlabel("agent steps")
            count_ticks(axes.xaxis)
        canvas.legend(loc="outside lower center", ncols=1 + len(PEERS))

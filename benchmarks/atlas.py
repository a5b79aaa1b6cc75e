"""Draws the atlas: each screened idea's change from the baseline, with its interval."""

from pathlib import Path

from common import PUBLISHED
from matplotlib.ticker import PercentFormatter

import rlpipe
from rlpipe.plots.figures import PAGE, figure
from rlpipe.plots.palette import COLOURS

ATLAS = PUBLISHED / "atlas"
LABELS = {
    "no_standardizing": "No standardising",
    "no_difference": "No frame differences",
    "no_clipping": "No reward clipping",
    "no_life_penalty": "No life penalty",
    "color": "Colour",
    "size_84": "84 \N{MULTIPLICATION SIGN} 84 frames",
    "no_max_pool": "No max-pooling",
    "scale_reward": "Rewards scaled, not clipped",
    "squash": "Square root of the input",
    "random_shift": "Random shifts",
    "rnd": "RND bonus",
    "edges": "Sobel edges",
}
VERDICT_COLOURS = {"better": COLOURS[2], "worse": COLOURS[1], "equivalent": COLOURS[0], "undecided": "#666666"}


def draw_atlas(path: Path) -> None:
    verdicts = sorted(rlpipe.compare(ATLAS), key=lambda verdict: verdict.change)
    rows = range(len(verdicts))
    with figure([path], PAGE, 0.55 + 0.2 * len(verdicts)) as canvas:
        axes = canvas.add_subplot()
        axes.axvspan(-verdicts[0].margin, verdicts[0].margin, color="#eeeeee", linewidth=0, zorder=0)
        axes.axvline(0, color="#555555", linewidth=0.6)
        for row, verdict in zip(rows, verdicts, strict=True):
            colour = VERDICT_COLOURS[verdict.verdict]
            axes.plot([verdict.change_low, verdict.change_high], [row, row], color=colour)
            axes.plot(verdict.change, row, "o", color=colour, markersize=4)
            outcome = f"{verdict.verdict}, {verdict.runs} runs"
            axes.text(1.01, row, outcome, color=colour, va="center", transform=axes.get_yaxis_transform())
        axes.set_yticks(rows, [LABELS[verdict.variant] for verdict in verdicts])
        axes.set_ylim(-0.6, len(verdicts) - 0.4)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlabel("Change in the score above random play, with its 95% interval; grey is the margin")

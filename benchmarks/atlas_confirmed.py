"""Sets the screen's verdict on an idea beside that of `confirm`, and draws one change against the other."""

from pathlib import Path

from atlas import ATLAS, LABELS
from common import PUBLISHED
from matplotlib.ticker import MultipleLocator, PercentFormatter

import rlpipe
from rlpipe.plots.figures import PAGE, figure
from rlpipe.plots.palette import COLOURS, as_dot, line_styles
from rlpipe.verdict.result import Verdict

CONFIRMED = PUBLISHED / "atlas_confirmed"


def paired_verdicts() -> list[tuple[Verdict, Verdict]]:
    """Returns the screen's verdict and that of `confirm` on each idea that has both, with the screen's best first."""
    screened = {verdict.variant: verdict for verdict in rlpipe.compare(ATLAS)}
    pairs = [(screened[verdict.variant], verdict) for verdict in rlpipe.compare(CONFIRMED)]
    return sorted(pairs, key=lambda pair: pair[0].change, reverse=True)


def draw_confirmed(path: Path) -> None:
    pairs = paired_verdicts()
    styles = line_styles({screened.variant: place for place, (screened, _) in enumerate(pairs)}, COLOURS)
    with figure([path], PAGE, 3.2) as canvas:
        axes = canvas.add_subplot()
        axes.axhline(0, color="#555555", linewidth=0.6)
        axes.axvline(0, color="#555555", linewidth=0.6)
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.6, linestyle="--", label="The same change in both")
        for screened, confirmed in pairs:
            style = as_dot(styles[screened.variant])
            colour = style["color"]
            x = screened.change
            y = confirmed.change
            axes.plot([screened.change_low, screened.change_high], [y, y], color=colour, linewidth=0.8)
            axes.plot([x, x], [confirmed.change_low, confirmed.change_high], color=colour, linewidth=0.8)
            axes.plot(x, y, markersize=5, label=LABELS[screened.variant], **style)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MultipleLocator(0.2))
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlabel("Change under screen, at 100k steps")
        axes.set_ylabel("Change under confirm, at 500k steps")
        canvas.legend(loc="outside right center")

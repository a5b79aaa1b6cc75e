"""Picks what tells variants apart in a figure: a colour, and for print in grey, a marker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpipe.sources.run import Run

Style = dict[str, Any]

# Okabe and Ito's palette less its faint yellow, then five of Tol's. Both allow for colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
COLOURS += ("#882255", "#999933", "#332288", "#44AA99", "#888888")  # type: ignore[assignment]
_MARKERS = "os^DvPX<>*phd"  # one more than the colours, so that pairs of them do not repeat soon


def palette_places(runs: Sequence[Run]) -> dict[str, int]:
    """Returns each variant's place in the palette.

    A variant of our own goes by its folder's place in its experiment, and so looks the same whichever are drawn.
    """
    homes: dict[str, Path | str] = {}
    for run in runs:
        if run.variant not in homes:
            in_tree = run.record and run.path.name.startswith("seed-")
            home = run.path.resolve().parent.parent if in_tree else None
            homes[run.variant] = home if home and home not in homes.values() else run.variant
    experiments = dict.fromkeys(home.parent for home in homes.values() if isinstance(home, Path))
    siblings = [sorted({file.parents[2] for file in each.glob("*/*/seed-*/run.json")}) for each in experiments]
    order = list(dict.fromkeys([*(folder for folders in siblings for folder in folders), *homes.values()]))
    return {variant: order.index(home) for variant, home in homes.items()}


def line_styles(places: Mapping[str, int], colours: Sequence[Any]) -> dict[str, Style]:
    """Returns each variant's colour and marker.

    Each variant's markers start at another point, so that those of curves which coincide all show.
    """
    return {
        variant: {
            "color": colours[place % len(colours)],
            "marker": _MARKERS[place % len(_MARKERS)] if len(places) > 1 else "",
            "markevery": (0.25 * ((0.3 + 0.382 * place) % 1), 0.25),
        }
        for variant, place in places.items()
    }


def as_dot(style: Style) -> Style:
    """Returns the style for a variant that has points but no line."""
    return style | {"marker": style["marker"] or "o", "linestyle": "none", "markevery": None}


def as_level(style: Style) -> Style:
    """Returns the style for a score that is drawn across a whole panel."""
    return style | {"linestyle": (0, (4, 2)), "linewidth": 0.9, "markerfacecolor": "white"}

"""The look of every figure, and saving it. Nothing here needs a display."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator
from rich.cells import cell_len

from rlpipe.config.games import find_game
from rlpipe.errors import InputError, warn
from rlpipe.formatting import format_count
from rlpipe.store.files import write_atomically

# Each format's metadata: with no date, the same results give the same file.
FORMATS: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness, less its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = ("", "o", "s", "^", "D", "v", "x")
_STYLE: Any = {
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "rlpipe",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
}


@contextmanager
def figure(paths: Sequence[Path], width: float, height: float) -> Iterator[Figure]:
    """A figure of so many inches, which is saved to all `paths` when the block ends."""
    for path in paths:
        if path.suffix.lower()[1:] not in FORMATS:
            raise InputError(f"{path}: a figure's name must end in one of .{', .'.join(FORMATS)}.")
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `_choose_fonts` says it once, and what to do
        canvas = Figure(figsize=(width, height), layout="constrained")
        yield canvas
        _choose_fonts(canvas, paths[0])
        for path in paths:
            data, dpi, kind = io.BytesIO(), min(170, 3400 / max(width, height)), path.suffix.lower()[1:]
            canvas.savefig(data, format=kind, dpi=dpi, bbox_inches="tight", pad_inches=0.08, metadata=FORMATS[kind])
            canvas.set_layout_engine("none")  # laying out is most of the cost, and holds for the other formats
            write_atomically(path, data.getbuffer())


def line_styles(variants: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour for each variant, and a marker too once the colours have run out."""
    return {
        variant: {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index // len(COLOURS) % len(_MARKERS)]}
        for index, variant in enumerate(variants)
    }


def as_dot(style: dict[str, Any]) -> dict[str, Any]:
    """For the legend of a variant that has points but no line."""
    return style | {"marker": "o", "linestyle": "none"}


def add_legend(canvas: Figure, styles: dict[str, dict[str, Any]], note: str | None = None) -> None:
    """Below the panels, in as many columns as fit. `styles` maps each label to its line's style."""
    columns = max(1, int(canvas.get_figwidth() / (0.075 * max(map(cell_len, styles)) + 0.7)))
    canvas.set_figheight(
        canvas.get_figheight() + 0.2 * (math.ceil(len(styles) / columns) - 1)
    )  # the panels keep theirs
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = canvas.legend(
        handles, list(styles), loc="outside lower center", ncols=columns, title=note, title_fontsize=8
    )
    legend.get_title().set_color("#555555")


def count_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))


def game_title(game: str) -> str:
    return game.replace("_", " ").title() if find_game(game) == game else game


def _choose_fonts(canvas: Figure, path: Path) -> None:
    """Adds installed fonts for the letters that the usual one lacks, such as Chinese and Japanese ones."""
    texts, families = canvas.findobj(Text), list(matplotlib.rcParams["font.family"])
    missing = {letter for text in texts for letter in text.get_text() if not letter.isascii()}
    if not (missing := _lacking(font_manager.findfont(font_manager.FontProperties()), missing)):
        return
    for entry in font_manager.fontManager.ttflist:
        if missing and "Last Resort" not in entry.name and (left := _lacking(entry.fname, missing)) != missing:
            families, missing = [*families, entry.name], left
    for text in texts:
        text.set_fontfamily(families)
    if missing:
        advice = (
            f"Install one, such as Noto Sans CJK, and delete {matplotlib.get_cachedir()}, or relabel with LABEL=PATH"
        )
        warn(f"no font here has the letters {''.join(sorted(missing)[:20])}, so {path.stem} shows boxes. {advice}.")


def _lacking(font_file: str, letters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_file)
    except (OSError, RuntimeError):  # matplotlib's list of fonts may be out of date
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}

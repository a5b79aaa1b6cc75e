"""Sets the look of every figure, and saves it. Nothing here needs a display."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from rich.cells import cell_len

from rlpipe.config.games import SUITES, find_game
from rlpipe.errors import InputError, suggest, warn
from rlpipe.formatting import format_count
from rlpipe.plots import palette
from rlpipe.plots.palette import COLOURS, Style, as_level
from rlpipe.rundir.files import write_atomically

COLUMN, PAGE = 3.25, 6.75  # inches, in a paper of two columns
# Each format's metadata: with no date, the same results give the same file.
FORMATS: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE: Any = {
    "axes.titley": 1.0,  # finding room for each title is slow, and nothing stands above a panel
    "font.size": 8,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.titlesize": "medium",
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "savefig.dpi": 300,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.borderaxespad": 0.2,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.6,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("major.size", 2), ("major.pad", 2))},
}
# matplotlib takes the letters that the usual font lacks, such as Chinese, Japanese and Korean ones, from these.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Source Han Sans", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "IPAGothic", "NanumGothic", "Noto Sans Devanagari", "Noto Sans Thai"),
    *(
        "STIXGeneral",
        "Arial Unicode MS",
        "Hiragino Sans",
        "PingFang SC",
        "Malgun Gothic",
        "Microsoft YaHei",
        "Yu Gothic",
    ),
)
_WHATEVER_THE_STYLE: Any = {
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "pdf.use14corefonts": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rlpipe",
    "savefig.bbox": "standard",  # so that a figure has the size that was asked for
}


class FigureStyle(NamedTuple):
    """Holds a user's wishes. `size` is in inches, and `style` is one of matplotlib's, or a file."""

    size: tuple[float, float] | None = None
    font_size: float | None = None
    title: str | None = None
    style: str | Path | None = None


class _Figure(Figure):
    """Shows in a notebook without pyplot, and is saved in the style that it was drawn in."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._style = matplotlib.rcParams.copy()

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context({key: self._style[key] for key in self._style if key != "backend"}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(data := io.BytesIO(), format="png", dpi=150)
        return data.getvalue()


@contextmanager
def figure(paths: Sequence[Path], width: float, height: float, look: FigureStyle | None = None) -> Iterator[Figure]:
    """Yields a figure of the given size in inches, unless the `look` has a size.

    It is saved to all `paths` when the block ends.
    """
    look = look or FigureStyle()
    for path in paths:
        if path.suffix.lower()[1:] not in FORMATS:
            raise InputError(f"{path}: a figure's name must end in one of .{', .'.join(FORMATS)}.")
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        _use_style(look)
        warnings.filterwarnings("always", "Glyph .* missing from")
        warnings.filterwarnings("error", "constrained_layout not applied")
        canvas = _Figure(figsize=look.size or (width, height), layout="constrained")
        canvas.get_layout_engine().set(w_pad=0.025, h_pad=0.025)  # type: ignore[union-attr, call-arg]
        if look.title:
            canvas.suptitle(wrapped(look.title, canvas.get_figwidth() / 1.2))
        yield canvas
        for axes in canvas.axes:
            _skip_empty_labels(axes)
        if not look.size:  # the panels keep their room
            canvas.set_figheight(
                canvas.get_figheight() + sum(each.get_window_extent().height for each in canvas.legends) / canvas.dpi
            )
        try:
            canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
        except UserWarning:
            raise InputError("the figure has no room for its panels. Raise --size, or lower --font-size.") from None
        canvas.set_layout_engine("none")  # laying out is most of the cost, and holds for all formats
        dpi = matplotlib.rcParams["savefig.dpi"]
        dpi = min(300 if dpi == "figure" else dpi, 4000 / max(canvas.get_size_inches()))
        for path in paths:
            data, kind = io.BytesIO(), path.suffix.lower()[1:]
            canvas.savefig(data, format=kind, dpi=dpi, metadata=FORMATS[kind])
            write_atomically(path, data.getbuffer())
    _warn_of_missing_letters(caught, paths[0].stem if paths else "the figure")


def _skip_empty_labels(axes: Axes) -> None:
    """Matplotlib measures every tick each time that it draws, to place an axis's label even if that is empty."""
    for axis in (axes.xaxis, axes.yaxis):
        if not axis.get_label_text():
            axis.set_label_coords(0.5, 0.5)


def line_styles(places: Mapping[str, int]) -> dict[str, Style]:
    """Returns each variant's style in the colours of the style that is in force."""
    return palette.line_styles(places, matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", COLOURS))


def draw_level(axes: Axes, value: float, style: Style) -> None:
    """Draws a line across the panel. It has many points, for its markers to pick from."""
    axes.plot(np.linspace(0, 1, 41), np.full(41, value), transform=axes.get_yaxis_transform(), **as_level(style))


def draw_band(
    axes: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: Any, extent: tuple[float, float] | None = None
) -> None:
    """Draws a band.

    The interval of two or three seeds can dwarf their curves, so the panel reaches little beyond their `extent`.
    """
    limits = axes.dataLim.frozen()
    axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    if extent:
        room = (extent[1] - extent[0]) / 4
        reach = np.clip([np.nanmin(low), np.nanmax(high)], extent[0] - room, extent[1] + room)
        axes.dataLim.set(limits)
        axes.update_datalim([(x[0], reach[0]), (x[-1], reach[1])])


def panel_grid(panels: int, max_columns: int) -> tuple[int, int]:
    """Returns the rows and the columns for a number of panels, with the rows as evenly filled as they can be."""
    rows = math.ceil(panels / max_columns)
    return rows, math.ceil(panels / rows)


def add_legend(canvas: Figure, styles: Mapping[str, Style], note: str | None = None) -> None:
    """Puts a legend below the panels, in as many columns as fit. `styles` maps each label to its line's style."""
    styles = {label: style | {"markevery": None} for label, style in styles.items()}
    handles = [Line2D([], [], **style) for style in styles.values()]
    width, small = canvas.get_figwidth(), 0.875 * matplotlib.rcParams["font.size"]
    labels, title = (
        [wrapped(label, 0.55 * width if len(styles) > 6 else width - 0.3) for label in styles],
        note and wrapped(note, width / 0.875),
    )
    for columns in range(min(len(labels), 8), 0, -1):
        legend = canvas.legend(
            handles, labels, loc="outside lower center", ncols=columns, title=title, title_fontsize=small
        )
        if columns == 1 or legend.get_window_extent().width <= width * canvas.dpi:
            break
        legend.remove()
    legend.get_title().set(color="#555555", multialignment="center")


def text_width(text: str) -> float:
    """Returns a text's width in inches, generously, at the font size that is in force."""
    return float(cell_len(text) * 0.56 * matplotlib.rcParams["font.size"] / 72)


def wrapped(text: str, inches: float) -> str:
    if text_width(text) <= inches:
        return text
    return textwrap.fill(re.sub(r",(?=[^\d ])", ", ", text), max(4, int(len(text) * inches / text_width(text))))


def count_ticks(axis: Axis, most: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))


def game_title(game: str) -> str:
    return game.replace("_", " ").title() if find_game(game) == game else game


def suite_title(games: Sequence[str]) -> str | None:
    """Returns the suite's title if these are exactly a suite's games, in the order of the alphabet."""
    name = next((name for name, members in SUITES.items() if members == games), None)
    return name and f"the {len(games)} games of {name.replace('atari', 'Atari-').replace('-100k', ' 100k')}"


def _use_style(look: FigureStyle) -> None:
    if look.style:
        try:
            matplotlib.style.use(look.style)
        except (OSError, ValueError):
            advice = suggest(str(look.style), [name for name in matplotlib.style.available if name[0] != "_"])
            raise InputError(
                f'"{look.style}" is no style of matplotlib\'s, and no file in UTF-8 that holds one. {advice}'
            ) from None
    matplotlib.rcParams.update(_WHATEVER_THE_STYLE)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fallbacks = [name for name in _FALLBACK_FONTS if name in installed]
    matplotlib.rcParams["font.family"] = [*matplotlib.rcParams["font.family"], *fallbacks]
    if look.font_size:  # also where a style gives sizes in points
        sizes = ("axes.titlesize", "axes.labelsize", "xtick.labelsize", "ytick.labelsize")
        matplotlib.rcParams.update({"font.size": look.font_size} | dict.fromkeys(sizes, "medium"))  # type: ignore[arg-type]


def _warn_of_missing_letters(caught: Sequence[warnings.WarningMessage], name: str) -> None:
    """Turns matplotlib's warning for each letter that no font has into one that says what to do."""
    codes = set()
    for warning in caught:
        if missing := re.match(r"Glyph (\d+) ", str(warning.message)):
            codes.add(int(missing[1]))
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    if codes:
        letters = "".join(map(chr, sorted(codes)[:20]))
        advice = f"Install Noto Sans CJK and delete {matplotlib.get_cachedir()}, or relabel with LABEL=PATH."
        warn(f"no font here has the letters {letters}, so {name} shows boxes. {advice}")

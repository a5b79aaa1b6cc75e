"""Draws a preview: sections of rows, which flow into columns where there are many."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure

from rlpipe.plots.figures import COLOURS

_FRAMES = 4  # shown side by side
_MOST_ROWS = 8  # for the channels of one stage
_WIDTH, _ROW, _TITLE = 9.5, 1.6, 0.45  # inches
_MARGINS = {"left": 0.05, "right": 0.98, "bottom": 0.14, "top": 0.88}  # as shares of a row


class Frames(NamedTuple):
    """Draws observations [B, ...]. It shows the first one's last frames, or with `draws`, several last frames."""

    label: str
    values: np.ndarray
    stack: int
    draws: bool = False

    def repeats(self, other: "PreviewRow") -> bool:
        return isinstance(other, Frames) and self.label == other.label and np.array_equal(self.values, other.values)

    def in_rows(self, channels_of_a_frame: int) -> list["Frames"]:
        """Splits images whose frames are neither grey nor in colour, so that every picture says what it is.

        If they have the channels that the buffer's frames have, each of those gets a row, with the frames in their
        columns. Otherwise a stage has rearranged them, and they are shown in their order.
        """
        channels = self.values.shape[1]
        if self.values.ndim != 4 or self.draws or channels in (self.stack, 3 * self.stack):
            return [self]
        parts = {}
        if channels == channels_of_a_frame * self.stack:
            for first in range(channels_of_a_frame):
                parts[f"channel {first}"] = slice(first, None, channels_of_a_frame)
        elif channels > _FRAMES:
            for first in range(0, channels, _FRAMES):
                end = min(first + _FRAMES, channels)
                parts[f"channels {first} to {end - 1}"] = slice(first, end)
        else:
            return [self]
        rows = [(f"{self.label}\n{name}", self.values[:, part]) for name, part in parts.items()]
        return [Frames(label, values, stack=values.shape[1]) for label, values in rows[:_MOST_ROWS]]

    def draw(self, row: SubFigure) -> None:
        values = self.values
        is_image = values.ndim > 2
        pictures = list(self._pictures()) if is_image else [values.T]
        names = list("abcd") if is_image else ["a"] * _FRAMES
        widths, margins = [*[1.25] * _FRAMES, 0.09, 1.1, 2.2], _MARGINS | {"wspace": 0.06}
        grid = row.subplot_mosaic([[*names, "shades", ".", "side"]], width_ratios=widths, gridspec_kw=margins)
        panels = [grid[name] for name in dict.fromkeys(names)]
        for unused in panels[len(pictures) :]:
            unused.remove()
        shading = _shading(np.array(pictures))
        for index, (axes, picture) in enumerate(zip(panels, pictures, strict=False), start=1):
            if picture.ndim == 3:  # in colour
                picture = (picture - np.min(pictures)) / max(np.ptp(pictures), 1e-12)
            axes.imshow(picture, interpolation="nearest", aspect="equal" if values.ndim > 2 else "auto", **shading)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#bbbbbb")
            if self.draws or values.ndim == 2:
                sample = "draw" if self.draws else "observation"
                axes.set_title(f"draw {index}" if values.ndim > 2 else f"a column for each {sample}", fontsize=7, pad=2)
        panels[0].set_ylabel(f"{self.label}\n{' × '.join(map(str, values.shape[1:]))}")
        if pictures[0].ndim == 2:
            row.colorbar(ScalarMappable(**shading), grid["shades"]).ax.tick_params(labelsize=7)
        else:
            grid["shades"].remove()
        _draw_histogram(grid["side"], values)

    def _pictures(self) -> np.ndarray:
        values = self.values.reshape(len(self.values), -1, *self.values.shape[-2:])
        is_color = values.shape[1] == 3 * self.stack
        frames = values.reshape(len(values), -1, 3 if is_color else 1, *values.shape[-2:])
        frames = frames[:_FRAMES, -1 if self.draws else -_FRAMES :]
        frames = frames.reshape(-1, *frames.shape[2:])[:_FRAMES].transpose(0, 2, 3, 1)
        return frames if is_color else frames[..., 0]


class Timeline(NamedTuple):
    """Draws values along one lane, whose episodes begin at `starts`.

    `beside` is from all lanes: values [B] for a histogram, or pairs [2, B] of a raw and a processed reward.
    """

    label: str
    lines: dict[str, np.ndarray]
    starts: np.ndarray
    beside: np.ndarray

    def repeats(self, other: "PreviewRow") -> bool:
        same_names = isinstance(other, Timeline) and self.lines.keys() == other.lines.keys()
        return same_names and np.array_equal(self.beside, other.beside)  # type: ignore[union-attr]

    def draw(self, row: SubFigure) -> None:
        margins = _MARGINS | {"left": 0.08, "bottom": 0.25, "top": 0.85, "wspace": 0}
        grid = row.subplot_mosaic([["line", ".", "side"]], width_ratios=[5.1, 1.3, 2.15], gridspec_kw=margins)
        axes, side = grid["line"], grid["side"]
        for name, line in self.lines.items():
            axes.plot(line, color="#999999" if name == "raw" else COLOURS[1], linewidth=1.1, label=name)
        for index, start in enumerate(self.starts[self.starts > 0]):
            axes.axvline(start, color="black", linestyle=":", linewidth=0.8, label=None if index else "new episode")
        axes.set_xlabel("step", labelpad=1)
        axes.set_ylabel(self.label)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 0.97), ncols=3, fontsize=8, borderaxespad=0)
        if self.beside.ndim == 1:
            _draw_histogram(side, self.beside)
        else:
            side.plot(*self.beside, "o", color=COLOURS[1])
            side.set_xlabel("raw reward", labelpad=1)
            side.set_ylabel("processed")


PreviewRow = Frames | Timeline


class Section(NamedTuple):
    title: str
    note: str
    rows: list[PreviewRow]

    @property
    def height(self) -> float:
        return _TITLE + _ROW * len(self.rows)


def draw_sections(canvas: Figure, sections: Sequence[Section]) -> None:
    total = sum(section.height for section in sections)
    count = max(1, round(math.sqrt(total / _WIDTH)))  # about square
    columns: list[list[Section]] = [[] for _ in range(count)]
    above = 0.0
    for section in sections:
        columns[int((above + section.height / 2) / total * count)].append(section)
        above += section.height
    columns = [column for column in columns if column]
    height = max(sum(section.height for section in column) for column in columns)
    canvas.set_layout_engine("none")
    matplotlib.rcParams.update({"savefig.bbox": "tight", "savefig.dpi": 150})  # within the figure's own block
    canvas.set_size_inches(_WIDTH * len(columns), height)
    for column, area in zip(columns, canvas.subfigures(1, len(columns), squeeze=False)[0], strict=True):
        heights = [each for section in column for each in (_TITLE, *[_ROW] * len(section.rows))]
        rows = iter(area.subfigures(len(heights) + 1, height_ratios=[*heights, max(height - sum(heights), 1e-6)]))
        for section in column:
            heading, title = next(rows), textwrap.shorten(section.title, 110, placeholder=" ...")
            heading.text(0.01, 0.55, title, fontweight="bold", fontsize=10)
            heading.text(0.01, 0.2, section.note, color="#555555", fontsize=8)
            for row in section.rows:
                row.draw(next(rows))


def _shading(values: np.ndarray) -> dict[str, Any]:
    """Returns a colour map and its range.

    Values of both signs are blue below 0 and red above it. Others run from black to white.
    """
    finite = np.append(values[np.isfinite(values)], 0)
    limit, signed = max(np.abs(finite).max(), 1e-12), finite.min() < 0
    return {"cmap": "RdBu_r" if signed else "gray", "norm": Normalize(-limit if signed else 0, limit)}


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    finite, facts = values[np.isfinite(values)].astype(np.float64), []
    if finite.size:
        counts, edges = np.histogram(finite, 60)
        axes.stairs(counts / values.size, edges, fill=True, color=COLOURS[0])
        axes.set(yscale="log", ylim=(0.5 / values.size, 1.5), ylabel="share")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        span = f"from {finite.min():z.3g} to {finite.max():z.3g}"
        facts = [f"mean {finite.mean():z.3g}, std {finite.std():.3g}, {span}"]
    if finite.size < values.size:
        facts.append("NOT FINITE in places")
    axes.set_title("; ".join(facts), fontsize=7, loc="right")

"""Writes tables as CSV, Markdown, LaTeX and plain text. In each, a user's label stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tabulate import tabulate

Rows = Sequence[Sequence[str]]  # the first is the header


class Best(str):
    """Marks a cell that cannot be told from the best, and is set in bold."""


_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ it would open an optional argument
    "*": "{*}",
    "±": r"$\pm$",
}
# pdfLaTeX knows Latin letters, but Greek ones only as mathematics.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_LATEX |= {
    unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('mbd', 'md')}"): f"$\\{name}$" for name in _GREEK.split()
}


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Writes rows as CSV. An apostrophe keeps a spreadsheet from taking a label such as `=x` for a formula."""
    text = io.StringIO()
    cells = ([re.sub(r"^(?=[-=+@\t])", "'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_markdown(rows: Rows) -> str:
    def cell(text: str) -> str:
        escaped = re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", " ".join(text.split()))
        return f"**{escaped}**" if isinstance(text, Best) else escaped

    header, *body = ([cell(text) for text in row] for row in rows)
    alignment = ["left", *["right"] * (len(header) - 1)]
    return tabulate(body, header, tablefmt="pipe", disable_numparse=True, colalign=alignment) + "\n"


def as_latex(rows: Rows, below: Rows = ()) -> str:
    """Returns a tabular for booktabs, with a rule above the rows `below`. With graphicx, it shrinks to fit the line."""
    fit = r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return f"{fit}\n{_tabular('l' + 'r' * (len(rows[0]) - 1), rows, below)}}}\n"


def as_wrapping_latex(rows: Rows) -> str:
    """Returns a tabular of text that is as wide as the line, and whose cells wrap."""

    def column(share: float) -> str:
        return rf"p{{\dimexpr {share:.3f}\linewidth-2\tabcolsep}}"

    others = len(rows[0]) - 1
    tabular = _tabular(column(0.36) + column(0.63 / others) * others, rows)
    breakable = re.sub(r"(?<=[a-z])(\\_|\.|\+)(?=[a-zA-Z])", r"\1\\allowbreak{}", tabular)
    return f"\\noindent{{\\footnotesize\\hbadness=10000{breakable}}}\n"


def _tabular(columns: str, rows: Rows, below: Rows = ()) -> str:
    def line(row: Sequence[str]) -> str:
        padding = [""] * (len(rows[0]) - len(row))
        return " & ".join(map(_latex_cell, [*row, *padding])) + r" \\"

    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(rows[0]), r"\midrule", *map(line, rows[1:])]
    if below:
        lines += [r"\midrule", *map(line, below)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _latex_cell(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    escaped = re.sub(r"(^|(?<=\{\[\})|(?<=, ))-(?=\d)", "$-$", escaped)
    return rf"\textbf{{\boldmath {escaped}}}" if isinstance(text, Best) else escaped


def as_text(rows: Rows) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)

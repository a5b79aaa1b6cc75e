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
    '"': r"\texttt{\char34}",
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


def as_markdown(rows: Rows, align: str = "right") -> str:
    """Writes a table whose first column is on the left, and whose others follow `align`."""

    def cell(text: str) -> str:
        escaped = re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", " ".join(text.split()))
        return f"**{escaped}**" if isinstance(text, Best) else escaped

    header, *body = ([cell(text) for text in row] for row in rows)
    alignment = ["left", *[align] * (len(header) - 1)]
    return tabulate(body, header, tablefmt="pipe", disable_numparse=True, colalign=alignment) + "\n"


def as_latex(rows: Rows, below: Rows = ()) -> str:
    """Returns a tabular for booktabs, with a rule above the rows `below`. With graphicx, it shrinks to fit the line."""
    fit = r"\providecommand{\resizebox}[3]{#3}\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return f"{fit}\n{_tabular('l' + 'r' * (len(rows[0]) - 1), rows, below)}}}\n"


def as_latex_list(heading: str, rows: Rows) -> str:
    """Returns rows of a name and its text, in small print under a heading. It fits any column or page."""
    lines = [
        r"\par{\footnotesize\raggedright",
        rf"\noindent\textbf{{{_breakable(heading)}}}\par\nobreak\smallskip\hrule\nobreak\smallskip",
        *(
            rf"\noindent\hangindent=1em\textit{{{_breakable(name)}.}} {_breakable(text)}\par\smallskip"
            for name, text in rows
        ),
        r"\hrule\medskip}",
    ]
    return "\n".join(lines) + "\n"


def as_latex_paragraphs(paragraphs: Iterable[str]) -> str:
    return "".join(f"{{\\emergencystretch=3em {_breakable(text)}\\par}}\n" for text in paragraphs)


def _breakable(text: str) -> str:
    """Lets a long name, such as a dotted key, break over two lines."""
    return re.sub(r"(?<=[a-z])(\\_|[.+,=])(?=[a-zA-Z])", r"\1\\allowbreak{}", _latex_cell(text))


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

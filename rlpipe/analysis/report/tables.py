"""Tables as CSV, Markdown, LaTeX and HTML. In each, a user's label stays text."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence

Rows = Sequence[Sequence[str]]  # the first is the header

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


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """An apostrophe keeps a spreadsheet from taking a label such as `=x` for a formula."""
    text = io.StringIO()
    cells = ([re.sub(r"^(?=[-=+@\t])", "'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_markdown(rows: Rows) -> str:
    lines = [[re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", " ".join(cell.split())) for cell in row] for row in rows]
    lines.insert(1, [":--", *["--:"] * (len(rows[0]) - 1)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: Rows) -> str:
    """A tabular for the booktabs package."""
    escaped = [[re.sub(r"^-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX))) for cell in row] for row in rows]
    header, *body = (" & ".join(row) + r" \\" for row in escaped)
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def as_html(rows: Rows) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>\n"

    return f"<table>\n{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def as_text(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

"""Writes what a search leaves: best.yaml, and its trials as a table and a figure."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from rlpipe.config import components
from rlpipe.config.document import Node, as_yaml
from rlpipe.config.experiment import RunSpec, make_spec
from rlpipe.config.sections import Range
from rlpipe.errors import RunError
from rlpipe.plots.figures import PAGE, add_legend, figure, line_styles, panel_grid, wrapped
from rlpipe.plots.palette import Style
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.outputs import output_file
from rlpipe.tables import as_csv
from rlpipe.tuning.search import Search, Trial

RESULTS = ("best.yaml", "trials.csv", "trials.png")

_COLUMNS = 4
_KEYS: dict[str, Style] = {
    "complete": {"marker": "o"},
    "pruned, at its early value": {"marker": "o", "markerfacecolor": "none"},
    "without a value": {"marker": "x"},
}


def write_results(searches: Sequence[Search], specs: Sequence[RunSpec], home: Path) -> tuple[Path, Path, Path]:
    """Returns the paths of the `RESULTS`."""
    keys = list(dict.fromkeys(key for search in searches for key in search.tuning.space))
    rows: list[Sequence[object]] = [["variant", "trial", "state", "value", "early_value", *keys, "cause"]]
    for search in searches:
        for trial in search.trials:
            values = {key: node.value if node.is_scalar else _text(node) for key, node in search.values(trial).items()}
            rows.append(
                [
                    search.variant,
                    trial.number,
                    trial.state,
                    trial.value,
                    trial.early,
                    *map(values.get, keys),
                    trial.cause,
                ]
            )
    with output_file(None, home / "trials.csv") as table:
        write_atomically(table, as_csv(rows))
    with output_file(None, home / "trials.png") as picture:
        _draw(searches, keys, picture)
    variants = {}
    for search in searches:
        if not (best := search.best()):
            raise RunError(f"no trial of {search.variant} has a value, so there is no best. {table} says why.")
        variants[search.variant] = _settings(
            search, best, [each for each in specs if each.config.variant == search.variant]
        )
    heading = "".join(f"# {' '.join(describe(search, search.best()).split())}\n" for search in searches)
    best_of_all = {"name": f"{home.name}-tuned", "variants": variants}
    if section := specs[0].root.get("compare"):
        best_of_all["compare"] = section.plain()
    with output_file(None, home / "best.yaml") as path:
        write_atomically(path, heading + as_yaml(best_of_all))
    return path, table, picture


def describe(search: Search, trial: Trial | None) -> str:
    assert trial is not None
    values = ", ".join(f"{key}={_text(node)}" for key, node in search.values(trial).items())
    outcome = {
        "pruned": "pruned" if trial.early is None else f"pruned at {trial.early:.4g}",
        "no_episode": "no episode ended",
    }
    result = f"{trial.value:.4g}" if trial.value is not None else outcome.get(trial.state, trial.state)
    count = max(search.tuning.trials, len(search.trials))
    return f"{search.variant}, trial {trial.number} of {count}: {result} with {values}"


def _settings(search: Search, best: Trial, specs: Sequence[RunSpec]) -> dict[str, Any]:
    """Returns the variant in full, so that the file needs no other."""
    root = search.tuned(specs[0], best)
    settings = {key: value for key, value in root.plain().items() if key not in ("name", "variant", "seed", "compare")}
    config = make_spec(root).config
    with search.reader.read(config).in_use(share=True):
        components.complete(config)  # a subclass takes options from layers that are gone here
    settings["learner"] = config.learner.model_dump(mode="json")
    games = list(dict.fromkeys(each.config.env.game for each in specs))
    sweep: dict[str, Any] = {"env.game": games} if len(games) > 1 else {}
    return settings | {"sweep": sweep | {"seed": list(dict.fromkeys(each.config.seed for each in specs))}}


def _draw(searches: Sequence[Search], keys: Sequence[str], path: Path) -> None:
    rows, columns = panel_grid(1 + len(keys), _COLUMNS)
    with figure([path], PAGE, 2.0 * rows) as canvas:
        styles = line_styles({search.variant: place for place, search in enumerate(searches)})
        panels = canvas.subplots(rows, columns, sharey=True, squeeze=False).flatten()
        for axes, key in zip(panels, [None, *keys], strict=False):
            for search in searches:
                if key is None or key in search.tuning.space:
                    _draw_trials(axes, search, key, styles[search.variant]["color"])
            axes.set_xlabel(wrapped(key or "trial, and the best so far", PAGE / columns))
        for axes in panels[1 + len(keys) :]:
            axes.remove()
        for axes in panels[::columns]:
            axes.set_ylabel("human-normalised score" if len(searches[0].specs) > 1 else "score")
        keys_shown = {name: style | {"color": "#555555", "linestyle": "none"} for name, style in _KEYS.items()}
        add_legend(canvas, {name: {"color": style["color"]} for name, style in styles.items()} | keys_shown)


def _draw_trials(axes: Axes, search: Search, key: str | None, colour: str) -> None:
    space = search.tuning.space[key] if key else None
    if key is None:
        best = np.fmax.accumulate(np.array([each.value for each in search.trials], float))
        axes.step(range(1, len(best) + 1), best, where="post", color=colour)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    elif isinstance(space, list):
        axes.margins(x=0.5 / len(space))
    elif isinstance(space, Range) and space.log:
        axes.set_xscale("log")
        axes.set_xticks([space.low, float(f"{(space.low * space.high) ** 0.5:.1g}"), space.high])
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
    for trial in sorted(search.trials, key=lambda each: each.params[key] if key else 0):
        x: Any = trial.number
        if key:
            node = search.values(trial)[key]
            x = node.value if isinstance(space, Range) else wrapped(_text(node), 0.8)
        style: Style = {"color": colour, "linestyle": "none"}
        if trial.state == "pruned" and trial.early is not None:
            axes.plot([x], [trial.early], **style, **_KEYS["pruned, at its early value"])
        elif trial.value is not None:
            axes.plot([x], [trial.value], **style, **_KEYS["complete"])
        else:
            axes.plot([x], [0.03], transform=axes.get_xaxis_transform(), **style, **_KEYS["without a value"])


def _text(node: Node) -> str:
    return node.text if node.is_scalar else json.dumps(node.plain(), ensure_ascii=False).replace('"', "")

"""Writes what a report says of how its runs were made."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rlpipe import plugins
from rlpipe.comparison.settings import flatten_settings
from rlpipe.comparison.study import Study
from rlpipe.config.schema import Condition
from rlpipe.formatting import counted, format_count, format_roughly
from rlpipe.rundir.identity import FREE, CodeDifference, Identity
from rlpipe.rundir.record import Machine, RunRecord
from rlpipe.sources.run import Run
from rlpipe.tables import Rows

_SHOWN_OTHERWISE = ("seed", "env.game", "env.id", "init_from")


class Methods:
    """Goes by the runs' records, so no plugin's code runs. A value that differs between runs is given in full."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._runs = {variant: [run for run in study.runs if run.variant == variant] for variant in study.variants}
        self._own = {variant: runs for variant, runs in self._runs.items() if runs[0].record}
        self.base = study.baseline if study.baseline in self._own else next(iter(self._own), None)

    def changes(self, variant: str) -> list[str]:
        """Lists how a variant differs from the `base` one."""
        if variant not in self._own or self.base in (None, variant):
            return []
        one, other = (_recipe(self._runs[name][0]) for name in (str(self.base), variant))
        if not one.settings or not other.settings:
            return []
        found = []
        for each in one.differences(other):
            values = f"{each.before} \N{RIGHTWARDS ARROW} {each.after}"
            found.append(f"the code in {each.key}" if isinstance(each, CodeDifference) else f"{each.key}: {values}")
        return found or ["nothing"]

    def table(self) -> Rows:
        """Returns a row for each variant, with how it differs and where it is from."""
        rows = [["Variant", f"Differs from {self.base} in" if self.base else "Notes", "Seeds", "Steps", "Source"]]
        for variant, runs in self._runs.items():
            rows.append(
                [variant, "; ".join(self.changes(variant)), seeds_in_words(runs), self._steps(runs), _source(runs)]
            )
        return rows

    @functools.cached_property
    def settings(self) -> list[Rows]:
        """Returns every setting of rlpipe's own variants as a few tables, each with a column for each variant."""
        if not self._own:
            return []
        values = {variant: [_flat(run) for run in _one_seed_of_each(runs)] for variant, runs in self._own.items()}
        sections: dict[str, list[list[str]]] = {"Study": list(self._study_rows())}
        for key in dict.fromkeys(key for runs in values.values() for run in runs for key in run):
            section = {"env": "Environment", "learner": "Learner"}.get(
                key.partition(".")[0], "Preprocessors and network"
            )
            cells = [_joined(_flow(run[key]) if key in run else "-" for run in runs) for runs in values.values()]
            sections.setdefault(section, []).append([key, *cells])
        sections["Software and compute"] = list(self._provenance_rows())
        for rows in sections.values():  # a stage that only a later variant has stays beside the others
            rows.sort(key=lambda row: (row[0].startswith("network"), row[0] != "learner.type"))
        return [[[section, *self._own], *rows] for section, rows in sections.items()]

    def appendix(self) -> list[tuple[str, Rows]]:
        """Returns the `base` variant's settings by section, and then only what differs in each other variant.

        Each part has a heading, and rows of a name and its text.
        """
        names = list(self._own)
        base = 1 + names.index(str(self.base))
        shared = []
        differing: dict[str, list[str]] = {name: [] for name in names if name != self.base}
        for (section, *_), *rows in self.settings:
            shared.append([section, "; ".join(f"{row[0]}: {row[base]}" for row in rows if row[base] != "-")])
            for row in rows:
                for name, value in zip(names, row[1:], strict=True):
                    if value != row[base] and (value != "-" or not row[0].startswith("preprocessors.")):
                        differing[name].append(f"{row[0]}: {value}")
        if not differing:
            return [(f"Settings of {self.base}", shared)]
        for name, lines in differing.items():
            lines += [change for change in self.changes(name) if change.startswith("the code in")]
        return [
            (f"Settings of {self.base}, which all variants share unless they are listed below", shared),
            (
                "What differs in each variant",
                [[name, "; ".join(lines) or "nothing"] for name, lines in differing.items()],
            ),
        ]

    def conditions(self) -> list[str]:
        played = {name: each.changes for run in self._study.runs for name, each in self._study.conditions(run).items()}
        plain = Condition().model_dump(mode="json")
        return [f"{name}: {_flow(_without(changes, plain))}" for name, changes in sorted(played.items()) if changes]

    def caveats(self) -> Iterator[str]:
        for variant, runs in self._own.items():
            recipes = [_recipe(run) for run in _one_seed_of_each(runs) if run.is_atari]
            if any(recipes[0] != recipe and recipes[0].differences(recipe) for recipe in recipes):
                yield f"The runs of {variant} were trained with other settings or code on some games than on others."

    def _study_rows(self) -> Iterator[list[str]]:
        yield ["games", *(str(len({run.game for run in runs})) for runs in self._own.values())]
        yield ["seeds", *map(seeds_in_words, self._own.values())]
        yield ["agent steps", *map(self._steps, self._own.values())]
        yield self._row("warm-up steps, besides those", lambda record: [_warm_up(record)])
        yield ["protocol", *(_joined(run.protocol or "none" for run in runs) for runs in self._own.values())]
        yield self._row("starts from", lambda record: [_start(record)])

    def _provenance_rows(self) -> Iterator[list[str]]:
        records = [run.record for runs in self._own.values() for run in runs if run.record]
        for name in dict.fromkeys(name for record in records for each in record.machines for name in each.versions):
            yield self._row(name, lambda record, name=name: [m.versions.get(name, "unknown") for m in record.machines])
        if any(map(_installed, records)):
            yield self._row("other distributions", lambda record: _installed(record) or ["-"])
        yield self._row("commit", lambda record: [_commit(record)])
        yield self._row("hardware", lambda record: map(_hardware, record.machines))
        yield self._row("threads", lambda record: [each.hardware.get("threads", "unknown") for each in record.machines])
        yield ["runs", *(str(len(runs)) for runs in self._own.values())]
        yield ["training time, in all", *map(_training_time, self._own.values())]

    def _row(self, title: str, describe: Callable[..., Iterable[object]]) -> list[str]:
        cells = ([each for run in runs if run.record for each in describe(run.record)] for runs in self._own.values())
        return [title, *map(_joined, cells)]

    def _steps(self, runs: list[Run]) -> str:
        return _joined(format_count(self._study.length(run)) if run.end else "unknown" for run in runs)


def _source(runs: list[Run]) -> str:
    if not runs[0].record:
        return runs[0].citation or "another program, or a table"
    stored = sum(run.is_stored for run in runs)
    if not stored:
        return "these runs"
    text = f"{counted(stored, 'stored run')} that came with rlpipe"
    return text if stored == len(runs) else f"{text}, and {len(runs) - stored} trained here"


def _one_seed_of_each(runs: list[Run]) -> list[Run]:
    return list({Identity.key_but_for_seed(run.record or RunRecord()): run for run in runs}.values())


def _recipe(run: Run) -> Identity:
    """Returns all that makes a variant what it is, whatever the game and the seed."""
    return Identity.of(run.record or RunRecord()).recipe(any_game=True)


def _flat(run: Run) -> dict[str, Any]:
    settings = (run.record and run.record.settings) or {}
    flat = flatten_settings({key: value for key, value in settings.items() if key not in (*FREE, "warmup_steps")})
    return {
        key: plugins.short_name(value) if key.endswith(".type") else value
        for key, value in flat
        if key not in _SHOWN_OTHERWISE
    }


def seeds_in_words(runs: Sequence[Run]) -> str:
    seeds = sorted({str(run.seed) for run in runs if not run.is_mean}, key=lambda seed: (len(seed), seed))
    if len(seeds) > 3 and all(map(str.isdecimal, seeds)) and int(seeds[-1]) - int(seeds[0]) == len(seeds) - 1:
        return f"{seeds[0]} to {seeds[-1]}"
    return _joined(seeds)


def _warm_up(record: RunRecord) -> str:
    if record.warmup_steps is not None:
        return str(record.warmup_steps)
    return f"{record.settings['warmup_steps']}, if a stage has statistics" if record.settings else "unknown"


def _start(record: RunRecord) -> str:
    return f"another run at {format_count(record.init_from.step)} steps" if record.init_from else "random weights"


def _installed(record: RunRecord) -> list[str]:
    """Lists the distributions that a run's plugins come from.

    A distribution's name and version have a space between them, which no digest has.
    """
    return [each for digests in record.code.values() for each in digests.values() if " " in each]


def _commit(record: RunRecord) -> str:
    commit, dirty, _ = (record.git_commit or "none").partition("-dirty")
    return f"{commit[:12]} with uncommitted changes" if dirty else commit[:12]


def _hardware(machine: Machine) -> str:
    return str(machine.hardware.get("processor" if machine.hardware.get("device") == "cpu" else "device", "unknown"))


def _training_time(runs: list[Run]) -> str:
    """Returns the time that the runs took in all.

    A run's last episode is close enough to its end, and its metrics may not have been kept.
    """
    times = [run.episodes["seconds"][-1] for run in runs if len(run.episodes.get("seconds", ()))]
    return format_roughly(sum(times)) if len(times) == len(runs) else "unknown"


def _without(values: Any, plain: Any) -> Any:
    if not (isinstance(values, dict) and isinstance(plain, dict)):
        return values
    return {key: _without(value, plain.get(key)) for key, value in values.items() if value != plain.get(key)}


def _flow(value: Any) -> str:
    """Writes a value as YAML on one line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_flow(item)}' for key, item in value.items() if item is not None)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _joined(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items)))

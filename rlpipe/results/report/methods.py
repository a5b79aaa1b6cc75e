"""What a report says of how its runs were made."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from rlpipe.config.schema import Condition, Config
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.results.figures import game_title, suite_title
from rlpipe.results.report.study import Study
from rlpipe.results.report.tables import Rows
from rlpipe.results.settings import settings_of
from rlpipe.results.sources.record import Run
from rlpipe.results.statistics import RESAMPLES
from rlpipe.rundir.identity import CodeDifference, Identity
from rlpipe.rundir.record import RunRecord

_MENTIONED = ("rollout", "epochs", "minibatch", "lr", "gamma", "gae_lambda", "clip", "n_step", "capacity")


class Methods:
    """The first run of each of our own variants stands for its settings. No plugin's code runs."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._runs = {variant: [run for run in study.runs if run.variant == variant] for variant in study.variants}
        self._configs: dict[str, Config] = {}
        for variant, (run, *_) in self._runs.items():
            with suppress(InputError):
                if stored := settings_of(run):
                    self._configs[variant] = Config.of(stored)
        self.base = study.baseline if study.baseline in self._configs else next(iter(self._configs), None)

    def changes(self, variant: str) -> list[str]:
        """From the `base` variant."""
        if variant not in self._configs or self.base in (None, variant):
            return []
        one, other = (_recipe(self._runs[name][0]) for name in (str(self.base), variant))
        found = [
            f"the code in {each.key}"
            if isinstance(each, CodeDifference)
            else f"{each.key}: {each.before} \N{RIGHTWARDS ARROW} {each.after}"
            for each in one.differences(other)
        ]
        return found or ["nothing"]

    def table(self) -> Rows:
        rows = [["Variant", f"Differs from {self.base} in" if self.base else "Notes", "Seeds", "Steps", "Made with"]]
        for variant, runs in self._runs.items():
            seeds = (
                ""
                if runs[0].is_mean
                else _joined(sorted({run.seed for run in runs}, key=lambda s: (len(str(s)), str(s))))
            )
            steps = _joined(format_count(self._study.length(run)) if run.end else "unknown" for run in runs)
            made = "; ".join(dict.fromkeys(line for run in runs for line in _provenance(run)))
            rows.append([variant, "; ".join(self.changes(variant)), seeds, steps, made])
        return rows

    def conditions(self) -> list[str]:
        played = {name: each.changes for run in self._study.runs for name, each in self._study.conditions(run).items()}
        plain = Condition().model_dump(mode="json")
        return [f"{name}: {_flow(_without(changes, plain))}" for name, changes in sorted(played.items()) if changes]

    def caveats(self) -> Iterator[str]:
        for variant, runs in self._runs.items():
            recipes = [_recipe(run) for run in runs if run.record and run.is_atari]
            if any(recipes[0].differences(recipe) for recipe in recipes):
                yield f"The runs of {variant} were trained with other settings or code on some games than on others."

    def paragraph(self) -> str:
        study, own = self._study, [run for run in self._study.runs if run.record]
        sentences = [*self._training(own)] if self.base else []
        sentences.append(study.definition)
        sentences += [f"The agents were also played under these conditions. {'; '.join(self.conditions())}."] * bool(
            self.conditions()
        )
        if study.rated:
            sentences.append(
                "We normalise scores so that random play is 0 and the human reference is 1, and report the "
                f"interquartile mean (IQM) over all runs on {_games(study.rated)}, with 95% intervals from "
                f"{RESAMPLES:,} bootstrap resamples of the seeds within each game (Agarwal et al. 2021)."
            )
        cited = {run.variant: run.citation.partition(", arXiv")[0] for run in study.runs if run.citation}
        if cited:
            sentences.append(
                f"Published means for each game are from {_joined(f'{c} ({v})' for v, c in cited.items())}."
            )
        return " ".join(sentences)

    def _training(self, own: list[Run]) -> Iterator[str]:
        config, study = self._configs[str(self.base)], self._study
        versions = _joined(run.record.versions.get("rlpipe", "") for run in own if run.record)
        counts = sorted({len(runs) for runs in study.cells.values() if runs[0].record})
        seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        steps, env = _joined(format_count(study.length(run)) for run in own), config.env
        yield (
            f"We trained with rlpipe {versions} on {_games(sorted({run.game for run in own}))}, for {steps} "
            f"agent steps and with {seeds} seed{'s' * (counts[-1] > 1)} for each variant and game."
        )
        if env.game and env.height_width:
            sticky = (
                f"sticky actions with a probability of {env.sticky_actions:g}"
                if env.sticky_actions
                else "no sticky actions"
            )
            noops = f"up to {env.noop_max}" if env.noop_max else "no"
            yield (
                f"In {self.base}, games run in the Arcade Learning Environment (Bellemare et al. 2013) with {sticky}, "
                f"{noops} no-ops at the start, a frame skip of {env.frame_skip}, the "
                f"{'full' if env.full_action_space else 'minimal'} action set and at most {env.max_frames:,} frames. "
                f"A lost life {'ends' if env.terminal_on_life_loss else 'does not end'} the return in training."
            )
            if "pixels" in (env.observe or ()):
                size = " \N{MULTIPLICATION SIGN} ".join(map(str, env.height_width))
                yield f"The agent sees {env.stack} {'colour' if env.color else 'grey'} frames of {size} pixels."
        values = config.model_dump(mode="json")
        shown = {key: value for key, value in values["learner"].items() if key in _MENTIONED}
        stages = _joined(stage.type for stage in config.preprocessors or ()) or "none"
        encoder = config.network.encoder.type if config.network.encoder else "default"
        memory = f" with {config.network.memory.type} memory" * (config.network.memory.type != "none")
        yield (
            f"The variant {self.base} learns by {config.learner.type} ({_flow(shown)[1:-1]}) "
            f"in {env.num_envs} environments, with the encoder {encoder}{memory} and the preprocessors {stages}."
        )
        yield from (
            f"{name} differs in {'; '.join(self.changes(name))}." for name in self._configs if name != self.base
        )


def _recipe(run: Run) -> Identity:
    """Returns all that makes a variant what it is, whatever the game and the seed."""
    return Identity.of(run.record or RunRecord()).recipe(any_game=True)


def _provenance(run: Run) -> Iterator[str]:
    if not run.record:
        yield run.citation or "another program, or a table"
        return
    for stretch in run.record.machines:
        yield (_joined(f"{name} {version}" for name, version in stretch.versions.items()) or "unknown versions")
        hardware = stretch.hardware
        yield hardware.get("processor" if hardware.get("device") == "cpu" else "device", "unknown hardware")
    commit, dirty, _ = (run.record.git_commit or "").partition("-dirty")
    yield f"commit {commit[:12]}{' with uncommitted changes' * bool(dirty)}" if commit else "no commit"


def _without(values: Any, plain: Any) -> Any:
    if not (isinstance(values, dict) and isinstance(plain, dict)):
        return values
    return {key: _without(value, plain.get(key)) for key, value in values.items() if value != plain.get(key)}


def _flow(value: Any) -> str:
    """As YAML on one line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_flow(item)}' for key, item in value.items() if item is not None)}}}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else json.dumps(value).strip('"')


def _games(games: list[str]) -> str:
    return suite_title(games) or _joined(map(game_title, games))


def _joined(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items)))

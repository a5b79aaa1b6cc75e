"""Defines one variant's search: its trials, the runs of each, and what Optuna proposes next."""

import itertools
import json
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rlpipe.agent.transfer import source_today
from rlpipe.config import components
from rlpipe.config.document import Node
from rlpipe.config.experiment import RunSpec, located, make_spec
from rlpipe.config.merge import override, without
from rlpipe.config.sections import Range, Tuning
from rlpipe.config.text import read_text
from rlpipe.errors import InputError, RunError
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.log import read_log
from rlpipe.rundir.migrate import as_in_stored_digests
from rlpipe.rundir.record import RunRecord
from rlpipe.rundir.snapshot import Snapshot
from rlpipe.scores.final_score import final_score
from rlpipe.scores.human import normalize

_RANDOM_TRIALS = 8  # before Optuna's model of the results takes over
_ATTEMPTS = 20  # that Optuna has at proposing a setting that has not been tried


@dataclass
class Trial:
    """Is one setting that is tried. `params` has a number from each range, and a position in each list of choices.

    `state` is new, promoted (past its early look), or one of complete, pruned, diverged, invalid and no_episode.
    """

    number: int
    params: dict[str, float]
    state: str = "new"
    early: float | None = None
    value: float | None = None
    cause: str = ""

    @property
    def is_open(self) -> bool:
        return self.state in ("new", "promoted")


class Search:
    """Searches one variant's space.

    `specs` has one run of the variant on each game. Its trials are kept in `home`, under the variant's name.
    """

    def __init__(self, specs: Sequence[RunSpec], tuning: Tuning, home: Path, reader: CodeReader) -> None:
        self.specs, self.tuning, self.variant = specs, tuning, specs[0].config.variant
        self.steps, self._file = tuning.steps or specs[0].config.steps, home / self.variant / "trials.json"
        self.completed = specs[0].config.model_copy(deep=True)
        with located(specs[0].root), reader.read(self.completed).in_use(share=True):
            components.complete(self.completed)
        self.reader = reader
        self.trials: list[Trial] = []
        self._meaning = self._what_is_tuned() | {"weights to start from": self._sources()}

    @property
    def can_stop_early(self) -> bool:
        """Returns whether a trial can be stopped early.

        A run that is cut short and extended equals a whole one only if its schedules can be told their length.
        """
        return self.completed.learner.takes_anneal_steps

    def load(self) -> None:
        if not self._file.exists():
            return
        try:
            saved = json.loads(read_text(self._file, 10**8))
            self.trials, meaning = [Trial(**each) for each in saved["trials"]], saved["meaning"]
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self._file} is damaged ({error}). Restore it, or add --overwrite.") from None
        if changed := [part for part, value in self._meaning.items() if meaning.get(part) != value]:
            advice = "Add --overwrite to start afresh, or give the experiment another name."
            raise InputError(f"{self.variant} has been tuned here with other {' and '.join(changed)}. {advice}")

    def save(self) -> None:
        saved = {"meaning": self._meaning, "trials": list(map(asdict, self.trials))}
        write_atomically(self._file, json.dumps(saved, indent=1))

    def require_same_sources(self) -> None:
        if self._sources() != self._meaning["weights to start from"]:
            raise RunError(f"the weights that {self.variant} starts from have changed during the search.")

    def propose(self, count: int) -> None:
        """Adds `count` trials, or as many as have not been tried.

        They depend only on the trials so far, so a search that is interrupted goes on as it would have.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=len(self.trials), n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        study, space = optuna.create_study(sampler=sampler, direction="maximize"), self._distributions()
        for trial in self.trials:
            # Optuna ranks pruned trials below complete ones, and one without a value last of all.
            state = TrialState.PRUNED if trial.value is None else TrialState.COMPLETE
            early = {0: -math.inf if trial.early is None or trial.state != "pruned" else trial.early}
            facts: dict[str, Any] = {"params": trial.params, "distributions": space, "intermediate_values": early}
            study.add_trial(optuna.trial.create_trial(state=state, value=trial.value, **facts))
        for _ in range(count):
            tried = {self._setting(trial.params) for trial in self.trials}
            proposals = itertools.chain((study.ask(space).params for _ in range(_ATTEMPTS)), self._grid())
            if params := next((each for each in proposals if self._setting(each) not in tried), None):
                self.trials.append(Trial(len(self.trials) + 1, params))

    def values(self, trial: Trial) -> dict[str, Node]:
        found = {}
        for key, number in trial.params.items():
            written = self.specs[0].root.nearest(("tune", "space", key))
            ranged = isinstance(self.tuning.space[key], Range)
            found[key] = (
                Node.of(number if isinstance(number, int) else float(f"{number:.4g}"), written.origin)
                if ranged
                else written.value[number]
            )
        return found

    def tuned(self, spec: RunSpec, trial: Trial) -> Node:
        root = without(spec.root, "tune")
        for key, value in self.values(trial).items():
            root = override(root, key, value)
        return root

    def runs(self, trial: Trial, steps: int) -> list[RunSpec]:
        """Returns a trial's runs as far as `steps`. They go to no logger, and are not evaluated."""
        fixed: dict[str, Any] = {"name": self.variant, "variant": f"trial-{trial.number}", "steps": steps}
        if (
            self.can_stop_early
            and not self.completed.learner.anneal_steps
            and "learner.anneal_steps" not in trial.params
        ):
            fixed["learner.anneal_steps"] = self.steps
        runs = []
        for spec, seed in itertools.product(self.specs, self.tuning.seeds):
            root = without(self.tuned(spec, trial), "evaluation", "loggers")
            for key, value in (fixed | {"seed": seed}).items():
                root = override(root, key, Node.of(value, root.origin))
            runs.append(make_spec(root))
        return runs

    def score(self, folders: Sequence[RunFolder]) -> float | None:
        """Returns the mean of the runs' final scores, or None if some run has ended no episode."""
        scores = []
        for folder in folders:
            episodes, record = read_log(folder.episodes), folder.read_record()
            score = final_score(episodes["step"], episodes["score"], record.checkpoint_step, self.tuning.last)
            if math.isnan(score):
                return None
            scores.append(normalize(record.game, score) if len(self.specs) > 1 else score)
        return fmean(scores)

    def best(self) -> Trial | None:
        return max(
            (each for each in self.trials if each.value is not None), key=lambda each: each.value or 0, default=None
        )

    def _distributions(self) -> dict[str, BaseDistribution]:
        def of(values: Range | list[Any]) -> BaseDistribution:
            if isinstance(values, list):
                return CategoricalDistribution(range(len(values)))
            if isinstance(values.low, int) and isinstance(values.high, int):
                return IntDistribution(values.low, values.high, log=values.log)
            return FloatDistribution(values.low, values.high, log=values.log)

        return {key: of(values) for key, values in self.tuning.space.items()}

    def _setting(self, params: dict[str, float]) -> str:
        """Returns the same text for the same values, also where a list has one twice."""
        return json.dumps({key: node.plain() for key, node in self.values(Trial(0, params)).items()}, sort_keys=True)

    def _grid(self) -> Iterator[dict[str, float]]:
        """Yields every setting in a shuffled order, unless a range is of real numbers."""
        axes: dict[str, list[float]] = {}
        for key, distribution in self._distributions().items():
            if isinstance(distribution, FloatDistribution):
                return
            if isinstance(distribution, IntDistribution):
                axes[key] = list(range(distribution.low, distribution.high + 1)[:10_000])
            else:
                axes[key] = list(range(len(self.tuning.space[key])))
            random.Random(len(self.trials)).shuffle(axes[key])
        yield from (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))

    def _what_is_tuned(self) -> dict[str, Any]:
        """Reads all the code that any trial may use, so that later edits reach none of them."""
        identity = Identity.of(Snapshot(self.completed, self.reader.read(self.completed)).added_to(RunRecord()))
        code = [identity.versioned_code]
        for key, choices in sorted(self.tuning.space.items()):
            if not isinstance(choices, list):
                continue
            for position in range(len(choices)):
                with suppress(InputError):  # such a trial is invalid
                    config = make_spec(self.tuned(self.specs[0], Trial(0, {key: position}))).config
                    code.append(Identity.of(RunRecord(code=self.reader.read(config).digests)).versioned_code)
        settings = {key: value for key, value in as_in_stored_digests(identity.settings).items() if key != "seed"}
        return {
            "settings": settings | {"steps": self.steps},
            "code": code,
            "games": sorted(spec.config.env.label for spec in self.specs),
            "tune keys": self.tuning.model_dump(mode="json", exclude={"trials", "steps"}),
        }

    def _sources(self) -> dict[str, str | None]:
        """Returns the digest of the weights that each game and seed starts from."""
        if not self.completed.init_from:
            return {}
        digests = {}
        for spec, seed in itertools.product(self.specs, self.tuning.seeds):
            config = make_spec(override(spec.root, "seed", Node.of(seed, spec.root.origin))).config
            source = source_today(str(config.init_from), spec.root.nearest(("init_from",)).origin.folder)
            digests[f"{config.env.label}/seed-{seed}"] = source.weights if source else None
        return digests

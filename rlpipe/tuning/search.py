"""One variant's search: its trials, the runs of each, and what Optuna proposes next."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rlpipe.config import components
from rlpipe.config.document import Node
from rlpipe.config.merge import override, without
from rlpipe.config.sweep import Draft, located, make_draft
from rlpipe.config.text import read_text
from rlpipe.config.tuning import Range, Tuning
from rlpipe.errors import InputError
from rlpipe.results.human import normalize
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import read_log
from rlpipe.rundir.snapshot import FREE, Snapshot

_RANDOM_TRIALS = 8  # before Optuna's model of the results takes over


@dataclass
class Trial:
    """`params` has a number from each range, and a position in each list of choices.

    `state` is new, promoted (past its early look), or one of complete, pruned, diverged, invalid and gameless.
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
    """`drafts` has one run of the variant on each game. Its trials are kept in `home`, under the variant's name."""

    def __init__(self, drafts: Sequence[Draft], tuning: Tuning, home: Path) -> None:
        self.drafts, self.tuning, self.variant = drafts, tuning, drafts[0].config.variant
        self.steps, self._file = tuning.steps or drafts[0].config.steps, home / self.variant / "trials.json"
        self.completed = drafts[0].config.model_copy(deep=True)
        with located(drafts[0].root):
            components.complete(self.completed)
        self.trials: list[Trial] = []

    @property
    def can_stop_early(self) -> bool:
        """A run that is cut short and extended equals a whole one only if its schedules can be told their length."""
        return "anneal_steps" in self.completed.learner.options

    def load(self) -> None:
        if not self._file.exists():
            return
        try:
            saved = json.loads(read_text(self._file, 10**8))
            self.trials, meaning = [Trial(**each) for each in saved["trials"]], saved["meaning"]
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self._file} is damaged ({error}). Restore it, or add --overwrite.") from None
        if changed := [part for part, value in self._meaning().items() if meaning.get(part) != value]:
            advice = "Add --overwrite to start afresh, or give the experiment another name."
            raise InputError(f"{self.variant} has been tuned here with other {' and '.join(changed)}. {advice}")

    def save(self) -> None:
        write_atomically(
            self._file, json.dumps({"meaning": self._meaning(), "trials": list(map(asdict, self.trials))}, indent=1)
        )

    def propose(self, count: int) -> None:
        """Depends only on the trials so far, so a search that is interrupted goes on as it would have."""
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
            self.trials.append(Trial(len(self.trials) + 1, study.ask(space).params))

    def values(self, trial: Trial) -> dict[str, Node]:
        found = {}
        for key, number in trial.params.items():
            written = self.drafts[0].root.nearest(("tune", "space", key))
            ranged = isinstance(self.tuning.space[key], Range)
            found[key] = (
                Node.of(number if isinstance(number, int) else float(f"{number:.4g}"), written.origin)
                if ranged
                else written.value[number]
            )
        return found

    def tuned(self, draft: Draft, trial: Trial) -> Node:
        root = without(draft.root, "tune")
        for key, value in self.values(trial).items():
            root = override(root, key, value)
        return root

    def runs(self, trial: Trial, steps: int) -> list[Draft]:
        """Its runs as far as `steps`. They go to no logger, and are not evaluated."""
        fixed: dict[str, Any] = {"name": self.variant, "variant": f"trial-{trial.number}", "steps": steps}
        if (
            self.can_stop_early
            and not self.completed.learner.options["anneal_steps"]
            and "learner.anneal_steps" not in trial.params
        ):
            fixed["learner.anneal_steps"] = self.steps
        runs = []
        for draft, seed in ((draft, seed) for draft in self.drafts for seed in self.tuning.seeds):
            root = without(self.tuned(draft, trial), "evaluation", "loggers", "tensorboard")
            for key, value in (fixed | {"seed": seed}).items():
                root = override(root, key, Node.of(value, root.origin))
            runs.append(make_draft(root))
        return runs

    def score(self, folders: Sequence[RunFolder]) -> float | None:
        """The mean over the runs of their last games, or None if some run has ended no game."""
        scores = []
        for folder in folders:
            games, record = read_log(folder.episodes), folder.read_record()
            if not len(last := games["score"][-self.tuning.last :]):
                return None
            scores.append(normalize(record["game"], last.mean()) if len(self.drafts) > 1 else last.mean())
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

    def _meaning(self) -> dict[str, Any]:
        record = Snapshot(self.completed).record()
        settings = {key: value for key, value in record["settings"].items() if key not in (*FREE, "seed", "init_from")}
        return {
            "settings": settings | {"steps": self.steps},
            "plugins": {key: digest for key, digest in record["code"].items() if key.split(".")[0] not in FREE},
            "games": [draft.config.env.label for draft in self.drafts],
            "tune keys": self.tuning.model_dump(mode="json", exclude={"trials", "steps"}),
        }

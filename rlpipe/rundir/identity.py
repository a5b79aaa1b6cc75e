"""Gives the one answer to "is this the same run?".

Resuming, tuning, the evaluation cache and pooling seeds all ask here.
"""

import copy
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rlpipe import plugins
from rlpipe.config.differences import Difference, differences
from rlpipe.config.games import WITHOUT_FIRE
from rlpipe.formatting import format_count
from rlpipe.rundir.record import OWN_FILE, Budget, CodeDigests, RunRecord

# These change where and how a run is carried out, not what it is. `steps` goes into the history of budgets.
FREE = (
    "name",
    "variant",
    "steps",
    "device",
    "threads",
    "compile",
    "deterministic",
    "allow_other_inputs",
    "checkpoint",
    "evaluation",
    "loggers",
    "slurm",
)
# Records made before these options existed lack them, and behave as with these values. So those values are left out.
_NEUTRAL_IN_LEARNER = {"value_lambda": None, "value_gain": 1, "prediction_weight": 0}
_NEUTRAL_IN_STAGE = {"dead_zone": 0}
INSTALLED = "the installed "  # begins the key of a difference in a distribution's version


@dataclass(frozen=True)
class Identity:
    """Holds all that makes a run what it is.

    What a record does not tell, such as a digest that it lacks, is no difference.

    Attributes:
        settings: Each in one of its spellings.
        presses_fire: Whether its episodes start with FIRE. If not, `env.noops_first` changes nothing.
        warm_start: What is known of the weights that it started from.
        files: The name of each module's file, and of each setting's own, for messages.
    """

    settings: dict[str, Any]
    code: CodeDigests
    warm_start: dict[str, Any]
    budgets: list[Budget]
    observations: list[str]
    files: dict[str, str]
    uses_clock: bool
    presses_fire: bool

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        stored = record.settings or {}
        files = {kept.module: name for name, kept in record.files.items() if kept.module}
        settings = {key: _respelt(value, (key,), files) for key, value in stored.items() if key not in FREE}
        code = {key: digests for key, digests in record.code.items() if key.split(".")[0] not in FREE}
        warm_start = {}
        if settings:
            _simplify(settings)
            if path := settings.get("init_from"):
                known = record.init_from.model_dump(exclude={"fresh"}, exclude_none=True) if record.init_from else {}
                warm_start = known | {"path": path}
            settings["init_from"] = "another run" if path else None
        fires = _presses_fire(settings.get("env", {}))
        return cls(settings, code, warm_start, record.budgets, record.observations, files, record.uses_clock, fires)

    def differences(self, other: "Identity") -> list[Difference]:
        """Lists why `other` is another run, and not this one at an earlier or later step."""
        if not self.settings or not other.settings:
            return []
        observations = self.observations or other.observations
        ours, theirs = (_without_only_key(each.settings, observations) for each in (self, other))
        found = list(differences(ours, theirs))
        if not (self.presses_fire and other.presses_fire):
            found = [difference for difference in found if difference.key != "env.noops_first"]
        renamed = [each.key for each in found if each.key.split(".")[-1] in ("preprocessors", "wrappers")]
        found += self._code_differences(other, skipped=tuple(renamed))
        return list(dict.fromkeys([*found, *self._warm_start_differences(other)]))

    def recipe(self, steps: int | None = None, *, any_game: bool = False) -> "Identity":
        """Returns what the seeds of one method share, as far as `steps`. Runs are pooled only if that is the same."""
        settings = copy.deepcopy(self.settings)
        if settings:
            settings.pop("seed", None)
            if any_game:
                settings["env"] |= {"game": None, "id": None}
            else:
                settings["steps"] = self._budget_history(steps)
        shared = ("step",) if any_game else ("step", "recipe")
        warm_start = {key: value for key, value in self.warm_start.items() if key in shared}
        return replace(self, settings=settings, warm_start=warm_start)

    def digest(self) -> str:
        known = {key: value for key, value in self.warm_start.items() if key != "path"}
        settings = _without_only_key(self.settings, self.observations)
        if "env" in settings:
            settings["env"] = env_for_digest(settings["env"])
        return hashlib.sha256(json.dumps([settings, self.code, known], sort_keys=True).encode()).hexdigest()[:16]

    def _budget_history(self, steps: int | None) -> str | None:
        """Describes the budgets that shaped the run up to `steps`. Earlier ones matter only through schedules."""
        if not self.budgets:
            return None
        if _schedules_follow_budget(self.settings["learner"], self.uses_clock):
            return " then ".join(_exactly(each.steps) for each in self.budgets if steps is None or each.start < steps)
        return _exactly(min(self.budgets[-1].steps, steps or self.budgets[-1].steps))

    def _code_differences(self, other: "Identity", skipped: tuple[str, ...]) -> Iterator[Difference]:
        """Lists that have other members are `skipped`, since their positions no longer match."""
        for key in sorted(self.code.keys() & other.code.keys()):
            if key.startswith(skipped):
                continue
            ours, theirs = self.code[key], other.code[key]
            for module in sorted(ours.keys() & theirs.keys()):
                if ours[module] == theirs[module]:
                    continue
                file = other.files.get(key if module == OWN_FILE else module) or self.files.get(module)
                if file:
                    yield CodeDifference(file, ours[module][:6], theirs[module][:6])
                else:
                    yield Difference(INSTALLED + module, ours[module], theirs[module])

    def _warm_start_differences(self, other: "Identity") -> Iterator[Difference]:
        """Yields how the weights that two runs started from differ.

        The weights decide. A path counts only where they are not known, since a run may have moved.
        """
        ours, theirs = self.warm_start, other.warm_start
        known = ours.keys() & theirs.keys()
        facts = ["weights"] if "weights" in known else sorted(known)
        for fact in facts:
            if ours[fact] != theirs[fact]:
                yield Difference(f"the {fact} of init_from", str(ours[fact]), str(theirs[fact]))


class CodeDifference(Difference):
    """Says that a file's code has changed. The key is a file's name, and the values are short digests."""

    def describe(self) -> str:
        return f"the code in {self.key} has changed"


def env_for_digest(env: dict[str, Any]) -> dict[str, Any]:
    """Returns the `env` settings without an unset `noops_first`, which the digests in stored folders do not have."""
    return {key: value for key, value in env.items() if value or key != "noops_first"}


def _presses_fire(env: dict[str, Any]) -> bool:
    return bool(env.get("fire_reset")) and (env["full_action_space"] or env["game"] not in WITHOUT_FIRE)


def _respelt(value: Any, key: tuple[str | int, ...], files: dict[str, str]) -> Any:
    """Returns a copy in which each class has one name. The names of `file.py`s go into `files`."""
    if isinstance(value, list):
        return [_respelt(item, (*key, position), files) for position, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: _respelt(item, (*key, name), files) for name, item in value.items()}
    kind = plugins.kind_at(key[:-1]) if key[-1] == "type" else None
    if not isinstance(value, str) or not (kind or key == ("env", "id")):
        return value
    if parts := plugins.split_file_name(value):
        files[".".join(map(str, key[:-1] if kind else key))] = Path(parts[0]).name
        return parts[1]
    return _registered_names(kind).get(_library_class(value), value) if kind else value


@functools.cache
def _registered_names(kind: str) -> dict[str, str]:
    return {_library_class(plugins.target_of(kind, name)): name for name in plugins.registered(kind)}


def _library_class(name: str) -> str:
    """Returns one spelling for a class of a library.

    rlpipe and torch offer one class under several modules, as `rlpipe:PPO` and `rlpipe.learners.ppo:PPO`.
    """
    package = name.partition(":")[0].partition(".")[0]
    return f"{package}:{plugins.short_name(name)}" if ":" in name and package in plugins.BUILT_IN else name


def _simplify(settings: dict[str, Any]) -> None:
    env, network = settings["env"], settings["network"]
    env.pop("subprocesses", None)
    env["hide"] = sorted(set(env.get("hide") or ()))
    if isinstance(env.get("size"), list) and env["size"][0] == env["size"][1]:
        env["size"] = env["size"][0]
    if network["memory"]["type"] == "none":
        network["memory"] = {"type": "none"}
    _drop_neutral(settings["learner"], _NEUTRAL_IN_LEARNER)
    for stage in settings["preprocessors"] or ():
        _drop_neutral(stage, _NEUTRAL_IN_STAGE)
        stage["key"] = stage.get("key") and stage["key"].removeprefix("obs/")
        if stage["type"] == "standardize_obs" and stage.get("epsilon"):  # a floor that does not follow the range
            stage |= {"floor": stage["epsilon"], "epsilon": None, "measure_range": False}


def _drop_neutral(options: dict[str, Any], neutral: dict[str, Any]) -> None:
    for name, value in neutral.items():
        if options.get(name) == value:
            options.pop(name, None)


def _without_only_key(settings: dict[str, Any], observations: list[str]) -> dict[str, Any]:
    """Drops the `key` of each stage that names the only observation, since that is the same as naming none."""
    stages = settings.get("preprocessors") or ()
    stages = [stage | {"key": None} if [stage["key"]] == observations else stage for stage in stages]
    return settings | {"preprocessors": stages}


def _schedules_follow_budget(learner: dict[str, Any], uses_clock: bool) -> bool:
    """Returns whether the budget shapes the learner's schedules.

    A learner without the built-in schedules may do anything with `task.steps`.
    """
    if learner.get("anneal_steps"):
        return False
    schedules = [value for option, value in learner.items() if option.endswith("_schedule")]
    return uses_clock or not schedules or any(schedule != "constant" for schedule in schedules)


def _exactly(steps: int) -> str:
    return format_count(steps) if float(f"{steps:.3g}") == steps else str(steps)

"""Gives the one answer to "is this the same run?".

Resuming, reuse, tuning, the evaluation cache, the stored baseline and pooling seeds all ask here.
"""

import copy
import functools
import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rlpipe import plugins
from rlpipe.config.differences import Difference, differences
from rlpipe.config.games import WITHOUT_FIRE
from rlpipe.formatting import format_count
from rlpipe.rundir.migrate import as_in_stored_digests, in_one_spelling
from rlpipe.rundir.record import ITS_SOURCE, OWN_FILE, Behaviour, Budget, CodeDigests, RunRecord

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
# Besides the settings, these are all the fields of a record that `Identity.of` reads.
_DECIDING_FIELDS = {
    *("code", "files", "init_from", "budgets", "observations", "follows_budget"),
    *("defaults", "inputs", "variables", "behaviour"),
}
INSTALLED = "the installed "  # begins the key of a difference in a distribution's version


@dataclass(frozen=True)
class Identity:
    """Holds all that makes a run what it is.

    What a record does not tell, such as a digest that it lacks, is no difference.

    Attributes:
        settings: Each in one of its spellings.
        defaults: The dotted keys of the settings that have their default values.
        inputs: The digests of what its code has read, by the name of each file and variable.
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
    follows_budget: bool
    presses_fire: bool
    defaults: frozenset[str]
    inputs: dict[str, frozenset[str]]
    behaviour: Behaviour | None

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
        return cls(
            *(settings, code, warm_start, record.budgets, record.observations, files),
            follows_budget=record.follows_budget,
            presses_fire=_presses_fire(settings.get("env", {})),
            defaults=frozenset(record.defaults),
            inputs=_inputs_by_name(record),
            behaviour=record.behaviour,
        )

    @staticmethod
    def key_but_for_seed(record: RunRecord) -> str:
        """Returns text that is the same for records whose recipes are surely the same. It is quick to make."""
        settings = record.settings and record.settings | {"seed": None}
        return repr(settings) + record.model_dump_json(include=_DECIDING_FIELDS)

    def differences(self, other: "Identity") -> list[Difference]:
        """Lists why `other` is another run, and not this one at an earlier or later step."""
        if not self.settings or not other.settings:
            return []
        observations = self.observations or other.observations
        ours, theirs = (_without_only_key(each.settings, observations) for each in (self, other))
        found = list(differences(_filled(ours, theirs, other.defaults), _filled(theirs, ours, self.defaults)))
        if not (self.presses_fire and other.presses_fire):
            found = [difference for difference in found if difference.key != "env.noops_first"]
        renamed = [each.key for each in found if each.key.split(".")[-1] in ("preprocessors", "wrappers")]
        found += self._code_differences(other, skipped=tuple(renamed))
        found += _input_differences(self.inputs, other.inputs)
        if _behave_differently(self.behaviour, other.behaviour):
            assert self.behaviour and other.behaviour
            found.append(
                CodeDifference("rlpipe's built-in parts", self.behaviour.source[:6], other.behaviour.source[:6])
            )
        return list(dict.fromkeys([*found, *self._warm_start_differences(other)]))

    def is_surely(self, other: "Identity") -> bool:
        """Returns whether `other` is known to be this run. Here, what a record does not tell counts as a difference."""
        if not self.settings or not other.settings:
            return False
        if self.differences(other) or self.recipe().differences(other.recipe()):
            return False
        has_all_inputs = all(digests <= self.inputs.get(name, set()) for name, digests in other.inputs.items())
        same_weights = self.warm_start.get("weights") == other.warm_start.get("weights")
        return self.code == other.code and has_all_inputs and self.inputs.keys() <= other.inputs.keys() and same_weights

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
        inputs = {} if any_game else self.inputs  # each game may have files of its own
        return replace(self, settings=settings, warm_start=warm_start, inputs=inputs)

    def digest(self) -> str:
        known = {key: value for key, value in self.warm_start.items() if key != "path"}
        settings = as_in_stored_digests(_without_only_key(self.settings, self.observations))
        text = json.dumps([settings, self.versioned_code, known], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def versioned_code(self) -> CodeDigests:
        """Returns `code`, with each installed package by its version alone."""
        return {
            key: {module: digest for module, digest in digests.items() if not module.endswith(ITS_SOURCE)}
            for key, digests in self.code.items()
        }

    def _budget_history(self, steps: int | None) -> str | None:
        """Describes the budgets that shaped the run up to `steps`. Earlier ones matter only through schedules."""
        if not self.budgets:
            return None
        if self.follows_budget:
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


class InputDifference(CodeDifference):
    """Says that something which the code reads has changed. The key is a file's name, or a variable's after a $."""

    def describe(self) -> str:
        what = f"the environment variable {self.key[1:]}" if self.key.startswith("$") else f"the file {self.key}"
        return f"{what}, which the code reads, has changed"


def input_differences(one: RunRecord, other: RunRecord) -> list[Difference]:
    return _input_differences(_inputs_by_name(one), _inputs_by_name(other))


def _inputs_by_name(record: RunRecord) -> dict[str, frozenset[str]]:
    """A file goes by its name alone, so that moving a project changes nothing."""
    inputs = {f"${name}": frozenset([digest]) for name, digest in record.variables.items()}
    for path, file in record.inputs.items():
        inputs[Path(path).name] = inputs.get(Path(path).name, frozenset()) | {file.sha256}
    return inputs


def _input_differences(ours: dict[str, frozenset[str]], theirs: dict[str, frozenset[str]]) -> list[Difference]:
    """One run may have read more files of a name than the other has. Only a file that each lacks is a difference."""
    return [
        InputDifference(name, min(ours[name] - theirs[name])[:6], min(theirs[name] - ours[name])[:6])
        for name in sorted(ours.keys() & theirs.keys())
        if ours[name] - theirs[name] and theirs[name] - ours[name]
    ]


def _behave_differently(one: Behaviour | None, other: Behaviour | None) -> bool:
    """Returns whether two versions of rlpipe differ by more than rounding."""
    if not one or not other or one.case != other.case or one.source == other.source:
        return False
    shared = one.values.keys() & other.values.keys()
    return not all(math.isclose(one.values[name], other.values[name], rel_tol=1e-3, abs_tol=1e-6) for name in shared)


def _filled(ours: Any, theirs: Any, their_defaults: frozenset[str], key: str = "") -> Any:
    """Returns our settings, with each option that they lack and that has its default in theirs."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [_filled(ours[i], theirs[i], their_defaults, f"{key}{i}.") for i in range(len(ours))]
    if not isinstance(ours, dict) or not isinstance(theirs, dict) or ours.get("type") != theirs.get("type"):
        return ours
    lacking = {name: value for name, value in theirs.items() if name not in ours and key + name in their_defaults}
    filled = {name: _filled(value, theirs.get(name), their_defaults, f"{key}{name}.") for name, value in ours.items()}
    return filled | lacking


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
    for stage in settings["preprocessors"] or ():
        stage["key"] = stage.get("key") and stage["key"].removeprefix("obs/")
        stage |= in_one_spelling(stage)


def _without_only_key(settings: dict[str, Any], observations: list[str]) -> dict[str, Any]:
    """Drops the `key` of each stage that names the only observation, since that is the same as naming none."""
    stages = settings.get("preprocessors") or ()
    stages = [stage | {"key": None} if [stage["key"]] == observations else stage for stage in stages]
    return settings | {"preprocessors": stages}


def _exactly(steps: int) -> str:
    return format_count(steps) if float(f"{steps:.3g}") == steps else str(steps)

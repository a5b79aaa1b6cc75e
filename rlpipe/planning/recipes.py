"""Builds each recipe of a command once, to check it and to write out its defaults.

A recipe is all that the seeds and names of a run share.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from warnings import catch_warnings

import torch
from torch import nn

from rlpipe.agent.conditions import try_conditions
from rlpipe.agent.transfer import Layout, layout
from rlpipe.checks.behaviour import measure_behaviour
from rlpipe.checks.lint import lint
from rlpipe.config import components
from rlpipe.config.schema import Config
from rlpipe.envs.action_counts import count_actions
from rlpipe.errors import InputError, about, blame
from rlpipe.rundir.code import CodeReader, RunCode
from rlpipe.rundir.kept_inputs import with_inputs_of
from rlpipe.rundir.provenance import SOURCE, library_versions
from rlpipe.rundir.record import RunRecord
from rlpipe.rundir.snapshot import Snapshot
from rlpipe.system import machine
from rlpipe.system.devices import CPU, META, pick_device
from rlpipe.system.ranks import Ranks
from rlpipe.train.build import Assembly, assemble
from rlpipe.train.memory_estimate import MemoryEstimate, estimate_memory

_OWN = ("name", "variant", "seed", "init_from")  # runs that differ in these alone share a recipe


class Checked(NamedTuple):
    """Holds what building a run once has shown. `network` describes its shapes and size."""

    config: Config
    code: RunCode
    memory_estimate: MemoryEstimate
    network: str
    observations: list[str]
    warnings: list[str]
    layout: Layout | None
    defaults: list[str]

    def snapshot(self, config: Config) -> Snapshot:
        return Snapshot(config, self.code, self.observations, self.defaults)

    def beside(self, stored: RunRecord, wanted: RunRecord) -> RunRecord:
        """Returns the record of a `wanted` run of this recipe, with all that it takes to compare it with `stored`."""
        wanted = with_inputs_of(stored, wanted, self.code)
        if stored.behaviour and stored.behaviour.source != library_versions()[SOURCE]:
            with self.code.in_use(share=True):
                wanted.behaviour = measure_behaviour(self.config)
        return wanted


class Recipes:
    """Holds the recipes that have been built. `at_once` is the number of runs that must fit this machine together."""

    def __init__(self, reader: CodeReader, at_once: int, ranks: Ranks) -> None:
        self._reader = reader
        self._at_once = at_once
        self._ranks = ranks
        self._checked: dict[str, Checked] = {}

    def count_new(self, configs: Sequence[Config]) -> int:
        return len(set(map(_recipe, configs)) - self._checked.keys())

    def complete(self, config: Config) -> tuple[Config, Checked]:
        """Returns the settings with all their defaults, and what building their recipe has shown."""
        recipe = _recipe(config)
        if recipe not in self._checked:
            self._checked[recipe] = self._build(config)
        checked = self._checked[recipe]
        if checked.config.env.game != config.env.game:
            env = checked.config.env.model_copy(update={"game": config.env.game})
            checked = checked._replace(config=checked.config.model_copy(update={"env": env}))
        return checked.config.model_copy(update={key: getattr(config, key) for key in _OWN}), checked

    def _build(self, config: Config) -> Checked:
        code = self._reader.read(config)
        code.require_as_imported()
        with code.in_use(share=True):
            parts = self._assemble(config)
            needs = estimate_memory(parts)
            self._require_room(config, needs)
            for position, logger in enumerate(parts.config.loggers):
                with about("loggers", position), blame(f'the constructor of the logger "{logger.type}"'):
                    components.construct("logger", logger)
            warnings = [*lint(parts), *try_conditions(parts, config.evaluation.conditions)]
            entries = layout(parts) if config.init_from else None
            defaults = components.settings_at_default(parts.config)
        # By now each option is known, and a plugin may have changed where modules are looked for.
        complete = self._reader.read(parts.config)
        with complete.in_use(share=True):
            complete.inputs.files |= code.inputs.files
            complete.inputs.variables |= code.inputs.variables
        observations = list(parts.spaces.observations)
        return Checked(parts.config, complete, needs, parts.describe(), observations, warnings, entries, defaults)

    def _assemble(self, config: Config) -> Assembly:
        try:
            with _refusing_weights_beyond(machine.usable_memory()):
                return assemble(config, CPU, self._ranks)
        except InputError:
            self._explain_if_too_large(config)
            raise

    def _explain_if_too_large(self, config: Config) -> None:
        """Builds a run without storage, to tell how much it would need. Not every plugin can be built so."""
        try:
            with META, catch_warnings(action="ignore"):
                needs = estimate_memory(assemble(config, META, self._ranks))
        except Exception:  # the first error stands
            return
        self._require_room(config, needs)

    def _require_room(self, config: Config, needs: MemoryEstimate) -> None:
        if self._at_once:
            self._ranks.require_own_gpus(config.device)
            gpus = 1 if ":" in config.device else max(1, torch.cuda.device_count())
            needs.require_room(pick_device(config.device), self._at_once, gpus)


def _recipe(config: Config) -> str:
    """Games that have as many actions share a recipe, unless something is checked on the game itself."""
    settings = config.model_dump(mode="json", exclude=set(_OWN))
    env = config.env
    if env.game and not (env.needs_single_emulators or config.evaluation.conditions or config.init_from):
        settings["env"]["game"] = count_actions(env.game, bool(env.full_action_space))
    inherited = [learner.model_dump(mode="json") for learner in config.learner.replaced]
    return json.dumps([settings, inherited, bool(config.init_from)])


@contextmanager
def _refusing_weights_beyond(limit: int) -> Iterator[None]:
    """Stops a network that outgrows `limit` bytes. A layer registers its weights before it fills their memory."""
    total = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        total += parameter.nbytes if not nn.parameter.is_lazy(parameter) else 0
        if 2 * total > limit:  # with their gradients
            raise InputError("the network's weights do not fit into this machine's memory.", ("network",))

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield

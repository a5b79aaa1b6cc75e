"""Decides which of another run's weights and statistics a new run takes over under `init_from`."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from torch import Tensor

from rlpipe import plugins
from rlpipe.agent.load import Agent, find_checkpoint, load_agent
from rlpipe.envs.make import action_meanings
from rlpipe.errors import InputError, RunError, as_path
from rlpipe.preprocess.stage import PREFIX
from rlpipe.preprocess.state import digest_of
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.record import RunRecord, WarmStart
from rlpipe.system.devices import CPU
from rlpipe.train.build import Assembly, assemble
from rlpipe.train.checkpoint import weights_digest
from rlpipe.train.loop import ATTRIBUTES

_STAGE = re.compile(r"chain\.plugins\.(\d+)\.?(.*)")


class Tensors(NamedTuple):
    """Describes one entry of a learner's `state_dict`. Its `layer` is named alike in any run that has such a layer."""

    layer: str
    name: str
    fit: object  # what must be equal for one run's to serve in another


class Layout(NamedTuple):
    """Describes what a run's learner holds, and what shapes its network's inputs.

    Attributes:
        stages: The position in the chain and in the settings of each stage, by its name.
        input_stages, input_wrappers: The positions in the settings of those that change what the network sees.
            Each stage's has its `update_options`.
    """

    tensors: dict[str, Tensors]
    stages: dict[str, tuple[int, int]]
    observations: dict[str, list[int]]
    input_stages: dict[int, tuple[str, ...]]
    input_wrappers: list[int]


class Transfer(NamedTuple):
    """Says what a new run takes over.

    `keys` and `attributes` have the source's name for each of the new run's that it fills.
    """

    facts: WarmStart
    keys: dict[str, str]
    attributes: dict[str, str]

    def weights(self) -> dict[str, Any]:
        agent = load_agent(self.facts.path, "cpu")
        if agent.weights != self.facts.weights:
            raise RunError(f"init_from: {self.facts.path} has changed in the last moments. Run the command again.")
        state, attributes = agent.learner.state_dict(), agent.parts.plain_attributes()
        taken = {own: state[theirs] for own, theirs in self.keys.items()}
        return taken | {ATTRIBUTES: {own: attributes[theirs] for own, theirs in self.attributes.items()}}


def find_source(written: str, beside: Path) -> Path:
    """Looks beside the file that names it, or else from where the command runs, as for `--out`."""
    path = as_path("init_from", written.replace("\\", "/"))
    if found := [each for each in (beside / path, path) if each.exists()]:
        return found[0].absolute()
    raise InputError(f"init_from: there is no {written}. Train that run first.", ("init_from",))


def source_today(written: str, beside: Path) -> WarmStart | None:
    """Describes the weights that `init_from` leads to now, if there still are any."""
    with suppress(InputError, RunError):
        source = find_source(written, beside)
        checkpoint, _ = find_checkpoint(source)
        return WarmStart(path=str(source), step=checkpoint["step"], weights=weights_digest(checkpoint))
    return None


def plan_transfer(source: Path, own: Layout, record: RunRecord, allow_other_inputs: bool) -> tuple[Transfer, list[str]]:
    """Takes each layer whole or not at all, for the new run that `record` describes. Also returns warnings."""
    try:
        agent = load_agent(source, "cpu")
    except (InputError, RunError) as error:
        raise InputError(f"init_from: {error}", ("init_from",)) from None
    with agent.code.in_use():
        theirs = layout(agent.parts)
        unsuited = _unsuited_state(agent, own, record)

    offered = {entry: key for key, entry in reversed(theirs.tensors.items())}  # the first of a name wins
    fresh = list(dict.fromkeys(entry.layer for entry in own.tensors.values() if entry not in offered))
    keys = {key: offered[entry] for key, entry in own.tensors.items() if entry.layer not in fresh}
    if not any(own.tensors[key].name == "weight" or _STAGE.match(key) for key in keys):
        raise InputError(f"init_from: nothing of {source} fits this run's network or preprocessors.", ("init_from",))
    changes = _inputs(theirs, agent.identity).differences(_inputs(own, Identity.of(record)))
    if changes and not allow_other_inputs:
        raise InputError(
            f"init_from: the weights of {source} would get other inputs than they were trained on:\n"
            + "".join(f"  {change.describe()}\n" for change in changes)
            + "Make these the same, or write allow_other_inputs: true if that is what you want.",
            ("init_from",),
        )

    warnings = []
    if fresh:
        warnings.append(f"init_from has nothing that fits these, so they start fresh: {', '.join(fresh)}.")
    if source.is_dir() and RunFolder.find_one(source).state() != "finished":
        warnings.append(f"init_from: {source} has not finished. Its weights are from step {agent.step:,}.")
    recipe = agent.identity.recipe(agent.step).digest() if agent.is_the_runs else agent.weights
    facts = WarmStart(path=str(source), step=agent.step, fresh=fresh, weights=agent.weights, recipe=recipe)
    keys = {key: source_key for key, source_key in keys.items() if source_key not in unsuited}
    attributes = _attribute_names(agent, own, unsuited)
    return Transfer(facts, keys, attributes), warnings


def layout(parts: Assembly) -> Layout:
    """Describes what a run's learner holds.

    Stages go by their names, not their places. An action head fits only where its outputs mean the same.
    """
    learner, chain, entries = parts.learner, parts.chain, {}
    heads = [module.per_action_layer for module in learner.modules() if hasattr(module, "per_action_layer")]
    for key, value in learner.state_dict().items():
        path, _, name = key.rpartition(".")
        if key == "_extra_state":  # the learner's progress, such as its rate of exploration
            continue
        layer = learner.shared_layer_name(path) or name
        fit: object = value.shape if isinstance(value, Tensor) else None
        if stage := _STAGE.fullmatch(path):
            layer = f"the {stage[2] or 'state'} of {chain.stages[int(stage[1])].name}"
        elif learner.get_submodule(path) in heads:
            layer, fit = f"{layer} (the head for the actions)", (fit, action_meanings(parts.config.env))
        entries[key] = Tensors(layer, name, fit)
    seen = [stage for stage in chain.stages if stage.key in chain.keys and (stage.changes_obs or stage.filters)]
    wrappers = [plugins.find("wrapper", each.type) for each in parts.config.env.wrappers or ()]
    return Layout(
        entries,
        {stage.name: (position, stage.place) for position, stage in enumerate(chain.stages)},
        {key.removeprefix(PREFIX): list(chain.observations[key].stacked_shape) for key in chain.keys},
        {stage.place: stage.plugin.update_options for stage in seen},
        [place for place, wrapper in enumerate(wrappers) if issubclass(wrapper, gymnasium.ObservationWrapper)],
    )


def _inputs(layout: Layout, identity: Identity) -> Identity:
    """Cuts an identity down to what decides the network's inputs."""
    stages, wrappers = identity.settings["preprocessors"], identity.settings["env"]["wrappers"]
    settings = {
        "observations": layout.observations,
        "env": {"wrappers": [wrappers[place] for place in layout.input_wrappers]},
        "preprocessors": [stages[place] | dict.fromkeys(ignored) for place, ignored in layout.input_stages.items()],
    }
    renamed = {f"preprocessors.{old}": f"preprocessors.{new}" for new, old in enumerate(layout.input_stages)}
    renamed |= {f"env.wrappers.{old}": f"env.wrappers.{new}" for new, old in enumerate(layout.input_wrappers)}
    code = {renamed[key]: digests for key, digests in identity.code.items() if key in renamed}
    files = identity.files | {renamed[key]: name for key, name in identity.files.items() if key in renamed}
    return replace(identity, settings=settings, code=code, warm_start={}, files=files)


def _unsuited_state(agent: Agent, own: Layout, record: RunRecord) -> set[str]:
    """Returns the names of the stages' buffers and attributes that would be wrong for the new run.

    Those are the statistics of another game, and constants that came from other options.
    """
    parts, settings = agent.parts, Identity.of(record).settings["preprocessors"]
    untrained = assemble(parts.config, CPU)
    then = untrained.learner.state_dict() | untrained.plain_attributes()
    now = parts.learner.state_dict() | parts.plain_attributes()
    parameters, unsuited = dict(parts.learner.named_parameters()), set()
    for key, value in now.items():
        if key in parameters or not (found := _STAGE.match(key)):
            continue
        stage = parts.chain.stages[int(found[1])]
        if stage.name not in own.stages:
            continue
        if key not in then or digest_of(value) != digest_of(then[key]):
            wrong = record.game != parts.config.env.label and (stage.updates_obs or stage.updates_rew or stage.is_bonus)
        else:
            wrong = agent.identity.settings["preprocessors"][stage.place] != settings[own.stages[stage.name][1]]
        if wrong:
            unsuited.add(key)
    return unsuited


def _attribute_names(agent: Agent, own: Layout, unsuited: set[str]) -> dict[str, str]:
    """Returns the source's plain attributes by their names in the new run. The learner's own are its progress."""
    names = {}
    for name in agent.parts.plain_attributes().keys() - unsuited:
        if found := _STAGE.fullmatch(name):
            stage = agent.parts.chain.stages[int(found[1])].name
            if stage in own.stages:
                names[f"chain.plugins.{own.stages[stage][0]}.{found[2]}"] = name
        elif "." in name and not name.startswith("options."):
            names[name] = name
    return dict(sorted(names.items()))

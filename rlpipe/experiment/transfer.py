"""`init_from`: which of another run's weights and statistics a new run takes over."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from rlpipe.envs.make import action_meanings
from rlpipe.errors import InputError, RunError, as_path
from rlpipe.evaluation.agent import load_agent
from rlpipe.networks.policies import CategoricalHead
from rlpipe.networks.values import QHead
from rlpipe.rundir.folder import RunFolder
from rlpipe.training.assemble import Assembly


class Entry(NamedTuple):
    """One of a learner's `state_dict`. Its `layer` is named alike in any run that has such a layer."""

    layer: str
    name: str
    fit: object  # what must be equal for one run's to serve in another


Layout = dict[str, Entry]


class Transfer(NamedTuple):
    source: Path
    step: int
    keys: dict[str, str]  # the source's for each of ours that it fills
    fresh: list[str]  # layers

    def weights(self) -> dict[str, Any]:
        state = load_agent(self.source, "cpu").learner.state_dict()
        return {own: state[theirs] for own, theirs in self.keys.items()}


def find_source(written: str, beside: Path) -> Path:
    """Beside the file that names it, or else from where the command runs, as `--out` is."""
    path = as_path("init_from", written.replace("\\", "/"))
    if found := [each for each in (beside / path, path) if each.exists()]:
        return found[0].absolute()
    raise InputError(f"init_from: there is no {written}. Train that run first.", ("init_from",))


def plan_transfer(source: Path, own: Layout) -> tuple[Transfer, list[str]]:
    """A layer is taken whole or not at all. Also returns warnings."""
    try:
        agent = load_agent(source, "cpu")
    except (InputError, RunError) as error:
        raise InputError(f"init_from: {error}", ("init_from",)) from None
    offered = {entry: key for key, entry in reversed(layout(agent.parts).items())}  # `online` before `target`
    fresh = list(dict.fromkeys(entry.layer for entry in own.values() if entry not in offered))
    keys = {key: offered[entry] for key, entry in own.items() if entry.layer not in fresh}
    if not any(own[key].name == "weight" or own[key].layer.startswith("the ") for key in keys):
        raise InputError(f"init_from: nothing of {source} fits this run's network or preprocessors.", ("init_from",))
    warnings = [f"init_from has nothing that fits these, so they start fresh: {', '.join(fresh)}."] * bool(fresh)
    if source.is_dir() and RunFolder.find_one(source).state() != "finished":
        warnings.append(f"init_from: {source} has not finished. Its weights are from step {agent.step:,}.")
    return Transfer(source, agent.step, keys, fresh), warnings


def layout(parts: Assembly) -> Layout:
    """Stages go by their names, not their places. An action head fits only where its outputs mean the same."""
    learner, entries = parts.learner, {}
    heads = [each.logits for each in learner.modules() if isinstance(each, CategoricalHead)]
    heads += [each.advantage for each in learner.modules() if isinstance(each, QHead)]
    for key, value in learner.state_dict().items():
        path, _, name = key.rpartition(".")
        if key == "_extra_state":  # the learner's progress, such as its rate of exploration
            continue
        layer = re.sub(r"^(online|target)\.", "", path) or name
        fit: object = value.shape if isinstance(value, Tensor) else None
        if stage := re.fullmatch(r"chain\.plugins\.(\d+)\.?(.*)", path):
            layer = f"the {stage[2] or 'state'} of {parts.chain.stages[int(stage[1])].name}"
        elif learner.get_submodule(path) in heads:
            layer, fit = f"{layer} (the head for the actions)", (fit, action_meanings(parts.config.env))
        entries[key] = Entry(layer, name, fit)
    return entries

"""What a release fixes: its public surface, and what its stored runs compute.

`python -m support.released FOLDER` records both into FOLDER, beside the runs in it. It must be run on the commit of the
release, and a record is never made again: it is what later code is held to.
"""

import csv
import dataclasses
import inspect
import json
import shutil
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import click
import torch
from ruamel.yaml import YAML

import rlpipe
from rlpipe.cli.main import main

MEMBERS = {
    "Buffer": "write advance add read current rollout nbytes",
    "RunningMoments": "update mean var std",
    "SequenceReplay": "ready sample update_priorities state_dict load_state_dict",
    "Preprocessor": "setup update_obs preprocess_obs update_rew preprocess_rew metrics",
    "Learner": "setup act learn preprocess_sequences",
    "batch": "flatten unflatten map index assign collate",
}
EXPERIMENTS = {
    "no preset": {"env": {"game": "pong"}},
    "standard": {"extends": "standard", "env": {"game": "pong"}},
    "fast": {"extends": "fast", "env": {"game": "pong"}},
    "sticky": {"env": {"game": "pong", "protocol": "sticky", "observe": ["pixels", "ram"], "previous_reward": True}},
    "recurrent_q": {"env": {"id": "CartPole-v1"}, "learner": "recurrent_q", "network": {"memory": "lstm"}},
}


def signature(function):
    """Each argument with its default and, if it can be given by position, that position."""
    if not callable(function) or (isinstance(function, type) and issubclass(function, Exception)):
        return {}
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        found[each.name] = {"default": "required" if each.default is each.empty else repr(each.default)}
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            found[each.name]["position"] = position
    return found


def names(folder):
    """The public names, and the members of what they hand out. `folder` holds a run."""
    agent = rlpipe.load_agent(folder, "cpu")
    buffer = rlpipe.Buffer({"x": rlpipe.Field()}, 2, 1)
    buffer.add({"x": torch.zeros(1)})
    owners = {name: (getattr(rlpipe, name), members) for name, members in MEMBERS.items()}
    owners["agent"] = agent, "step evaluate act"
    owners["rollout"] = buffer.rollout(1), "size length read rows locate at"
    owners["task"] = agent.learner.task, "trunk actions device num_envs steps"
    owners["chain"] = agent.learner.chain, "keys preprocess_obs preprocess_rew"
    found = {name: signature(getattr(rlpipe, name)) for name in rlpipe.__all__}
    for name, (owner, members) in owners.items():
        found |= {f"{name}.{member}": signature(getattr(owner, member)) for member in members.split()}
    found["Context.fields"] = {field.name: {} for field in dataclasses.fields(rlpipe.Context)}
    return found


def commands(command=main, name="rlpipe"):
    found = {name: {}}
    for position, each in enumerate(command.params):
        default = each.default[0] if each.multiple and isinstance(each.default, list) and each.default else each.default
        plain = default if type(default) in (str, int) else None
        facts = {"default": plain, "required": each.required, "repeats": each.multiple or each.nargs == -1}
        facts["choices"] = {choice: {} for choice in getattr(each.type, "choices", ())}
        found[name] |= dict.fromkeys(each.opts if isinstance(each, click.Option) else [f"argument {position}"], facts)
    for inner, subcommand in getattr(command, "commands", {}).items():
        found |= commands(subcommand, f"{name} {inner}")
    return found


def plugins():
    entries = [entry for kind in ("preprocessors", "encoders") for entry in entry_points(group=f"rlpipe.{kind}")]
    return {entry.name: {"class": entry.value, "options": signature(entry.load())} for entry in entries}


def resolved(values):
    """The config.yaml that an experiment gets."""

    class Written(BaseException):
        pass

    def stop(module, *_):
        if list(Path(out).rglob("config.yaml")):
            raise Written

    with tempfile.TemporaryDirectory() as out, torch.nn.modules.module.register_module_forward_pre_hook(stop):
        try:
            rlpipe.run(values, out=out, quiet=True)
        except Written:
            return YAML(typ="safe").load(next(Path(out).rglob("config.yaml")))


def outputs(folder):
    """What a stored learner makes of three steps of fixed observations."""
    agent, generator = rlpipe.load_agent(folder, "cpu"), torch.Generator().manual_seed(0)
    state, found = torch.zeros(4, agent.learner.state_size), []
    for step in range(3):
        batch = {"first": torch.tensor([step == 0, False, step == 1, False]), "state": state}
        for name, each in agent.spaces.observations.items():
            shape = (4, *each.stacked_shape)
            wave = torch.arange(torch.Size(shape).numel()).add(7 * step).sin().view(shape)
            batch[f"obs/{name}"] = (128 + 127 * wave).byte() if each.dtype == "uint8" else wave
        with torch.no_grad():
            decision = agent.learner.act(batch, generator)
        state = decision.get("state", state)
        found.append({key: value.flatten().tolist() for key, value in decision.items()})
    return found


def next_updates(folder):
    """The metrics and the games of as many updates again, trained in a copy of the run."""
    steps = json.loads((folder / "run.json").read_text())["steps"]
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "run"))
        rlpipe.run(copy, overrides={"steps": 2 * steps, "device": "cpu"}, quiet=True)
        logs = {name: (copy / f"{name}.csv").read_text().splitlines() for name in ("metrics", "episodes")}
    return {
        name: [
            {key: float(value) for key, value in row.items() if not key.endswith("seconds")}
            for row in csv.DictReader(lines)
            if int(row["step"]) > steps
        ]
        for name, lines in logs.items()
    }


if __name__ == "__main__":
    home = Path(sys.argv[1])
    runs = sorted(record.parent for record in home.glob("*/run.json"))
    surface = {"names": names(runs[0]), "commands": commands(), "plugins": plugins()}
    surface["experiments"] = {name: resolved(values) for name, values in EXPERIMENTS.items()}
    values = {run.name: {"outputs": outputs(run), "next": next_updates(run)} for run in runs}
    for name, sections in (("surface", surface), ("values", values)):
        parts = [
            f'"{section}": {{\n'
            + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
            + "\n}"
            for section, entries in sections.items()
        ]
        (home / f"{name}.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")

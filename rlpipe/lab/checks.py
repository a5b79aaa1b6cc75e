"""Checking a preprocessor on real frames and rewards, from the command line or from a test."""

import copy
import functools
import json
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.document import Node, Origin
from rlpipe.config.schema import Config
from rlpipe.config.sweep import located, read_experiment
from rlpipe.data import batch as batches
from rlpipe.envs.make import Spaces
from rlpipe.errors import InputError, PluginError, about, blame
from rlpipe.lab.footage import Footage, shoot
from rlpipe.lab.properties import PROPERTIES, Bench, Finding
from rlpipe.preprocess.chain import Chain, Entry
from rlpipe.preprocess.kinds import Context, Preprocessor
from rlpipe.preprocess.stage import overrides
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.assemble import assemble

DEFAULT_ENV = {"game": "space_invaders"}  # random play there loses lives and earns rewards of several sizes
_STEPS, _LANES, _FRAMES = 256, 4, 64
_HOOKS = ("update_obs", "preprocess_obs", "update_rew", "preprocess_rew")


@dataclass(frozen=True)
class Report:
    title: str
    results: dict[str, tuple[str, str]]  # for each property: pass, warn or FAIL, and the details

    @property
    def passed(self) -> bool:
        return all(verdict != "FAIL" for verdict, _ in self.results.values())

    def __str__(self) -> str:
        lines = [self.title]
        for name, (verdict, details) in self.results.items():
            if verdict == "pass":
                lines.append(f"  pass  {name}{': ' * bool(details)}{details}")
            else:
                lines += [f"  {verdict}  {name}", textwrap.indent(details, " " * 10)]
        return "\n".join(lines)


def check_preprocessor(
    plugin: Preprocessor | type[Preprocessor] | str, *, env: Mapping[str, Any] | None = None, key: str | None = None
) -> str:
    """Runs the checks of `rlpipe plugins check`. Returns the report, or raises AssertionError with it.

    Args:
        plugin: An instance that has not been set up, which stays untouched, or a class or a name to make one from.
        env: The `env` section of an experiment. By default, Space Invaders as the standard recipe sees it.
        key: The observation to apply it to, where there are several.
    """
    if isinstance(plugin, str):
        plugin = plugins.find("preprocessor", plugin)
    make = plugin if isinstance(plugin, type) else functools.partial(copy.deepcopy, plugin)
    name = (plugin if isinstance(plugin, type) else type(plugin)).__name__
    report = _check(name, make, key, Config.of({"name": "check", "env": dict(env or DEFAULT_ENV)}))
    if not report.passed:
        raise AssertionError(str(report))
    return str(report)


def check_named(name: str, assignments: Iterable[tuple[str, Node]]) -> Report:
    """`assignments` are the plugin's options, or keys of the `env` section."""
    settings = [("preprocessors", Node.of([name], Origin(name, Path.cwd())))]
    settings += [(key if key.split(".")[0] == "env" else f"preprocessors.0.{key}", value) for key, value in assignments]
    draft = read_experiment({"env": DEFAULT_ENV}, settings)[0]
    stage = (draft.config.preprocessors or [])[0]
    with located(draft.root):
        with about("preprocessors", 0, "type"):
            plugin = plugins.find("preprocessor", stage.type)
        components.complete_options("preprocessor", plugin, stage.options, ())
        make = functools.partial(components.construct, "preprocessor", stage)
        return _check(plugins.short_name(stage.type), make, stage.key, draft.config)


@torch.no_grad()
def _check(name: str, make_plugin: Callable[[], Preprocessor], key: str | None, config: Config) -> Report:
    spaces, footage = _footage(config.env.model_dump_json())

    def make(device: torch.device) -> Chain:
        with seeded(Stream.PREPROCESSORS, 0, device=CPU):
            with blame(f'the constructor of the preprocessor "{name}"'):
                entry = Entry(name, make_plugin(), key)
            return Chain([entry], spaces.observations, Context((), _LANES, 0.99, device))

    title = f"{name}, on {_STEPS * _LANES:,} steps of {config.env.label}"
    try:
        stage = make(CPU).stages[0]
    except (InputError, PluginError) as error:
        return Report(title, {"can be set up": ("FAIL", str(error))})
    if not any(overrides(stage.plugin, hook) for hook in _HOOKS):
        problem = f"It defines none of {', '.join(_HOOKS)}.\nFix: Check the spelling."
        return Report(title, {"does something": ("FAIL", problem)})
    rows = torch.linspace(0, _STEPS * _LANES - 1, 2 * _FRAMES).long()
    early, late = (batches.index(footage.obs, part) for part in rows.chunk(2))
    halves = slice(_STEPS // 2), slice(_STEPS // 2, None)
    bench = Bench(
        make, (early, late), (batches.index(footage.outcome, halves[0]), batches.index(footage.outcome, halves[1]))
    )
    return Report(title, {name: _verdict(check, bench) for name, check in PROPERTIES.items()})


def _verdict(check: Callable[[Bench], str | None], bench: Bench) -> tuple[str, str]:
    try:
        return "pass", check(bench) or ""
    except Finding as finding:
        return "FAIL" if finding.fails else "warn", f"{finding}\nFix: {finding.fix}"
    except PluginError as error:
        return "FAIL", str(error)


@functools.lru_cache(maxsize=4)
def _footage(env: str) -> tuple[Spaces, Footage]:
    """Random play, kept for a test suite that checks many plugins."""
    parts = assemble(Config.of({"name": "check", "env": json.loads(env), "learner": {"type": "rlpipe:Learner"}}), CPU)
    return parts.spaces, shoot(parts, _STEPS, _LANES, at_random=True)

"""Checks a preprocessor or an encoder on real frames and rewards, from the command line or from a test."""

import copy
import functools
import json
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from rlpipe import plugins
from rlpipe.checks.bench import Bench, Finding, Sample, record_frames
from rlpipe.checks.encoder_checks import ENCODER_CHECKS, EncoderBench
from rlpipe.checks.table import checks_for
from rlpipe.config import components
from rlpipe.config.document import Node, Origin
from rlpipe.config.environment import EnvConfig
from rlpipe.config.experiment import located, read_experiment
from rlpipe.config.schema import Config
from rlpipe.envs.make import Spaces
from rlpipe.errors import InputError, PluginError, about, blame, require
from rlpipe.learners.base import Learner
from rlpipe.preprocess.base import Preprocessor
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.entries import StageEntry
from rlpipe.rundir.code import CodeReader
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly, assemble, empty_chain

DEFAULT_ENV = {"game": "space_invaders"}  # random play there loses lives and earns rewards of several sizes
_STEPS, _LANES = 256, 4

B = TypeVar("B", Bench, EncoderBench)


@dataclass(frozen=True)
class CheckReport:
    title: str
    results: dict[str, tuple[str, str]]  # for each property: pass, skip, warn or FAIL, and the details

    @property
    def passed(self) -> bool:
        return all(mark != "FAIL" for mark, _ in self.results.values())

    def __str__(self) -> str:
        lines = [self.title]
        for name, (mark, details) in self.results.items():
            if mark in ("pass", "skip"):
                lines.append(f"  {mark}  {name}: {details}" if details else f"  {mark}  {name}")
            else:
                lines += [f"  {mark}  {name}", textwrap.indent(details, " " * 10)]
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
    require("env", env, Mapping | None, "a dict")
    require("key", key, str | None, "text")
    if isinstance(plugin, str):
        plugin = plugins.find("preprocessor", plugin)
    if not (isinstance(plugin, type) and issubclass(plugin, Preprocessor)):
        require("plugin", plugin, Preprocessor, "a Preprocessor, its class or its name")
    make = plugin if isinstance(plugin, type) else functools.partial(copy.deepcopy, plugin)
    name = (plugin if isinstance(plugin, type) else type(plugin)).__name__
    report = _check(name, make, key, Config.of({"name": "check", "env": dict(env or DEFAULT_ENV)}))
    if not report.passed:
        raise AssertionError(str(report))
    return str(report)


def check_named(name: str, assignments: Iterable[tuple[str, Node]]) -> CheckReport:
    """Checks the preprocessor or the encoder of that name. `assignments` are its options, or keys of `env`."""
    if _is_encoder(name):
        return _check_encoder(name, assignments)
    settings = [("preprocessors", Node.of([name], Origin(name, Path.cwd())))]
    settings += [(key if key.split(".")[0] == "env" else f"preprocessors.0.{key}", value) for key, value in assignments]
    spec = read_experiment({"env": DEFAULT_ENV}, settings)[0]
    stage = (spec.config.preprocessors or [])[0]
    with located(spec.root), CodeReader().read(spec.config).in_use(share=True):
        with about("preprocessors", 0, "type"):
            plugin = plugins.find("preprocessor", stage.type)
        components.complete_options("preprocessor", plugin, stage.options, ())
        make = functools.partial(components.construct, "preprocessor", stage)
        return _check(plugins.short_name(stage.type), make, stage.key, spec.config)


def _is_encoder(name: str) -> bool:
    """An encoder is a module that has a `forward` and is no preprocessor."""
    if ":" not in name:
        return name in plugins.registered("encoder") and name not in plugins.registered("preprocessor")
    spec = read_experiment({"env": DEFAULT_ENV}, [("preprocessors", Node.of([name], Origin(name, Path.cwd())))])[0]
    with suppress(InputError), CodeReader().read(spec.config).in_use(share=True):  # the check itself names any error
        plugin: Any = plugins.find("encoder", (spec.config.preprocessors or [])[0].type)
        return not issubclass(plugin, Preprocessor | Learner) and plugin.forward is not torch.nn.Module.forward
    return False


@torch.no_grad()
def _check_encoder(name: str, assignments: Iterable[tuple[str, Node]]) -> CheckReport:
    settings = [("network.encoder", Node.of(name, Origin(name, Path.cwd())))]
    settings += [(key if key.split(".")[0] == "env" else f"network.encoder.{key}", value) for key, value in assignments]
    spec = read_experiment({"env": DEFAULT_ENV}, settings)[0]
    component = spec.config.network.encoder
    assert component
    with located(spec.root), CodeReader().read(spec.config).in_use(share=True):
        components.complete_options("encoder", plugins.find("encoder", component.type), component.options, ())
        env = spec.config.env.model_dump_json()
        chain = _without_network(env).chain
        key = (chain.images or chain.keys)[0]
        obs = chain.observe(key, _random_play(env)[1][1].obs[key]).contiguous()
        construct = functools.partial(components.construct, "encoder", component, chain.shapes[key])
        bench = EncoderBench(plugins.short_name(component.type), construct, obs)
        results = {}
        for promise, check in ENCODER_CHECKS.items():
            results[promise] = _result(check, bench)
            if results[promise][0] == "FAIL" and len(results) <= 2:
                break
    return CheckReport(f"{bench.name}, on {len(obs)} observations of {spec.config.env.label}", results)


@torch.no_grad()
def _check(name: str, make_plugin: Callable[[], Preprocessor], key: str | None, config: Config) -> CheckReport:
    spaces, samples = _random_play(_with_what_it_reads(config.env, make_plugin).model_dump_json())

    def make(device: torch.device) -> Chain:
        with seeded(Stream.PREPROCESSORS, 0, device=CPU):
            with blame(f'the constructor of the preprocessor "{name}"'):
                entry = StageEntry(name, make_plugin(), key)
            chain = empty_chain(config, spaces, device, _LANES)
            chain.append(entry)
        return chain

    title = f"{name}, on {_STEPS * _LANES:,} steps of {config.env.label}"
    try:
        chain = make(CPU)
    except (InputError, PluginError) as error:
        return CheckReport(title, {"can be set up": ("FAIL", str(error))})
    return CheckReport(title, _results(chain, Bench(make, *samples)))


def _with_what_it_reads(env: EnvConfig, make_plugin: Callable[[], Preprocessor]) -> EnvConfig:
    """Adds a game's RAM or lives as a hidden observation, if the plugin is a filter that reads it."""
    try:
        reads = getattr(make_plugin(), "reads", ())
    except Exception:  # the report will show it
        return env
    if not env.observe or not isinstance(reads, tuple | list | str):
        return env
    added = [name for name in ("ram", "lives") if name in reads and name not in env.observe]
    return env.model_copy(update={"observe": [*env.observe, *added], "hide": [*(env.hide or ()), *added] or None})


def _results(chain: Chain, bench: Bench) -> dict[str, tuple[str, str]]:
    results = {}
    repeatable = True
    for check in checks_for(chain, earlier=[]):
        if check.promise is None:
            continue
        if not repeatable and check.compares_calls:
            results[check.promise] = "skip", "until the failure above is fixed"
            continue
        result = _result(check.run, bench)
        failed = result[0] == "FAIL"
        if check.is_basic and failed:
            return {check.promise: result}
        if not check.is_basic:
            results[check.promise] = result
        if failed and check.makes_calls_repeat:
            repeatable = False
    return results


def _result(check: Callable[[B], str | None], bench: B) -> tuple[str, str]:
    try:
        return "pass", check(bench) or ""
    except Finding as finding:
        return "FAIL" if finding.fails else "warn", f"{finding}\nFix: {finding.fix}"
    except PluginError as error:
        return "FAIL", str(error)


@functools.lru_cache(maxsize=4)
def _random_play(env: str) -> tuple[Spaces, tuple[Sample, Sample]]:
    """Returns random play, kept for a test suite that checks many plugins."""
    parts = _without_network(env)
    play = record_frames(parts, _STEPS, _LANES, at_random=True)
    return parts.spaces, (Sample.of(play, 0, _STEPS // 2), Sample.of(play, _STEPS // 2, _STEPS))


def _without_network(env: str) -> Assembly:
    return assemble(Config.of({"name": "check", "env": json.loads(env), "learner": {"type": "rlpipe:Learner"}}), CPU)

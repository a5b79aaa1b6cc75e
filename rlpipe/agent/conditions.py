"""Puts an agent under other conditions than it was trained in."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rlpipe.config.environment import PROTOCOLS, EnvConfig
from rlpipe.config.schema import DEFAULT_CONDITION, Condition
from rlpipe.envs.make import Spaces, probe_spaces
from rlpipe.errors import InputError, suggest
from rlpipe.preprocess.perturbation import Perturbation
from rlpipe.preprocess.stage_list import StageList
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly, build_entry


def under(parts: Assembly, name: str = DEFAULT_CONDITION, protocol: str | None = None) -> Assembly:
    """Returns the agent under one of its run's conditions, and then under another `protocol`, if that is given."""
    conditions = parts.config.evaluation.conditions
    if name != DEFAULT_CONDITION:
        if name not in conditions:
            advice = suggest(name, [DEFAULT_CONDITION, *conditions])
            raise InputError(f'there is no condition "{name}" under evaluation.conditions. {advice}')
        try:
            parts = _under_condition(parts, name)
        except InputError as error:
            raise InputError(f'the condition "{name}": {error}', ("evaluation", "conditions", name)) from None
    return parts if protocol is None else parts.on(_under_protocol(parts.config.env, protocol))


def try_conditions(parts: Assembly, names: Iterable[str]) -> Iterator[str]:
    """Raises for a condition that cannot be played, and yields warnings."""
    for name in names:
        changed, condition = under(parts, name), parts.config.evaluation.conditions.get(name)
        if condition and condition.perturb:
            with seeded(Stream.EVALUATION, 0, device=parts.device):
                if _perturbation(parts, condition).is_faint():
                    yield f'the condition "{name}" hardly perturbs anything. It acts on raw values, such as 0..255.'
        elif changed.config.env == parts.config.env and name != DEFAULT_CONDITION:
            yield f'the condition "{name}" is the same as training.'


def _under_condition(parts: Assembly, name: str) -> Assembly:
    condition = parts.config.evaluation.conditions[name]
    env = condition.applied_to(parts.config.env)
    _require_same(parts.spaces, probe_spaces(env))
    if not condition.perturb:
        return parts.on(env)
    return replace(parts.on(env), perturb=_perturbation(parts, condition).for_lanes)


def _perturbation(parts: Assembly, condition: Condition) -> Perturbation:
    config, env = parts.config, parts.config.env
    frames = {name: replace(each, stack=1) for name, each in parts.spaces.observations.items()}
    with seeded(Stream.PREPROCESSORS, config.seed, device=parts.device):
        chain = StageList(frames, parts.spaces.actions, env.num_envs, parts.chain.gamma, parts.chain.clock)
        return Perturbation([build_entry(stage) for stage in condition.perturb], chain)


def _require_same(trained: Spaces, played: Spaces) -> None:
    def observations(spaces: Spaces) -> str:
        return ", ".join(
            f"{name} {list(each.stacked_shape)} of {each.dtype}{' (hidden)' if each.hidden else ''}"
            for name, each in sorted(spaces.observations.items())
        )

    def actions(spaces: Spaces) -> str:
        return " x ".join(map(str, spaces.actions.classes)) or f"{spaces.actions.size} continuous"

    for what, describe in (("observations", observations), ("actions", actions)):
        if describe(trained) != describe(played):
            change = f"from {describe(trained)} to {describe(played)}"
            raise InputError(f"it changes the {what} {change}, which a trained agent cannot follow.")


def _under_protocol(env: EnvConfig, protocol: str) -> EnvConfig:
    if protocol not in PROTOCOLS:
        raise InputError(f'unknown protocol "{protocol}". {suggest(protocol, PROTOCOLS)}')
    if env.game is None:
        raise InputError(f"protocols are for Atari games, and this run's environment is {env.id}.")
    return env.under(protocol)

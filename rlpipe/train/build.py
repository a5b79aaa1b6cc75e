"""Is the one way from settings to objects, for training, evaluation, validation, checks and previews."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from traceback import FrameSummary
from typing import Any

import torch

from rlpipe import plugins
from rlpipe.buffer.ring import Field
from rlpipe.buffer.upload import torch_dtype
from rlpipe.config import components
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Config, PreprocessorConfig
from rlpipe.config.validation import INHERITED
from rlpipe.envs.episodes import OUTCOME
from rlpipe.envs.make import Spaces, probe_spaces
from rlpipe.errors import InputError, about, blame
from rlpipe.learners.base import Learner, Task
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.entries import StageEntry
from rlpipe.preprocess.perturbation import Disturb, undisturbed
from rlpipe.preprocess.stage import PREFIX
from rlpipe.preprocess.state import AttributeState, move_attributes
from rlpipe.system.devices import move
from rlpipe.system.ranks import ALONE, Ranks
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.compiled import CompiledTask
from rlpipe.train.defaults import complete_network, default_stages


@dataclass(frozen=True)
class Assembly:
    """Holds a run's parts.

    Attributes:
        config: With every default written out, those of its plugins too.
        attributes: The learner's plain attributes. The chain keeps its own.
    """

    config: Config
    spaces: Spaces
    chain: Chain
    learner: Learner
    attributes: AttributeState
    device: torch.device
    ranks: Ranks
    perturb: Callable[[int], Disturb] = undisturbed  # gives what happens to the new frames of that many lanes

    @property
    def culprit(self) -> str:
        """Returns how an error names the learner."""
        return _culprit(self.config)

    @property
    def follows_budget(self) -> bool:
        """Returns whether the run's `steps` have shaped its training so far."""
        return self.learner.follows_budget or (self.chain.uses_clock and not self.config.learner.anneal_steps)

    def blamed_for(self, frames: Sequence[FrameSummary]) -> str:
        """Names the user's plugin whose method comes last in a traceback, or else all of the user's plugins."""
        names = {module: type(module).__name__ for module in self.learner.modules()}
        names |= {stage.plugin: f'the preprocessor "{stage.name}"' for stage in self.chain.stages}
        own = {module: name for module, name in names.items() if not plugins.is_built_in(type(module))}
        for frame in reversed(frames):
            for module, name in own.items():
                if _is_method(frame, type(module)):
                    return f"{frame.name} of {name} (line {frame.lineno})"
        return " or ".join(dict.fromkeys(own.values())) or self.culprit

    def describe(self) -> str:
        """Returns each observation's shapes from the environment to the network, and the numbers of parameters."""
        chain, paths = self.chain, []
        for key, observation in chain.observations.items():
            shapes = dict.fromkeys([observation.stacked_shape, chain.cast(key).shape, chain.shapes[key]])
            path = " -> ".join(" x ".join(map(str, shape)) for shape in shapes)
            paths.append(f"{key.removeprefix(PREFIX)} {path}{' (hidden)' if observation.hidden else ''}")
        detached = chain.detached_parameters()
        trained = sum(each.numel() for each in self.learner.parameters() if each.requires_grad and each not in detached)
        own = sum(each.numel() for each in detached)
        description = f"{', '.join(paths)}; {trained:,} parameters"
        return f"{description}, and {own:,} of the stages' own" if own else description

    def plain_attributes(self) -> dict[str, Any]:
        """Returns the saved attributes of the learner and of its chain, by their paths within the learner."""
        of_chain = {f"chain.{name}": value for name, value in self.chain.attributes.state_dict().items()}
        return self.attributes.state_dict() | of_chain

    def assign_attributes(self, attributes: dict[str, Any]) -> None:
        """Takes some of another run's `plain_attributes`."""
        self.attributes.assign(attributes)
        of_chain = {name: value for name, value in attributes.items() if name.startswith("chain.")}
        self.chain.attributes.assign({name.removeprefix("chain."): value for name, value in of_chain.items()})

    def on(self, env: EnvConfig) -> "Assembly":
        """Returns the same agent, to play in another environment with the same spaces."""
        return replace(self, config=self.config.model_copy(update={"env": env}))

    def buffer_layout(self, rollout: int | None = None) -> tuple[dict[str, Field], int]:
        """Returns the fields and capacity for training, or for a bare `rollout` of play."""
        actions, learner = self.spaces.actions, self.learner
        fields = self.chain.fields | {key: Field((), torch.bool) for key in ("first", *OUTCOME)} | {"reward": Field()}
        fields |= {stage.bonus_field: Field() for stage in self.chain.bonuses}
        fields["action"] = Field((actions.size,), torch_dtype(actions.dtype))
        fields["state"] = Field((learner.state_size,), every=learner.sequence)
        # Besides the rollout, the ring holds the frames behind its first stack and the observation after its last row.
        stack = max(field.stack for field in fields.values())
        return fields | learner.fields, (rollout or max(learner.rollout, learner.history)) + stack


def assemble(settings: Config, device: torch.device, ranks: Ranks = ALONE) -> Assembly:
    """Builds a run's parts from its settings.

    The first weights depend on the seed alone, so variants of the chain start from the same network.
    """
    config = settings.model_copy(deep=True)
    components.complete(config)
    spaces = probe_spaces(config.env)
    with seeded(Stream.PREPROCESSORS, config.seed, device=device):
        chain = _chain(config, spaces, device)

    complete_network(config, chain)
    lanes, bf16 = config.env.num_envs, config.precision == "bf16"
    own = users_own(config)
    chain.contiguous = bool(own & {"learner", "encoder"})
    channels_last = not own & {"learner", "encoder", "optimizer"}
    task_class = CompiledTask if config.compile else Task
    task = task_class(chain, spaces.actions, config.network, config.steps, lanes, device, ranks, bf16, channels_last)
    with seeded(Stream.NETWORK, config.seed, device=device), about("learner"), blame(_culprit(config)):
        learner: Learner = components.construct("learner", config.learner, task)
    _require_support(learner, _culprit(config))
    if ranks.size > 1 and not learner.distributed:
        raise InputError(f"{_culprit(config)} runs in one process. Start it without torchrun.", ("learner", "type"))
    if lanes % (groups := ranks.size * (1 + config.env.double_buffer)):
        message = f"env.num_envs must be a multiple of {groups} for {ranks.size} processes."
        raise InputError(message, ("env", "num_envs"))
    move_attributes(move(learner, device).eval(), device)
    attributes = AttributeState(learner, device, without=chain)
    return Assembly(config, spaces, chain, learner, attributes, device, ranks)


def users_own(config: Config) -> set[str]:
    """Returns the kinds of plugin of which the run has one that is not built in."""
    return {kind for kind, _, each in config.components() if not plugins.is_built_in(plugins.find(kind, each.type))}


def empty_chain(config: Config, spaces: Spaces, device: torch.device, num_envs: int | None = None) -> Chain:
    """Returns a run's chain before it has any stage."""
    return Chain(
        [],
        spaces.observations,
        spaces.actions,
        num_envs or config.env.num_envs,
        gamma=config.learner.discount,
        device=device,
        steps=config.learner.anneal_steps or config.steps,
        autoreset="next_step",
        seed=config.seed,
    )


def _chain(config: Config, spaces: Spaces, device: torch.device) -> Chain:
    """Builds the chain. It writes the default stages out in `config`, since they depend on what the filters return."""
    written = [PreprocessorConfig(type=INHERITED)] if config.preprocessors is None else config.preprocessors
    entries = {
        place: build_entry(stage, "preprocessors", place)
        for place, stage in enumerate(written)
        if stage.type != INHERITED
    }
    chain = empty_chain(config, spaces, device)
    config.preprocessors = []
    for place, named in enumerate(written):
        with about("preprocessors", place):
            for stage in [named] if place in entries else default_stages(named, config.env, chain):
                chain.append(entries.get(place) or build_entry(stage))
                config.preprocessors.append(stage)
                _state_chosen_options(stage, chain)
    return chain


def _state_chosen_options(entry: PreprocessorConfig, chain: Chain) -> None:
    """Writes out what the chain's last entry chose in `setup`, if it chose the same for each of its observations."""
    choices = [stage.call("chosen_options") for stage in chain.stages if stage.place == chain.stages[-1].place]
    for name, value in choices[0].items():
        if entry.options.get(name) is None and all(choice.get(name) == value for choice in choices):
            setattr(entry, name, value)


def _require_support(learner: Learner, culprit: str) -> None:
    for stage in learner.chain.stages:
        if stage.augments and not learner.augments:
            need = "call chain.preprocess_obs(batch, augment=True) in learn, and set augments = True"
        elif stage.is_bonus and not learner.takes_bonuses:
            need = "take its rewards from chain.rewards(rows), and set takes_bonuses = True"
        else:
            continue
        raise InputError(f"{culprit} would ignore {stage.name}. To use it, a learner must {need}.", ("preprocessors",))


def build_entry(stage: PreprocessorConfig, *key: str | int) -> StageEntry:
    name = plugins.short_name(stage.type)
    with about(*key), blame(f'the constructor of the preprocessor "{name}"'):
        return StageEntry(name, components.construct("preprocessor", stage), stage.key)


def _culprit(config: Config) -> str:
    return f'the learner "{plugins.short_name(config.learner.type)}"'


def _is_method(frame: FrameSummary, owner: type) -> bool:
    code = getattr(inspect.unwrap(getattr(owner, frame.name, len)), "__code__", None)
    if code is None or code.co_filename != frame.filename:
        return False
    return any(line == frame.lineno for _, _, line in code.co_lines())

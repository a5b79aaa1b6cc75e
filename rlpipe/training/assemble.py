"""The one way from settings to objects, for training, evaluation, validation, checks and previews."""

from dataclasses import dataclass, replace

import torch

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Component, Config, PreprocessorConfig
from rlpipe.data.buffer import Field
from rlpipe.data.staging import torch_dtype
from rlpipe.envs.episodes import OUTCOME
from rlpipe.envs.make import Spaces, probe_spaces
from rlpipe.errors import InputError, about, blame
from rlpipe.learners.contract import Learner, Task
from rlpipe.preprocess.chain import PREFIX, Chain, Entry
from rlpipe.preprocess.kinds import Context
from rlpipe.system.ranks import ALONE, Ranks
from rlpipe.system.seeds import Stream, seeded


@dataclass(frozen=True)
class Assembly:
    """A run's parts. `config` has every default written out, those of its plugins too."""

    config: Config
    spaces: Spaces
    chain: Chain
    learner: Learner
    device: torch.device
    ranks: Ranks

    @property
    def culprit(self) -> str:
        """How an error names the learner."""
        return _culprit(self.config)

    def on(self, env: EnvConfig) -> "Assembly":
        """The same agent, to play in another environment with the same spaces."""
        return replace(self, config=self.config.model_copy(update={"env": env}))

    def buffer_layout(self, rollout: int | None = None) -> tuple[dict[str, Field], int]:
        """The fields and capacity for training, or for a bare `rollout` of play."""
        actions, learner = self.spaces.actions, self.learner
        fields = {
            PREFIX + name: Field(each.shape, torch_dtype(each.dtype), stack=each.stack)
            for name, each in self.spaces.observations.items()
        }
        fields |= {key: Field((), torch.bool) for key in ("first", *OUTCOME)} | {"reward": Field()}
        fields["action"] = Field((actions.size,), torch_dtype(actions.dtype))
        fields["state"] = Field((learner.state_size,), every=learner.sequence)
        # Besides the rollout, the ring holds the frames behind its first stack and the observation after its last row.
        stack = max(field.stack for field in fields.values())
        return fields | learner.fields, (rollout or max(learner.rollout, learner.history)) + stack


def assemble(settings: Config, device: torch.device, ranks: Ranks = ALONE) -> Assembly:
    """The first weights depend on the seed alone, so variants of the chain start from the same network."""
    config, spaces = settings.model_copy(deep=True), probe_spaces(settings.env)
    if config.preprocessors is None:
        config.preprocessors = _default_preprocessors(config, spaces)
    components.complete(config)
    with seeded(Stream.PREPROCESSORS, config.seed, device=device):
        entries = [_entry(stage, position) for position, stage in enumerate(config.preprocessors)]
        gamma = config.learner.options.get("gamma", 0.99)
        chain = Chain(entries, spaces.observations, Context((), config.env.num_envs, gamma, device))

    _complete_network(config, chain)
    lanes, bf16 = config.env.num_envs, config.precision == "bf16"
    task = Task(chain, spaces.actions, config.network, config.steps, lanes, device, ranks, bf16, config.compile)
    with seeded(Stream.NETWORK, config.seed, device=device), about("learner"), blame(_culprit(config)):
        learner: Learner = components.construct("learner", config.learner, task)
    if ranks.size > 1 and not learner.distributed:
        raise InputError(f"{_culprit(config)} runs in one process. Start it without torchrun.", ("learner", "type"))
    if lanes % (groups := ranks.size * (1 + config.env.double_buffer)):
        message = f"env.num_envs must be a multiple of {groups} for {ranks.size} processes."
        raise InputError(message, ("env", "num_envs"))
    return Assembly(config, spaces, chain, learner.to(device).eval(), device, ranks)


def _default_preprocessors(config: Config, spaces: Spaces) -> list[PreprocessorConfig]:
    atari, observations = config.env.game is not None, spaces.observations
    scaled = [name for name, each in observations.items() if each.dtype == "uint8" and (atari or each.kind == "image")]
    stages = [PreprocessorConfig(type="scale_obs", key=name if len(observations) > 1 else None) for name in scaled]
    if atari and config.env.previous_reward:  # a game's raw rewards run into the thousands
        stages.append(PreprocessorConfig(type="symlog_obs", key="previous_reward"))
    return [*stages, PreprocessorConfig(type="clip_reward")] if atari else stages


def _complete_network(config: Config, chain: Chain) -> None:
    network = config.network
    network.encoder = network.encoder or Component(type="nature_cnn" if chain.images else "mlp")
    if 0 < len(chain.images) < len(chain.keys):
        network.vector_encoder = network.vector_encoder or Component(type="mlp")
    # A convolutional encoder is worth sharing. Two small dense ones learn better than one.
    network.share = network.share or ("all" if chain.images else "none")
    components.complete(config)


def _entry(stage: PreprocessorConfig, position: int) -> Entry:
    name = plugins.short_name(stage.type)
    with about("preprocessors", position), blame(f'the constructor of the preprocessor "{name}"'):
        return Entry(name, components.construct("preprocessor", stage), stage.key)


def _culprit(config: Config) -> str:
    return f'the learner "{plugins.short_name(config.learner.type)}"'

"""Chooses the stages and the encoders of a run whose settings name none."""

import torch

from rlpipe.config import components
from rlpipe.config.defaults import BYTES_STAGE, IMAGE_ENCODER, PREVIOUS_REWARD_STAGE, REWARD_STAGE, VECTOR_ENCODER
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Config, PreprocessorConfig
from rlpipe.config.validation import Component
from rlpipe.envs.interface import BYTES
from rlpipe.errors import InputError
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.stage import PREFIX


def default_stages(place: PreprocessorConfig, env: EnvConfig, chain: Chain) -> list[PreprocessorConfig]:
    """Returns the stages that `...` stands for after `chain`, or one of them once the list is edited."""
    defaults = _stages_for(env, chain)
    if "stage" not in place.options:
        return defaults
    name = place.options["stage"]
    found = [stage for stage in defaults if stage.type == name]
    if place.options.get("required") and not found:
        has = ", ".join(stage.type for stage in defaults) or "empty"
        raise InputError(f'the inherited list has no stage "{name}". For this environment it is {has}.')
    return found if place.options.get("kept", True) else []


def complete_network(config: Config, chain: Chain) -> None:
    network = config.network
    network.encoder = network.encoder or Component(type=IMAGE_ENCODER if chain.images else VECTOR_ENCODER)
    if 0 < len(chain.images) < len(chain.keys):
        network.vector_encoder = network.vector_encoder or Component(type=VECTOR_ENCODER)
    # A convolutional encoder is worth sharing. Two small dense ones learn better than one.
    network.share = network.share or ("all" if chain.images else "none")
    components.complete(config)


def _stages_for(env: EnvConfig, chain: Chain) -> list[PreprocessorConfig]:
    stages = []
    for key in chain.keys:
        if chain.fields[key].dtype == torch.uint8 and (env.game or chain.cast(key).kind == "image"):
            filtered = any(stage.key == key for stage in chain.filters)
            low, high = BYTES if filtered else chain.observations[key].bounds
            name = key.removeprefix(PREFIX) if len(chain.keys) > 1 else None
            stages.append({"type": BYTES_STAGE, "key": name, "low": low, "high": high})
    if env.game and "obs/previous_reward" in chain.keys:  # a game's raw rewards run into the thousands
        stages.append({"type": PREVIOUS_REWARD_STAGE, "key": "previous_reward"})
    if env.game:
        stages.append({"type": REWARD_STAGE})
    return [PreprocessorConfig.model_validate(stage) for stage in stages]

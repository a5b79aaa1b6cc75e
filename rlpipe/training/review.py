"""Looking a run over before it trains, for whatever would silently not do what its author meant."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from rlpipe.config.games import game_of_id
from rlpipe.errors import about, blame
from rlpipe.learners.hooks import HOOKS, StockLearner
from rlpipe.learners.options import OptimizerOptions
from rlpipe.learners.ppo import PPO
from rlpipe.learners.step import try_optimizer
from rlpipe.networks.encoders import ConvEncoder
from rlpipe.networks.trunk import Trunk
from rlpipe.plugins import is_built_in
from rlpipe.preprocess.inspection import near_misses
from rlpipe.preprocess.placement import PREFIX
from rlpipe.preprocess.slips import slips_between, slips_of
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.assemble import Assembly
from rlpipe.training.stages import StageWork


def review(parts: Assembly) -> list[str]:
    """Raises for what cannot train, and returns warnings. It tries the parts out, so they are not to be trained."""
    if isinstance(options := getattr(parts.learner, "options", None), OptimizerOptions):
        try_optimizer(options)
    with about("preprocessors"), seeded(Stream.PREPROCESSORS, 0, device=parts.device):
        StageWork(parts.chain, parts.ranks, 0)
        slips = [*_of_stages(parts), *slips_between(parts.chain), *_of_network(parts), *_of_learner(parts)]
    return [*_of_environment(parts), *slips]


def _of_environment(parts: Assembly) -> Iterator[str]:
    if (name := parts.config.env.id) and (game := game_of_id(name)):
        faster = "which is faster, and has the usual frames, protocols and preprocessors"
        yield f"env.id: {name} is played as Gymnasium gives it. You may want env.game: {game}, {faster}."


def _of_stages(parts: Assembly) -> Iterator[str]:
    for stage in parts.chain.stages:
        yield from (f"{stage.name}: {slip.problem} {slip.fix}" for slip in slips_of(stage))


def _of_network(parts: Assembly) -> Iterator[str]:
    chain, network = parts.chain, parts.config.network
    vectors = [key.removeprefix(PREFIX) for key in chain.keys if key not in chain.images]
    encoders = (module for module in parts.learner.modules() if isinstance(module, ConvEncoder))
    if vectors and any(encoder.image[1:] == (1, 1) for encoder in encoders):
        key, encoder = ("vector_encoder", network.vector_encoder) if chain.images else ("encoder", network.encoder)
        problem = f'the vector "{vectors[0]}" goes to the CNN {encoder and encoder.type}, as an image of one pixel'
        yield f"{problem}. Set network.{key}: mlp."
    if chain.images and (shrinking := _encoder_that_scales(parts)) and _chain_scales(parts):
        yield (
            f'the encoder "{shrinking}" divides its input by 255 or so, but the preprocessors have scaled it already. '
            "Remove that division: encoders get what the last preprocessor returns."
        )


@torch.no_grad()
def _chain_scales(parts: Assembly) -> bool:
    key = parts.chain.images[0]
    field = parts.chain.fields[key]
    frames = torch.randint(256, (2, field.shape[0] * field.stack, *field.shape[1:])).to(field.dtype)
    return field.dtype == torch.uint8 and bool(parts.chain.observe(key, frames).abs().max() < 50)


@torch.no_grad()
def _encoder_that_scales(parts: Assembly) -> str | None:
    """Names an encoder of the user's whose first layer gets values a hundred times smaller than the encoder does."""
    trunk = next((module for module in parts.learner.modules() if isinstance(module, Trunk)), None)
    encoder: nn.Module | None = trunk.encoders[0].encoders[0] if trunk else None  # type: ignore[index, assignment]
    if encoder is None or is_built_in(type(encoder)):
        return None
    inputs: list[Tensor] = []
    layers = [layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_pre_hook(lambda _, given: inputs.extend(given[:1])) for layer in layers]
    images = torch.rand(2, *parts.chain.shapes[parts.chain.images[0]])
    with blame(f'the encoder "{type(encoder).__name__}"'):
        encoder(images)
    for hook in hooks:
        hook.remove()
    return type(encoder).__name__ if inputs and inputs[0].max() - inputs[0].min() < 0.01 else None


def _of_learner(parts: Assembly) -> Iterator[str]:
    learner: nn.Module = parts.learner
    if isinstance(learner, StockLearner):
        for name, hook in near_misses(type(learner), HOOKS):
            yield f"{type(learner).__name__}: nothing calls its method {name}. Rename it to {hook}."
    if parts.config.compile and type(parts.learner).act is not StockLearner.act:
        yield f"compile: {parts.culprit} has its own act, which is compiled only where it uses task.compiled."
    if isinstance(learner, PPO):
        if learner.options.bonus_stream and learner.stream is None:
            yield "learner.bonus_stream does nothing in a run that has no Bonus to put into it."
        if learner.drac and not learner.options.drac_weight and type(learner) is PPO:
            yield "with learner.drac_weight: 0, the augmentations do nothing."

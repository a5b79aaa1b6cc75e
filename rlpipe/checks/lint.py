"""Looks a run over before it trains, for whatever would silently not do what its author meant."""

from collections.abc import Iterator

import torch
from torch import nn

from rlpipe.checks.encoder_checks import divides_its_input
from rlpipe.config.games import game_of_id
from rlpipe.errors import InputError, about
from rlpipe.learners.base import BuiltInLearner
from rlpipe.networks.encoders import ConvEncoder
from rlpipe.networks.trunk import Trunk
from rlpipe.plugins import is_built_in
from rlpipe.preprocess.base import Representation
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.stage import PREFIX, Stage
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly


def lint(parts: Assembly) -> list[str]:
    """Raises for what cannot train, and returns warnings. It tries the parts out, so they are not to be trained."""
    of_learner = list(_of_learner(parts))
    with about("preprocessors"), seeded(Stream.PREPROCESSORS, 0, device=parts.device):
        warnings = [*_of_order(parts.chain), *_of_network(parts)]
    return [*_of_environment(parts), *warnings, *of_learner]


def _of_environment(parts: Assembly) -> Iterator[str]:
    if (name := parts.config.env.id) and (game := game_of_id(name)):
        faster = "which is faster, and has the usual frames, protocols and preprocessors"
        yield f"env.id: {name} is played as Gymnasium gives it. You may want env.game: {game}, {faster}."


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
    return type(encoder).__name__ if divides_its_input(encoder, parts.chain.shapes[parts.chain.images[0]]) else None


def _of_learner(parts: Assembly) -> Iterator[str]:
    if parts.config.compile and type(parts.learner).act is not BuiltInLearner.act:
        yield f"compile: {parts.culprit} has its own act, which is compiled only where it uses task.compiled."
    yield from parts.learner.find_mistakes()


def _of_order(chain: Chain) -> Iterator[str]:
    """Yields the mistakes that come of a stage's neighbours."""
    for position, stage in enumerate(chain.stages):
        later = [other for other in chain.stages[position + 1 :] if other.key == stage.key]
        name = stage.key.removeprefix(PREFIX)
        per_pixel = [other.name for other in later if _holds_an_image(other)]
        if stage.augments and per_pixel and _moves_pixels(stage):
            problem = f"{stage.name} moves pixels before {per_pixel[0]}, whose per-pixel values then no longer line up"
            yield f"{problem} with the image. Put {stage.name} after it."
        trained = not stage.detached and stage.changes_obs and stage.has_trainable_parameters
        if trained and (walls := [other.name for other in later if isinstance(other.plugin, Representation)]):
            yield f"the parameters of {stage.name} are never trained: the learner's gradient stops at {walls[0]}."
        if stage.key not in chain.keys and stage.changes_obs and not any(each.is_bonus for each in (stage, *later)):
            yield f'{stage.name} changes the hidden observation "{name}", which no Bonus after it receives.'
        clips = [other.name for other in chain.stages[:position] if other.plugin.clips_rewards]
        adapting = [other.name for other in chain.stages[:position] if other.updates_rew and other.changes_rew]
        if adapting and stage.is_bonus and stage.plugin.repays_rewards:
            problem = f"{stage.name} cannot take back rewards that {adapting[0]} goes on rescaling"
            raise InputError(f"{problem}. Put it before {adapting[0]}.")
        if clips and stage.changes_rew:
            yield (
                f"{stage.name} comes after {clips[0]}, so it sees only clipped rewards, such as -1, 0 and 1. "
                f"Put it before {clips[0]}, or write the list without that."
            )


def _holds_an_image(stage: Stage) -> bool:
    if not (stage.changes_obs and len(stage.shape) == 3 and min(stage.shape[1:]) > 1):
        return False
    return any(getattr(value, "shape", ())[-2:] == stage.shape[1:] for value in stage.plugin.state_dict().values())


@torch.no_grad()
def _moves_pixels(stage: Stage) -> bool:
    """Returns whether, with the same draws, the effect of changing one pixel is greatest somewhere else."""
    if len(stage.shape) != 3:
        return False
    images = torch.rand(16, *stage.shape)
    marked, place = images.clone(), (stage.shape[1] // 3, stage.shape[2] // 4)
    marked[:, :, place[0], place[1]] += 1
    with torch.random.fork_rng(devices=[]):
        plain = stage.augment(images)
    effect = (stage.augment(marked) - plain).abs().sum(1)
    return bool((effect.amax((1, 2)) > 2 * effect[:, place[0], place[1]] + 0.1).any())

"""Looking a run over before it trains, for whatever would silently not do what its author meant."""

from collections.abc import Iterator

from torch import nn

from rlpipe.config.games import game_of_id
from rlpipe.errors import about
from rlpipe.learners.hooks import HOOKS, StockLearner
from rlpipe.learners.options import OptimizerOptions
from rlpipe.learners.ppo import PPO
from rlpipe.learners.step import try_optimizer
from rlpipe.networks.encoders import ConvEncoder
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

"""Checks an encoder on real observations, as the default preprocessors leave them."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlpipe.checks.bench import Finding
from rlpipe.errors import blame, describe_exception
from rlpipe.system.devices import CPU, META, OneDevice
from rlpipe.system.seeds import Stream, seeded


@dataclass(frozen=True)
class EncoderBench:
    """Holds observations [B, ...], and makes the encoder for them."""

    name: str
    construct: Callable[[], nn.Module]
    obs: Tensor

    def make(self, seed: int = 0) -> nn.Module:
        with seeded(Stream.NETWORK, seed, device=CPU), blame(f'the constructor of the encoder "{self.name}"'):
            encoder = self.construct()
        with seeded(Stream.NETWORK, seed, device=CPU):
            self.features(encoder.eval(), self.obs[:2])  # gives any lazy layer its size
        return encoder

    def features(self, encoder: nn.Module, obs: Tensor) -> Tensor:
        with blame(f'the encoder "{self.name}"'):
            return encoder(obs.clone())


def returns_features(bench: EncoderBench) -> str:
    encoder = bench.make()
    for obs in (bench.obs, bench.obs[:1]):
        features = bench.features(encoder, obs)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(obs):
            found = f"the shape {list(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            raise Finding(f"for {len(obs)} observations it returned {found}.", "Return [B, F], as flatten(1) gives it.")
        if features.dtype != torch.float32:
            raise Finding(f"it returned {features.dtype}.", "End it with .float().")
    weights = sum(parameter.numel() for parameter in encoder.parameters())
    return f"{list(bench.obs.shape[1:])} to {features.shape[1]:,} features, with {weights:,} parameters"


def acts_as_it_learns(bench: EncoderBench) -> None:
    encoder = bench.make()
    acting = bench.features(encoder, bench.obs)
    if not _close(acting, bench.features(encoder, bench.obs)):
        problem = "two calls on the same observations give different features, so PPO's first ratio is not 1."
        raise Finding(problem, "Draw no random numbers, and keep no state. For noise, write an Augmentation.")
    if not _close(acting, bench.features(encoder.train(), bench.obs)):
        problem = "its features differ in training mode, so learning sees other features than acting saw."
        raise Finding(problem, "Leave out dropout, and replace BatchNorm by LayerNorm or GroupNorm.")


def treats_rows_apart(bench: EncoderBench) -> None:
    encoder = bench.make()
    if not _close(bench.features(encoder, bench.obs)[:3], bench.features(encoder, bench.obs[:3])):
        problem = "an observation's features depend on the others in its batch, which differ in acting and learning."
        raise Finding(problem, "Take no mean or maximum over the first axis.")


def leaves_its_input(bench: EncoderBench) -> None:
    given = bench.obs.clone()
    bench.make()(given)
    if not given.equal(bench.obs):
        problem = "it changes its input in place, which a second encoder then gets."
        raise Finding(problem, "Write obs = obs * 2, and not obs *= 2. Give a first ReLU no inplace=True.")


def depends_on_its_input(bench: EncoderBench) -> None:
    encoder = bench.make()
    features = bench.features(encoder, bench.obs)
    if not features.isfinite().all() or not bench.features(encoder, torch.zeros_like(bench.obs)).isfinite().all():
        raise Finding("it gives a NaN or an infinity, on real or on blank frames.", "Add an epsilon where it divides.")
    if (features == features[0]).all():
        raise Finding("all observations get the same features.", "Look for a layer whose output is always 0.")
    if divides_its_input(encoder, bench.obs.shape[1:]):
        problem = "it divides its input by 255 or so, but the preprocessors have scaled it already."
        raise Finding(problem, "Remove that division.", fails=False)


@torch.enable_grad()
def trains_every_parameter(bench: EncoderBench) -> None:
    encoder = bench.make().train()
    features = bench.features(encoder, bench.obs)
    if features.requires_grad:
        with blame(f'the backward pass of the encoder "{bench.name}"'):
            features.square().sum().backward()
    idle = [name for name, weight in encoder.named_parameters() if weight.requires_grad and weight.grad is None]
    if idle:
        problem = f"no gradient reaches {', '.join(idle)}."
        raise Finding(problem, "Use them in forward, without detach, or freeze them on purpose.", fails=False)


def survives_checkpoint(bench: EncoderBench) -> None:
    original = bench.make()
    restored = bench.make(seed=1)
    file = io.BytesIO()
    torch.save(original.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(torch.load(file, weights_only=True))
    if not _close(bench.features(original, bench.obs), bench.features(restored, bench.obs)):
        problem = "it has weights that its state_dict lacks, so the learner does not train them."
        raise Finding(problem, "Keep layers in an nn.ModuleList, and tensors in an nn.Parameter or a buffer.")


def follows_its_device(bench: EncoderBench) -> None:
    encoder = bench.make().to(META)
    obs = bench.obs.to(META)
    try:
        with OneDevice():
            encoder(obs)
    except Exception as error:
        problem = f"it cannot run on torch's meta device, which stands in for a GPU:\n{describe_exception(error)}"
        fix = "Pass device=obs.device to what you create, keep constants in buffers, and avoid .item() and .numpy()."
        raise Finding(problem, fix, fails=False) from None


@torch.enable_grad()
def cost(bench: EncoderBench) -> str:
    encoder = bench.make().train()
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        features = bench.features(encoder, bench.obs)
        if features.requires_grad:
            features.sum().backward()
        seconds.append(time.perf_counter() - began)
    return f"{1000 * min(seconds) / len(bench.obs):.2g} ms for each observation, forwards and backwards"


# Each promise with its check. The later checks mean nothing unless the first two pass.
ENCODER_CHECKS: dict[str, Callable[[EncoderBench], str | None]] = {
    "returns features": returns_features,
    "acts as it learns": acts_as_it_learns,
    "treats each observation apart": treats_rows_apart,
    "leaves its input as it is": leaves_its_input,
    "gives finite features that depend on its input": depends_on_its_input,
    "trains every parameter": trains_every_parameter,
    "survives a checkpoint": survives_checkpoint,
    "follows its device": follows_its_device,
    "cost": cost,
}


@torch.no_grad()
def divides_its_input(encoder: nn.Module, shape: torch.Size | tuple[int, ...]) -> bool:
    """Returns whether the encoder's first layer gets values a hundred times smaller than the encoder does."""
    inputs: list[Tensor] = []
    layers = [layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_pre_hook(lambda _, given: inputs.extend(given[:1])) for layer in layers]
    with blame(f'the encoder "{type(encoder).__name__}"'):
        encoder(torch.rand(2, *shape))
    for hook in hooks:
        hook.remove()
    return bool(inputs and inputs[0].max() - inputs[0].min() < 0.01)


def _close(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-3, atol=1e-4 * float(one.abs().max().nan_to_num()), equal_nan=True)

"""The slips by which a stage silently does nothing, or harm. `plugins check` fails them.

Some try the plugin out, so give them a chain that will not be trained.
"""

import pickle
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from rlpipe.errors import PluginError
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.inspection import near_misses, tests_training
from rlpipe.preprocess.kinds import Augmentation, Bonus, FrameFilter, Representation
from rlpipe.preprocess.placement import PREFIX
from rlpipe.preprocess.stage import Stage, hooks, overrides

_PURPOSES = {Augmentation: "augment", Bonus: "bonus", FrameFilter: "filter", Representation: "preprocess_obs"}
AUGMENT_INSTEAD = "For a random change that only learning sees, subclass rlpipe.Augmentation and define augment."


class Slip(NamedTuple):
    promise: str  # which it breaks, as `plugins check` lists it
    problem: str
    fix: str
    refused: bool = True  # whether a run refuses it, as not what its author wrote. Otherwise a run warns


def slips_of(stage: Stage) -> Iterator[Slip]:
    """Those of a plugin by itself."""
    misspelt = list(near_misses(type(stage.plugin), hooks(stage.plugin)))
    for name, hook in misspelt:
        yield Slip("spells its hooks right", f"nothing calls its method {name}.", f"Rename it to {hook}.")
    yield from () if misspelt else _idleness(stage)
    yield from _dependence_on_mode(stage)


def slips_between(chain: Chain) -> Iterator[str]:
    """Those that come of a stage's neighbours."""
    for position, stage in enumerate(chain.stages):
        later = [other for other in chain.stages[position + 1 :] if other.key == stage.key]
        name = stage.key.removeprefix(PREFIX)
        per_pixel = [other.name for other in later if _holds_an_image(other)]
        if stage.augments and per_pixel and _moves_pixels(stage):
            problem = f"{stage.name} moves pixels before {per_pixel[0]}, whose per-pixel values then no longer line up"
            yield f"{problem} with the image. Put {stage.name} after it."
        trained = not stage.detached and stage.changes_obs and _has_trainable(stage)
        if trained and (walls := [other.name for other in later if isinstance(other.plugin, Representation)]):
            yield f"the parameters of {stage.name} are never trained: the learner's gradient stops at {walls[0]}."
        if stage.key not in chain.keys and stage.changes_obs and not any(each.pays for each in (stage, *later)):
            yield f'{stage.name} changes the hidden observation "{name}", which no Bonus after it receives.'
        clips = [other.name for other in chain.stages[:position] if type(other.plugin).__name__ == "ClipReward"]
        if clips and stage.changes_rew:
            yield (
                f"{stage.name} comes after {clips[0]}, so it sees only clipped rewards, such as -1, 0 and 1. "
                f"Put it before {clips[0]}, or write the list without that."
            )


def random_states() -> tuple[bytes, bytes]:
    """That of torch's global generator, and those of NumPy's and Python's."""
    return torch.get_rng_state().numpy().tobytes(), pickle.dumps((np.random.get_state(), random.getstate()))


def _idleness(stage: Stage) -> Iterator[Slip]:
    plugin = stage.plugin
    purposes = [method for kind, method in _PURPOSES.items() if isinstance(plugin, kind)]
    purposes = purposes or ["update_obs", "preprocess_obs", "update_rew", "preprocess_rew"]
    if not any(overrides(plugin, method) for method in purposes):
        meant = [kind for kind, method in _PURPOSES.items() if hasattr(plugin, method) and method not in hooks(plugin)]
        fix = f"Subclass rlpipe.{meant[0].__name__}." if meant else "Check the spelling."
        yield Slip(
            "does something", f"it does nothing, as it does not define {' or '.join(purposes)}.", fix, bool(meant)
        )
    elif isinstance(plugin, Representation) and not stage.has_loss and _has_trainable(stage):
        fix = "Define loss. If they are meant to stay, call requires_grad_(False) on them."
        yield Slip("does something", "its parameters are never trained, as it has no loss.", fix, refused=False)


def _dependence_on_mode(stage: Stage) -> Iterator[Slip]:
    """Only a `loss` or an `augment` runs `preprocess_*` in training mode."""
    if stage.has_loss or stage.augments:
        return
    inputs = {"preprocess_obs": (2, *stage.shape), "preprocess_rew": (2, 2), "filter": None}
    for method, shape in inputs.items():
        if not overrides(stage.plugin, method):
            continue
        if tests_training(type(stage.plugin), method):
            problem = f"{method} tests self.training, which is false whenever the learner or the policy calls it."
        elif shape and not _draws(stage, method, shape) and _draws(stage, method, shape, training=True):
            problem = f"{method} would draw random numbers in training mode only, and never runs in that mode."
        else:
            continue
        yield Slip("does not wait for training mode", problem, AUGMENT_INSTEAD)


@torch.no_grad()
def _draws(stage: Stage, method: str, shape: tuple[int, ...], training: bool = False) -> bool:
    value = torch.rand(shape)
    before = random_states()
    stage.plugin.train(training)
    with suppress(PluginError):
        stage.call(method, value)
    stage.plugin.eval()
    return random_states() != before


def _has_trainable(stage: Stage) -> bool:
    return any(parameter.requires_grad for parameter in stage.plugin.parameters())


def _holds_an_image(stage: Stage) -> bool:
    if not (stage.changes_obs and len(stage.shape) == 3 and min(stage.shape[1:]) > 1):
        return False
    return any(getattr(value, "shape", ())[-2:] == stage.shape[1:] for value in stage.plugin.state_dict().values())


@torch.no_grad()
def _moves_pixels(stage: Stage) -> bool:
    """Whether, with the same draws, the effect of changing one pixel is greatest somewhere else."""
    if len(stage.shape) != 3:
        return False
    images = torch.rand(16, *stage.shape)
    marked, place = images.clone(), (stage.shape[1] // 3, stage.shape[2] // 4)
    marked[:, :, place[0], place[1]] += 1
    with torch.random.fork_rng(devices=[]):
        plain = stage.augment(images)
    effect = (stage.augment(marked) - plain).abs().sum(1)
    return bool((effect.amax((1, 2)) > 2 * effect[:, place[0], place[1]] + 0.1).any())

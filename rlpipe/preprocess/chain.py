"""The preprocessors of a run, in order. This is where the contract's guarantees are kept."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlpipe.data.batch import Batch
from rlpipe.envs.interface import Observation
from rlpipe.errors import InputError, about, blame, suggest
from rlpipe.preprocess.cast import Cast
from rlpipe.preprocess.kinds import Context, Preprocessor
from rlpipe.preprocess.stage import Stage, overrides

PREFIX = "obs/"  # of the observations' keys in a batch


class Entry(NamedTuple):
    """A preprocessor that has not been set up, and the observation that it was asked to apply to."""

    name: str
    plugin: Preprocessor
    key: str | None = None


class Chain(nn.Module):
    """Casts raw observations once, then takes them and the rewards through the stages.

    Attributes:
        shapes: Of each observation as it comes out, by its key in a batch.
    """

    def __init__(self, entries: Sequence[Entry], observations: Mapping[str, Observation], context: Context) -> None:
        """`context` holds what all stages are told alike."""
        super().__init__()
        self.observations = {PREFIX + name: observation for name, observation in observations.items()}
        self.keys = list(self.observations)
        self.casts = nn.ModuleList(map(Cast, observations.values())).to(context.device)
        self.shapes: dict[str, tuple[int, ...]] = {key: cast.shape for key, cast in self._casts()}
        self.stages: list[Stage] = []
        names: Counter[str] = Counter()
        for position, entry in enumerate(entries):
            with about("preprocessors", position):
                keys = self._keys_for(entry)
                # Each observation gets statistics of its own. The rewards go through the first copy only.
                for key in keys:
                    plugin = entry.plugin if len(keys) == 1 else copy.deepcopy(entry.plugin)
                    names[entry.name] += 1
                    name = entry.name if names[entry.name] == 1 else f"{entry.name}_{names[entry.name]}"
                    own = replace(context, obs_shape=self.shapes[key], stack=self.observations[key].stack)
                    self._append(Stage(name, plugin, key, rewards=key == keys[0]), own)
        self.plugins = nn.ModuleList(stage.plugin for stage in self.stages).eval()

    @property
    def images(self) -> list[str]:
        """The keys of the observations that come out as images: [C, H, W], or an image reduced to [H, W]."""
        fewest = {key: 2 if each.kind == "image" else 3 for key, each in self.observations.items()}
        return [key for key, shape in self.shapes.items() if fewest[key] <= len(shape) <= 3]

    @property
    def learns_from_obs(self) -> bool:
        return any(stage.updates_obs for stage in self.stages)

    def train(self, mode: bool = True) -> "Chain":
        return super().train(False)

    def preprocess_obs(self, batch: Mapping[str, Tensor], stages: int | None = None) -> Batch:
        """Raw observations [B, ...] as the network receives them, or as they leave the first so many `stages`."""
        obs = {key: cast(batch[key]) for key, cast in self._casts()}
        for stage in self.stages[:stages]:
            if stage.changes_obs:
                obs[stage.key] = stage.transform("preprocess_obs", obs[stage.key])
        return obs

    def preprocess_rew(self, reward: Tensor, stages: int | None = None) -> Tensor:
        reward = reward.clone()
        for stage in self.stages[:stages]:
            if stage.changes_rew:
                reward = stage.transform("preprocess_rew", reward)
        return reward

    @torch.no_grad()
    def update_obs(self, batches: Callable[[], Iterable[Batch]]) -> None:
        """Shows raw observations to each stage in turn, through the stages before it, which have seen them all."""
        for position, stage in enumerate(self.stages):
            for batch in batches() if stage.updates_obs else ():
                stage.update("update_obs", self.preprocess_obs(batch, position)[stage.key])

    @torch.no_grad()
    def update_rew(self, reward: Tensor, nonterminal: Tensor, valid: Tensor) -> None:
        """Likewise for raw rewards and their masks, each [T, N]."""
        for position, stage in enumerate(self.stages):
            if stage.updates_rew:
                stage.update("update_rew", self.preprocess_rew(reward, position), nonterminal.clone(), valid.clone())

    @torch.no_grad()
    def metrics(self) -> dict[str, Tensor | float]:
        logged = {}
        for stage in self.stages:
            with blame(f'metrics of the preprocessor "{stage.name}"'):
                for name, value in stage.plugin.metrics().items():
                    logged[f"{stage.name}/{name}"] = value.reshape(()) if isinstance(value, Tensor) else float(value)
        return logged

    def _casts(self) -> Iterator[tuple[str, Any]]:
        return zip(self.keys, self.casts, strict=True)

    def _keys_for(self, entry: Entry) -> list[str]:
        names = [key.removeprefix(PREFIX) for key in self.keys]
        if entry.key is not None:
            name = entry.key.removeprefix(PREFIX)
            if name not in names:
                raise InputError(f'{entry.name}: there is no observation "{name}". {suggest(name, names)}')
            return [PREFIX + name]
        images = [key for key, observation in self.observations.items() if observation.kind == "image"]
        if len(names) == 1 or not any(overrides(entry.plugin, method) for method in ("update_obs", "preprocess_obs")):
            return (images or self.keys)[:1]
        if not images:
            advice = f"Add key: and one of {', '.join(names)}."
            raise InputError(f"{entry.name}: say which observation it applies to. {advice}")
        return images

    @torch.no_grad()
    def _append(self, stage: Stage, context: Context) -> None:
        stage.call("setup", context)
        if context.device.type == "mps":  # which has no float64
            stage.plugin.float()
        stage.plugin.to(context.device).eval()
        blank = torch.zeros(2, *context.obs_shape, device=context.device)
        self.shapes[stage.key] = tuple(stage.transform("preprocess_obs", blank).shape[1:])
        if 0 in self.shapes[stage.key]:
            raise InputError(f"{stage.name} leaves nothing of an observation of shape {list(context.obs_shape)}.")
        self.stages.append(stage)

"""Defines the preprocessors of a run, in order. This is where the contract's guarantees are kept."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Field
from rlpipe.buffer.upload import stored_dtype, torch_dtype
from rlpipe.envs.interface import Actions, Observation
from rlpipe.errors import InputError, blame
from rlpipe.preprocess.base import Context, Preprocessor, Transitions, ValueRange
from rlpipe.preprocess.clock import Clock
from rlpipe.preprocess.placement import check_arguments, check_place, keys_for
from rlpipe.preprocess.stage import PREFIX, Stage
from rlpipe.preprocess.state import move_attributes
from rlpipe.system.devices import move
from rlpipe.system.seeds import Stream, seeded

# What a bonus is told of a row, besides its observations.
TRANSITION = ("action", "reward", "first", "nonterminal", "valid", "life_lost", "terminated", "truncated")


class StageEntry(NamedTuple):
    """Holds a preprocessor that has not been set up, and the observation that it was asked to apply to."""

    name: str
    plugin: Preprocessor
    key: str | None = None


class Cast(nn.Module):
    """Makes an observation float32 without rescaling it: images in channels_last, categories as one-hot vectors."""

    element: Tensor
    value: Tensor

    def __init__(self, observation: Observation) -> None:
        super().__init__()
        self.kind = observation.kind
        # Column c of the one-hot vector is 1 where the observation's element[c] equals value[c].
        pairs = [(element, value) for element, values in enumerate(observation.ranges) for value in values]
        element, value = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
        self.register_buffer("element", element.clone(), persistent=False)
        self.register_buffer("value", value.clone(), persistent=False)
        self.shape = (len(pairs),) if pairs else observation.stacked_shape

    def forward(self, raw: Tensor) -> Tensor:
        """Casts `raw` [B, ...]."""
        if self.kind == "categorical":
            return (raw.long().index_select(1, self.element) == self.value).float()
        if self.kind == "image":
            raw = raw.contiguous(memory_format=torch.channels_last)
        return raw.to(torch.float32, copy=True)


class Chain(nn.Module):
    """Filters new frames for the buffer. Casts what is read from it, and takes that and the rewards through the stages.

    Attributes:
        observations: As the environment gives them, by their keys in a batch.
        fields: The same as the buffer stores them, which is after any filters.
        shapes: The same as they come out.
        keys: Those that the network sees.
        streamed: The bonuses that `rewards` leaves out, since the learner gives them a return of their own.
        contiguous: Whether the user's own code receives its output, which is otherwise left in channels_last.
    """

    def __init__(
        self,
        observations: Mapping[str, Observation],
        actions: Actions,
        num_envs: int,
        gamma: float,
        device: torch.device,
        clock: Clock | None = None,
    ) -> None:
        super().__init__()
        self.observations = {PREFIX + name: observation for name, observation in observations.items()}
        self.keys = [key for key, observation in self.observations.items() if not observation.hidden]
        self.fields = {
            key: Field(each.shape, torch_dtype(stored_dtype(each.dtype, device)), each.stack)
            for key, each in self.observations.items()
        }
        self.casts = nn.ModuleList(map(Cast, observations.values())).to(device)
        self._position = {key: position for position, key in enumerate(self.observations)}
        self.shapes = {key: self.cast(key).shape for key in self.observations}
        self.stages: list[Stage] = []
        self.streamed: list[Stage] = []
        self.plugins = nn.ModuleList()
        self.contiguous = False
        self.device = device
        self.clock = clock or Clock(device)
        self._actions, self._num_envs, self._gamma = actions, num_envs, gamma
        self._names = Counter[str]()
        self._ranges = {key: ValueRange(functools.partial(self._stored_range, key)) for key in self.observations}

    def append(self, entry: StageEntry) -> None:
        """Adds a stage for each observation that the entry applies to.

        Each observation gets a copy, with statistics of its own. The rewards go through the first copy only.
        """
        keys, place = self.keys_for(entry), self.stages[-1].place + 1 if self.stages else 0
        for key in keys:
            self._names[entry.name] += 1
            name = entry.name if self._names[entry.name] == 1 else f"{entry.name}_{self._names[entry.name]}"
            plugin = entry.plugin if len(keys) == 1 else copy.deepcopy(entry.plugin)
            stage = Stage(name, plugin, key, rewards=key == keys[0], place=place)
            check_place(stage, self.stages, hidden=key not in self.keys)
            self._set_up(stage)
            self.stages.append(stage)
            self.plugins.append(stage.plugin)

    def keys_for(self, entry: StageEntry) -> list[str]:
        """Returns the observations that an entry applies to."""
        return keys_for(*entry, {key: self.cast(key).kind for key in self.observations}, self.keys)

    def gives_bytes(self, key: str) -> bool:
        """Returns whether a stage at the end would get this observation as the environment's own values of 0..255."""
        changed = any(stage.key == key and (stage.changes_obs or stage.filters) for stage in self.stages)
        return not changed and self._stored_range(key) == 255

    @property
    def images(self) -> list[str]:
        """Returns the keys of what the network sees as images: [C, H, W], or an image reduced to [H, W]."""
        return [key for key in self.keys if (2 if self.cast(key).kind == "image" else 3) <= len(self.shapes[key]) <= 3]

    @property
    def warms_up(self) -> bool:
        return any(stage.updates_obs or stage.fits_after_warmup for stage in self.stages)

    @property
    def augments(self) -> bool:
        return any(stage.augments for stage in self.stages)

    @property
    def filters(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.filters]

    @property
    def uses_clock(self) -> bool:
        return any(self.clock.is_held_by(stage.plugin) for stage in self.stages)

    @property
    def bonuses(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.is_bonus]

    def split_off_bonuses(self) -> list[str]:
        """Takes the bonuses out of `rewards`, but for those with `stream = False`. Returns their fields."""
        self.streamed = [stage for stage in self.bonuses if stage.plugin.stream]
        return [stage.bonus_field for stage in self.streamed]

    def detached_parameters(self) -> set[nn.Parameter]:
        """Returns the parameters that are not the learner's to train."""
        return {parameter for stage in self.stages if stage.detached for parameter in stage.plugin.parameters()}

    def cast(self, key: str) -> Cast:
        return self.casts[self._position[key]]  # type: ignore[return-value]

    def train(self, mode: bool = True) -> "Chain":
        return super().train(False)

    def preprocess_obs(self, batch: Mapping[str, Tensor], stages: int | None = None, *, augment: bool = False) -> Batch:
        """Returns stored observations [B, ...] as the network receives them, or as they leave the first so many
        `stages`.
        """
        obs = {key: self.observe(key, batch[key], stages, augment=augment) for key in self.keys}
        return {key: value.contiguous() for key, value in obs.items()} if self.contiguous else obs

    def observe(self, key: str, stored: Tensor, stages: int | None = None, *, augment: bool = False) -> Tensor:
        """Preprocesses one stored observation [B, ...], which may be a hidden one."""
        obs = self.cast(key)(stored)
        for stage in self.stages[:stages]:
            if stage.key == key and stage.changes_obs:
                obs = stage.transform("preprocess_obs", obs)
            if stage.key == key and stage.augments and augment:
                obs = stage.augment(obs)
        return obs

    def preprocess_rew(self, reward: Tensor, stages: int | None = None) -> Tensor:
        """Takes raw rewards through the stages, without any bonus."""
        return self._rewards(reward, {}, stages)

    def rewards(self, rows: Mapping[str, Tensor], stages: int | None = None) -> Tensor:
        """Returns what to learn from, given rows that were read with `reward`: each bonus is added at its place."""
        bonuses = [stage for stage in self.stages[:stages] if stage.is_bonus and stage not in self.streamed]
        paid = {stage.name: rows[stage.bonus_field] for stage in bonuses}
        return self._rewards(rows["reward"], paid, stages)

    @torch.no_grad()
    def transitions(self, stage: Stage, rows: Batch, next_rows: Batch) -> Transitions:
        """Builds a stage's transitions from `rows` with the observations and `TRANSITION`, and the observations that
        followed.

        All [..., *shape].
        """
        shape, position = rows["valid"].shape, self.stages.index(stage)
        if stage.ignores_obs:
            obs = next_obs = rows["reward"].new_zeros(*shape, 1)  # a placeholder
        else:
            obs, next_obs = (
                self.observe(stage.key, each[stage.key].flatten(0, len(shape) - 1), position).unflatten(0, shape)
                for each in (rows, next_rows)
            )
        raw, next_raw = ({key.removeprefix(PREFIX): each[key] for key in self.fields} for each in (rows, next_rows))
        return Transitions(
            stage.laid_out(obs),
            stage.laid_out(next_obs),
            raw,
            next_raw,
            **{key: rows[key] for key in ("action", "reward", "first", "nonterminal", "valid", "life_lost")},
            last=rows["terminated"] | rows["truncated"],
            received_reward=self.rewards(rows, position),
        )

    @torch.no_grad()
    def update_obs(self, batches: Callable[[], Iterable[Batch]], *, is_warmup: bool = False) -> None:
        """Shows stored observations to each stage in turn, through the stages before it, which have seen them all.

        After the warm-up's, each stage gets its `after_warmup` before the next sees any.
        """
        for position, stage in enumerate(self.stages):
            if stage.updates_obs:
                for batch in batches():
                    self._ranges[stage.key].batch = batch[stage.key]
                    stage.update("update_obs", self.observe(stage.key, batch[stage.key], position))
                self._ranges[stage.key].batch = None
            if is_warmup and stage.fits_after_warmup:
                stage.update("after_warmup")

    @torch.no_grad()
    def update_rew(self, rows: Batch) -> None:
        """Shows a rollout's rewards to each stage in turn.

        `rows` were read with `reward`, `nonterminal` and `valid`, as [T, N].
        """
        for position, stage in enumerate(self.stages):
            if stage.updates_rew:
                masks = rows["nonterminal"].clone(), rows["valid"].clone()
                stage.update("update_rew", self.rewards(rows, position), *masks)

    @torch.no_grad()
    def metrics(self) -> dict[str, Tensor | float]:
        logged = {}
        for stage in self.stages:
            with blame(stage.culprit("metrics")):
                for name, value in stage.plugin.metrics().items():
                    logged[f"{stage.name}/{name}"] = value.reshape(()) if isinstance(value, Tensor) else float(value)
        return logged

    @torch.no_grad()
    def try_pure_methods(self) -> None:
        """Calls each method that must not depend on earlier calls, on blank inputs and with its own random numbers."""
        with seeded(Stream.DIAGNOSTICS, 0, device=self.device):
            for key, field in self.fields.items():
                shape = (field.shape[0] * field.stack, *field.shape[1:]) if field.shape else ()
                self.observe(key, torch.zeros(2, *shape, dtype=field.dtype, device=self.device), augment=True)
            self.preprocess_rew(torch.zeros(2, device=self.device))

    def _rewards(self, reward: Tensor, bonuses: Batch, stages: int | None) -> Tensor:
        reward = reward.clone()
        for stage in self.stages[:stages]:
            if stage.changes_rew:
                reward = stage.transform("preprocess_rew", reward)
            if stage.name in bonuses:
                reward = reward + bonuses[stage.name]
        return reward

    def _stored_range(self, key: str) -> float | None:
        """Returns the range of an observation in the buffer.

        Filters are fixed, so what they make of black, white and noisy frames shows the range of their output.
        """
        observation, device = self.observations[key], self.device
        if observation.dtype != "uint8" or observation.kind == "categorical":
            return None
        low, high = observation.bounds
        filters = [stage for stage in self.filters if stage.key == key]
        if not filters:
            return float(high - low)
        if any(stage.reads or stage.remembers for stage in filters):  # a few frames say little of what those give
            return 255.0 if self.fields[key].dtype == torch.uint8 else None
        if device.type == "meta":
            return None
        frames = torch.randint(low, high + 1, (4, *observation.shape), generator=torch.Generator().manual_seed(0))
        frames[0], frames[1] = low, high
        stored = frames.to(device, torch.uint8)
        for stage in filters:
            stored = stage.filter(stored)
        return float(stored.float().max() - stored.float().min()) or None

    def _try_filter(self, stage: Stage) -> Tensor:
        """Returns what a filter makes of two blank frames."""
        fields = [self.fields[key] for key in (stage.key, *stage.reads)]
        blanks = [torch.zeros(2, *field.shape, dtype=field.dtype, device=self.device) for field in fields]
        if not stage.remembers:
            return stage.filter(*blanks)
        stage.fetch_initial_state(self.device)
        return stage.filter_with_state(blanks, stage.initial_states(2))[0]

    @torch.no_grad()
    def _set_up(self, stage: Stage) -> None:
        key, device, field = stage.key, self.device, self.fields[stage.key]
        stage.shape, stack = (field.shape, 1) if stage.filters else (self.shapes[key], field.stack)
        name, value_range = key.removeprefix(PREFIX), ValueRange() if stage.filters else self._ranges[key]
        context = Context(
            stage.shape, self._num_envs, self._gamma, device, stack, name, self._actions, value_range, self.clock
        )
        stage.call("setup", context)
        move(stage.plugin, device).eval()
        move_attributes(stage.plugin, device)
        check_arguments(stage, self.fields)
        if stage.filters:
            result = self._try_filter(stage)
            self.fields[key] = Field(tuple(result.shape[1:]), result.dtype, field.stack)
            kind: Literal["image", "vector"] = "image" if result.ndim == 4 else "vector"
            stored = replace(self.observations[key], kind=kind, shape=self.fields[key].shape, ranges=())
            self.casts[self._position[key]] = Cast(stored).to(device)
            self.shapes[key] = stored.stacked_shape
        blank = torch.zeros(2, *self.shapes[key], device=device)
        self.shapes[key] = tuple(stage.transform("preprocess_obs", blank).shape[1:])
        if 0 in self.shapes[key]:
            raise InputError(f"{stage.name} leaves nothing of an observation of shape {list(stage.shape)}.")

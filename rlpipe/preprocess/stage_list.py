"""Sets preprocessors up in their order, and takes observations and rewards through them. `Chain` adds the learning."""

import copy
import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Field
from rlpipe.buffer.upload import stored_dtype, torch_dtype
from rlpipe.envs.interface import Actions, Observation
from rlpipe.errors import InputError, blame
from rlpipe.preprocess.base import Context, ValueRange
from rlpipe.preprocess.clock import Clock
from rlpipe.preprocess.entries import StageEntry
from rlpipe.preprocess.placement import check_arguments, check_place, keys_for
from rlpipe.preprocess.stage import PREFIX, Stage
from rlpipe.preprocess.state import move_attributes
from rlpipe.system.devices import move
from rlpipe.system.seeds import Stream, seeded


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


class StageList(nn.Module):
    """Holds the stages. Once they are set up, none of its methods changes their state.

    Attributes:
        observations: As the environment gives them, by their keys in a batch.
        fields: The same as they are stored, which is after any filters.
        shapes: The same as they come out.
        keys: Those that the network sees.
        streamed: The bonuses that the rewards leave out, since the learner gives them a return of their own.
        contiguous: Whether images come out contiguous. Otherwise they stay in channels_last, where `view` fails.
    """

    def __init__(
        self, observations: Mapping[str, Observation], actions: Actions, num_envs: int, gamma: float, clock: Clock
    ) -> None:
        super().__init__()
        self.device = clock.step.device
        self.clock = clock
        self.actions = actions
        self.num_envs = num_envs
        self.gamma = gamma
        self.observations = {PREFIX + name: observation for name, observation in observations.items()}
        self.keys = [key for key, observation in self.observations.items() if not observation.hidden]
        self.fields = {
            key: Field(observation.shape, torch_dtype(stored_dtype(observation.dtype, self.device)), observation.stack)
            for key, observation in self.observations.items()
        }
        self.casts = nn.ModuleList(map(Cast, observations.values())).to(self.device)
        self._position = {key: position for position, key in enumerate(self.observations)}
        self.shapes = {key: self.cast(key).shape for key in self.observations}
        self.stages: list[Stage] = []
        self.streamed: list[Stage] = []
        self.plugins = nn.ModuleList()
        self.contiguous = True
        self._names = Counter[str]()

    def append(self, entry: StageEntry) -> None:
        """Adds a stage for each observation that the entry applies to.

        Each observation gets a copy, with statistics of its own. The rewards go through the first copy only.
        """
        keys = keys_for(*entry, {key: self.cast(key).kind for key in self.observations}, self.keys)
        place = self.stages[-1].place + 1 if self.stages else 0
        for key in keys:
            self._names[entry.name] += 1
            name = entry.name if self._names[entry.name] == 1 else f"{entry.name}_{self._names[entry.name]}"
            plugin = entry.plugin if len(keys) == 1 else copy.deepcopy(entry.plugin)
            stage = Stage(name, plugin, key, rewards=key == keys[0], place=place)
            check_place(stage, self.stages, hidden=key not in self.keys)
            self._set_up(stage)
            self.stages.append(stage)
            self.plugins.append(stage.plugin)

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
        """Takes the bonuses out of the rewards, but for those with `stream = False`. Returns their fields."""
        self.streamed = [stage for stage in self.bonuses if stage.plugin.stream]
        return [stage.bonus_field for stage in self.streamed]

    def detached_parameters(self) -> set[nn.Parameter]:
        """Returns the parameters that are not the learner's to train."""
        return {parameter for stage in self.stages if stage.detached for parameter in stage.plugin.parameters()}

    def cast(self, key: str) -> Cast:
        return self.casts[self._position[key]]  # type: ignore[return-value]

    def train(self, mode: bool = True) -> "StageList":
        """Ignores the mode of any module around it. Each stage has training mode only in the hooks that may learn."""
        return super().train(False)

    def preprocess_obs(self, batch: Mapping[str, Tensor], stages: int | None = None, *, augment: bool = False) -> Batch:
        """Returns stored observations [B, ...] as the network receives them, or after the first `stages` stages."""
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
        return self._through_stages(reward, {}, stages)

    def rewards_with_bonuses(self, rows: Mapping[str, Tensor], stages: int | None = None) -> Tensor:
        """Takes `rows["reward"]` through the stages, and adds at each bonus's place what `rows` say that it paid."""
        bonuses = [stage for stage in self.stages[:stages] if stage.is_bonus and stage not in self.streamed]
        paid = {stage.name: rows[stage.bonus_field] for stage in bonuses}
        return self._through_stages(rows["reward"], paid, stages)

    @torch.no_grad()
    def metrics(self) -> dict[str, Tensor | float]:
        """Returns what the stages have to log, by `<stage>/<name>`."""
        logged = {}
        for stage in self.stages:
            with blame(stage.culprit("metrics")):
                for name, value in stage.plugin.metrics().items():
                    logged[f"{stage.name}/{name}"] = _scalar(value)
        return logged

    @torch.no_grad()
    def try_pure_methods(self) -> None:
        """Calls each method that must not depend on earlier calls, on blank inputs and with its own random numbers."""
        with seeded(Stream.DIAGNOSTICS, 0, device=self.device):
            for key, field in self.fields.items():
                blank = torch.zeros(2, *field.stacked_shape, dtype=field.dtype, device=self.device)
                self.observe(key, blank, augment=True)
            self.preprocess_rew(torch.zeros(2, device=self.device))

    def _through_stages(self, reward: Tensor, bonuses: Batch, stages: int | None) -> Tensor:
        reward = reward.clone()
        for stage in self.stages[:stages]:
            if stage.changes_rew:
                reward = stage.transform("preprocess_rew", reward)
            if stage.name in bonuses:
                reward = reward + bonuses[stage.name]
        return reward

    def _value_range(self, stage: Stage) -> ValueRange:
        if stage.filters:
            return ValueRange()
        is_raw = not any(other.key == stage.key and (other.changes_obs or other.filters) for other in self.stages)
        return ValueRange(functools.partial(self._stored_range, stage.key), is_raw)

    def _stored_range(self, key: str) -> float | None:
        """Returns the range of an observation as it is stored.

        Filters are fixed, so what they make of black, white and noisy frames shows the range of their output.
        """
        observation = self.observations[key]
        if observation.dtype != "uint8" or observation.kind == "categorical":
            return None
        low, high = observation.bounds
        filters = [stage for stage in self.filters if stage.key == key]
        if not filters:
            return float(high - low)
        if any(stage.reads or stage.remembers for stage in filters):  # a few frames say little of what those give
            return 255.0 if self.fields[key].dtype == torch.uint8 else None
        if self.device.type == "meta":
            return None
        frames = torch.randint(low, high + 1, (4, *observation.shape), generator=torch.Generator().manual_seed(0))
        frames[0], frames[1] = low, high
        stored = frames.to(self.device, torch.uint8)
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
        key = stage.key
        field = self.fields[key]
        stage.shape = field.shape if stage.filters else self.shapes[key]
        stage.value_range = self._value_range(stage)
        context = Context(
            obs_shape=stage.shape,
            num_envs=self.num_envs,
            gamma=self.gamma,
            device=self.device,
            stack=1 if stage.filters else field.stack,
            key=key.removeprefix(PREFIX),
            actions=self.actions,
            value_range=stage.value_range,
            clock=self.clock,
        )
        stage.call("setup", context)
        move(stage.plugin, self.device).eval()
        move_attributes(stage.plugin, self.device)
        check_arguments(stage, self.fields)
        if stage.filters:
            result = self._try_filter(stage)
            self.fields[key] = Field(tuple(result.shape[1:]), result.dtype, field.stack)
            kind: Literal["image", "vector"] = "image" if result.ndim == 4 else "vector"
            stored = replace(self.observations[key], kind=kind, shape=self.fields[key].shape, ranges=())
            self.casts[self._position[key]] = Cast(stored).to(self.device)
            self.shapes[key] = stored.stacked_shape
        blank = torch.zeros(2, *self.shapes[key], device=self.device)
        self.shapes[key] = tuple(stage.transform("preprocess_obs", blank).shape[1:])
        if 0 in self.shapes[key]:
            raise InputError(f"{stage.name} leaves nothing of an observation of shape {list(stage.shape)}.")


def _scalar(value: Tensor | float) -> Tensor | float:
    """Copies a tensor, which may be a statistic that goes on changing."""
    return value.reshape(()).clone() if isinstance(value, Tensor) else float(value)

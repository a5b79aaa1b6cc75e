"""Defines `Chain`, which takes preprocessors through training in any loop. The order of their hooks is here alone."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean
from rlpipe.buffer.ring import Column
from rlpipe.envs.interface import Actions, Observation
from rlpipe.errors import InputError, require, warn
from rlpipe.preprocess.arguments import Arguments, require_shape
from rlpipe.preprocess.clock import Clock
from rlpipe.preprocess.entries import StageEntry, Written, make_entry
from rlpipe.preprocess.filtering import StackFiltering
from rlpipe.preprocess.own_loss import OwnLoss
from rlpipe.preprocess.played import Played, in_batches
from rlpipe.preprocess.stage_list import StageList
from rlpipe.preprocess.state import AttributeState, find_helpers, load_helpers
from rlpipe.system.devices import pick_device
from rlpipe.system.seeds import Stream, seeded

BONUS_ROWS = 256  # `bonus` gets as many whole steps as fit in these, so its memory does not grow with the rollout

_RESETS = {"same_step": AutoresetMode.SAME_STEP, "next_step": AutoresetMode.NEXT_STEP}


class Chain(StageList):
    """Runs preprocessors in a training loop.

    Call `warm_up` once. Then call the chain on observations, `rewards` after each rollout, and `update` after the last
    epoch on that rollout. Its `state_dict` holds all that the stages have learned.

    Args:
        stages: Names, classes, maps with `type`, or objects.
        observation_space: Gymnasium's, of one environment. The observations are whole stacks.
        action_space: Gymnasium's, of one environment.
        stack: How many frames an observation joins.
        gamma: The learner's discount.
        steps: The budget of training over all environments, for stages that read `clock.fraction`.
        autoreset: "same_step" if the step that ends an episode returns the next one's first observation, as in
            Stable-Baselines3. "next_step" if that takes a step of its own, as by default in Gymnasium's vector
            environments. Their `metadata["autoreset_mode"]` can be passed as it is.
        hide: The names of observations that only the stages are to see.
        seed: Decides what the stages draw, but for augmentations. By default it comes from torch's global generator.

    Attributes:
        paid: What each bonus paid in the last call of `rewards`, as [T, N] by `reward/<stage>`.
        is_in_learner: Whether it belongs to an `rlpipe.Learner`, whose own `state_dict` then has only its tensors.
    """

    def __init__(
        self,
        stages: Sequence[Written],
        observation_space: Space | Mapping[str, Observation],
        action_space: Space | Actions,
        num_envs: int,
        *,
        stack: int = 1,
        gamma: float = 0.99,
        device: torch.device | str = "cpu",
        steps: int | None = None,
        autoreset: str | AutoresetMode = "same_step",
        hide: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        _check_options(stages, num_envs, stack, gamma, steps, autoreset, hide)
        clock = Clock(steps, device if isinstance(device, torch.device) else pick_device(device))
        arguments = Arguments(observation_space, action_space, stack, hide, clock.step.device)
        super().__init__(arguments.observations, arguments.actions, int(num_envs), float(gamma), clock)
        self.arguments = arguments
        self.paid: Batch = {}
        self.is_warm = False
        self.is_in_learner = False
        self._resets_in_next_step = autoreset in ("next_step", AutoresetMode.NEXT_STEP)
        self._seed = int(torch.randint(2**31, (), device="cpu")) if seed is None else seed
        self._drew_seed = seed is None
        self._own_losses: dict[str, OwnLoss] = {}
        self._last_flags: Batch = {}  # `first` of the last observation and `done` of the last step, each [N]
        self._rewarded: Tensor | None = None  # the raw rewards of the rollout that awaits `update`
        self._gets_rewards = False
        self._filtering: StackFiltering | None = None
        self._has_filtered = not isinstance(observation_space, Space)  # rlpipe's collector filters as it stores
        self.attributes = AttributeState(self, self.device, self.try_pure_methods)
        with seeded(Stream.PREPROCESSORS, self._seed, device=self.device):
            for entry in [make_entry(stage) for stage in stages]:
                self.append(entry)

    def append(self, entry: StageEntry) -> None:
        count = len(self.stages)
        super().append(entry)
        self._own_losses |= {stage.name: OwnLoss(stage) for stage in self.stages[count:] if stage.has_loss}
        self.attributes = AttributeState(self, self.device, self.try_pure_methods)

    @property
    def obs_shape(self) -> Any:
        """Returns the shape of one observation as it comes out, or a dict of shapes if the space is nested."""
        return self.arguments.by_space({key: self.shapes[key] for key in self.keys})

    def forward(self, obs: Any, augment: bool = False) -> Any:
        """Maps raw observations [B, ...] to float32 [B, *obs_shape]. Pass `augment=True` while learning."""
        self._require_ready("chain(obs)")
        batch = self._stored(obs, {"B": None}, self.keys)
        return self.arguments.by_space(self.preprocess_obs(batch, augment=augment))

    def filter(self, obs: Any, first: Any = None) -> Any:
        """Returns new observations [N, ...] as the filters leave them. Store that, and pass it to the other methods.

        Args:
            first: [N], true where an episode has just begun. With it, only the newest frame of each stack is filtered,
                so call this once for every step. Without it, whole stacks [B, ...] from anywhere are filtered, which a
                filter that needs earlier steps refuses.
        """
        self._has_filtered = True
        if not self.filters:
            return obs
        self._filtering = self._filtering or StackFiltering(self, self.arguments)
        return self._filtering(obs, first)

    @torch.no_grad()
    def warm_up(self, obs: Any) -> None:
        """Gives the stages their first statistics, from the raw observations [B, ...] of random play."""
        if self.is_warm:
            raise InputError("warm_up has been called before. Pass all of the random play in one call.")
        self._require_filtered("warm_up")
        stored = self._stored(obs, {"B": None}, self.fields)

        def batches(key: str) -> Iterable[Tensor]:
            rows = stored[key]
            if isinstance(rows, Column):
                return in_batches(rows, rows.shape[0] - 1, self.device)
            return in_batches(rows.unsqueeze(1), len(rows), self.device)

        if any(value.shape[0] == 0 for value in stored.values()):
            raise InputError("warm_up got no observation.")
        with seeded(Stream.WARMUP_STATISTICS, self._seed, device=self.device):
            self._update_statistics(batches, is_warmup=True)
        self.is_warm = True

    def rewards(self, rows: Mapping[str, Tensor] | None = None, /, **played: Any) -> Tensor:
        """Returns a rollout's rewards [T, N] to learn from. Call it once for each rollout, before the advantages.

        It pays the bonuses and updates the rewards' statistics. It takes the keywords of `describe`.

        An `rlpipe.Learner` passes `rows` of the buffer instead. Their bonuses have been paid, so no state changes.
        """
        if rows is not None:
            if played or not isinstance(rows, Mapping) or "obs" in rows:
                raise InputError("rewards takes a rollout as keywords: obs=, action=, reward= and done=.")
            return self.rewards_with_bonuses(rows)
        self._require_ready("rewards")
        if self._rewarded is not None and self._has_state:
            raise InputError("rewards was called twice without update. Call each once for a rollout.")
        rollout = self.describe(**played)
        if self._filtering:
            self._filtering.require_steps(len(rollout.rows["reward"]))

        with torch.no_grad():
            self._pay_bonuses(rollout)
            self._update_reward_statistics(rollout)
        self._rewarded = rollout.rows["reward"]
        self._gets_rewards = True
        return self.rewards_with_bonuses(rollout.rows).detach().where(rollout.rows["valid"], 0)

    def update(self, **played: Any) -> dict[str, Tensor | float]:
        """Trains the stages' own losses, then updates their statistics, and moves the clock past the rollout.

        Call it after the last epoch, with what `rewards` got. Until then the stages stand still, so learning sees the
        inputs that acting saw. Returns scalars to log: each stage's mean `bonus` and `loss`, and its `metrics`.
        """
        self._require_ready("update")
        rollout = self.describe(**played)
        self._require_rewarded(rollout.rows["reward"])
        rollout.rows |= self.paid
        step = self.clock.step_on_host

        logged: dict[str, Tensor | float] = {}
        for stage in self.bonuses:
            logged[f"{stage.name}/bonus"] = masked_mean(self.paid[stage.bonus_field], rollout.rows["valid"])
        for number, (name, own_loss) in enumerate(self._own_losses.items()):
            with seeded(Stream.STAGE_LOSS, self._seed, step, number, device=self.device) as generator:
                logged[f"{name}/loss"] = own_loss.descend(self, rollout, generator)
        logged |= self.metrics()
        with torch.no_grad(), seeded(Stream.STAGE_STATISTICS, self._seed, step, 1, device=self.device):
            self._update_statistics(rollout.observations)

        self.clock.set(step + rollout.rows["reward"].numel())
        self._last_flags = {"first": rollout.first[-1], "done": rollout.rows["last"][-1]}
        self._rewarded = None
        return logged

    def describe(
        self,
        *,
        obs: Any,
        action: Any,
        reward: Any,
        done: Any,
        terminated: Any = None,
        life_lost: Any = None,
        first: Any = None,
        final_obs: Any = None,
    ) -> Played:
        """Checks the keywords of `rewards` and `update`.

        Args:
            obs: [T + 1, N, ...]. The last row is what the next rollout begins with.
            action: [T, N, ...], as the environments took it.
            reward: [T, N], as the environments gave it.
            done: [T, N], true where the step ended an episode, at a game over or at a time limit.
            terminated: [T, N], true where the step ended the return. By default it is `done`.
            life_lost: [T, N], for the stages that read it.
            first: [T + 1, N], true where `obs` is an episode's first. By default it follows from `done`, so pass it
                after resetting the environments yourself.
            final_obs: Under "same_step", the last observation of each episode that ended, as a list or as [K, ...],
                by step and then by environment.
        """
        rows = {"reward": self.arguments.reward(reward)}
        require_shape("reward", rows["reward"], {"T": None, "N": self.num_envs}, ())
        length = len(rows["reward"])
        if not length:
            raise InputError("the rollout has no step.")
        steps = {"T": length, "N": self.num_envs}
        frames = {"T + 1": length + 1, "N": self.num_envs}
        stored = self._stored(obs, frames, self.fields)
        rows["action"] = self.arguments.action(action, steps)
        rows["last"] = self.arguments.flags("done", done, steps)
        if life_lost is not None:
            rows["life_lost"] = self.arguments.flags("life_lost", life_lost, steps)
        ends_return = rows["last"] if terminated is None else self.arguments.flags("terminated", terminated, steps)
        starts = self._starts(rows["last"]) if first is None else self.arguments.flags("first", first, frames)

        rows["valid"] = ~starts[1:] if self._resets_in_next_step else torch.ones_like(rows["last"])
        rows["nonterminal"] = rows["valid"] & ~ends_return
        if first is None and starts.is_cpu and (~rows["valid"] & (rows["last"] | (rows["reward"] != 0))).any():
            problem = 'the step after a done has a reward or a done, which cannot be under autoreset="next_step"'
            raise InputError(f'{problem}. These environments need autoreset="same_step".')
        return Played(stored, starts, rows, self._final_obs(final_obs, starts))

    def get_extra_state(self) -> dict[str, Any]:
        """Returns the part of the `state_dict` that is not in parameters and buffers."""
        return {
            "attributes": self.attributes.state_dict(),
            "helpers": {name: helper.state_dict() for name, helper in self._helpers().items()},
            "clock": self.clock.save(),
            "seed": self._seed if self._drew_seed else None,
            "is_warm": self.is_warm,
            "last_flags": dict(self._last_flags),
            "filters": dict(self._filtering.memory) if self._filtering else {},
        }

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.attributes.load_state_dict(state["attributes"])
        helpers = self._helpers()
        load_helpers(helpers, copy.deepcopy(state["helpers"]))  # an optimiser would share the tensors that it is given
        if lost := sorted(state["helpers"].keys() - helpers.keys()):
            warn(f"the saved chain has {', '.join(lost)}, and this one has not after setup. That starts afresh.")
        self.clock.restore(state["clock"])
        if state["seed"] is not None:
            self._seed = state["seed"]
        self.is_warm = state["is_warm"]
        self._last_flags = {name: flags.to(self.device) for name, flags in state["last_flags"].items()}
        self._rewarded = None
        self._filtering = StackFiltering(self, self.arguments, state["filters"]) if state["filters"] else None

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """A learner may copy or average its own `state_dict`, which works only on tensors."""
        if not (prefix and self.is_in_learner):
            super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if not (prefix and self.is_in_learner):
            super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Refuses `to` another device, which would leave the clock, the optimisers and plain attributes behind."""
        wanted = fn(torch.empty(0, device=self.device)).device
        if wanted != self.device:
            raise InputError(f'a chain stays on its device, {self.device}. Make it with device="{wanted}".')
        return super()._apply(fn, recurse)

    def _pay_bonuses(self, rollout: Played) -> None:
        length, lanes = rollout.rows["reward"].shape
        lane = torch.arange(lanes, device=self.device)
        slices = torch.arange(length, device=self.device).unsqueeze(1).split(max(1, BONUS_ROWS // lanes))
        self.paid = {}
        for number, stage in enumerate(self.bonuses):
            with seeded(Stream.STAGE_BONUS, self._seed, self.clock.step_on_host, number, device=self.device):
                bonus = torch.cat([stage.bonus(rollout.transitions(self, stage, time, lane)) for time in slices])
            self.paid[stage.bonus_field] = rollout.rows[stage.bonus_field] = bonus

    def _update_reward_statistics(self, rollout: Played) -> None:
        """Shows the rewards to each stage in turn, through the stages before it, which have seen them already."""
        rows = rollout.rows
        with seeded(Stream.STAGE_STATISTICS, self._seed, self.clock.step_on_host, 0, device=self.device):
            for position, stage in enumerate(self.stages):
                if stage.updates_rew:
                    nonterminal = rows["nonterminal"] & ~rollout.crosses  # no sum goes on into the next episode
                    received = self.rewards_with_bonuses(rows, position)
                    stage.update("update_rew", received, nonterminal, rows["valid"].clone())

    def _update_statistics(self, batches: Callable[[str], Iterable[Tensor]], is_warmup: bool = False) -> None:
        """Shows the observations to each stage in turn, through the stages before it, which have seen them already."""
        for position, stage in enumerate(self.stages):
            if stage.updates_obs:
                for batch in batches(stage.key):
                    for stored in stage.in_parts(batch):
                        stage.update_obs(self.observe(stage.key, stored, position), stored)
            if is_warmup and stage.fits_after_warmup:
                stage.update("after_warmup")

    def _stored(
        self, obs: Any, axes: Mapping[str, int | None], keys: Iterable[str], name: str = "obs"
    ) -> dict[str, Any]:
        fields = {key: self.fields[key] for key in keys}
        return self.arguments.obs(obs, fields, axes, [stage.key for stage in self.filters], name)

    def _starts(self, done: Tensor) -> Tensor:
        """Returns [T + 1, N], true at each episode's first observation, from `done` [T, N] and the last rollout."""
        before = self._last_flags or {"first": torch.ones_like(done[0]), "done": torch.zeros_like(done[0])}
        if self._resets_in_next_step:
            return torch.cat([before["first"][None], before["done"][None], done[:-1]])
        return torch.cat([before["first"][None], done])

    def _final_obs(self, final_obs: Any, starts: Tensor) -> Batch | None:
        if final_obs is None:
            return None
        if self._resets_in_next_step:
            raise InputError('under autoreset="next_step", obs has the final observations. Leave out final_obs.')
        ends = int(starts[1:].sum()) if starts.is_cpu else None
        if isinstance(final_obs, list) and not final_obs:
            if ends:
                raise InputError(f"final_obs is empty, but done is true {ends} times.")
            return None
        stored = self._stored(final_obs, {"episodes that ended": ends}, self.fields, "final_obs")
        return stored if all(len(value) for value in stored.values()) else None

    def _helpers(self) -> dict[str, Any]:
        """Returns all that has a `state_dict` and is no module, such as the optimisers."""
        optimizers = {f"{name}/optimizer": own_loss.optimizer for name, own_loss in self._own_losses.items()}
        return find_helpers(self, {}) | optimizers

    @property
    def _has_state(self) -> bool:
        learns = any(stage.updates_rew or stage.is_bonus or stage.has_loss for stage in self.stages)
        return learns or self.warms_up or self.uses_clock

    def _require_ready(self, call: str) -> None:
        self._require_filtered(call)
        if not self.is_warm and self.warms_up:
            name = next(stage.name for stage in self.stages if stage.updates_obs or stage.fits_after_warmup)
            raise InputError(f"{call} came before warm_up, so {name} has no statistics. Call chain.warm_up(obs) first.")

    def _require_filtered(self, call: str) -> None:
        if not self._has_filtered and self.filters:
            problem = f"{call} came before filter, so {self.filters[0].name} has not run"
            raise InputError(f"{problem}. Pass each step's observations through chain.filter(obs, first) first.")

    def _require_rewarded(self, reward: Tensor) -> None:
        if self._rewarded is None:
            if self._gets_rewards or any(each.changes_rew or each.updates_rew or each.is_bonus for each in self.stages):
                raise InputError("update was called without rewards before it. Call each once for a rollout.")
        elif reward.shape != self._rewarded.shape or (reward.is_cpu and not reward.equal(self._rewarded)):
            raise InputError("update got other rewards than rewards did. Pass both the same rollout, with raw rewards.")


def _check_options(stages: Any, num_envs: Any, stack: Any, gamma: Any, steps: Any, autoreset: Any, hide: Any) -> None:
    require("stages", stages, list | tuple, "a list")
    require("hide", hide, list | tuple, "a list of names")
    for name, count in {"num_envs": num_envs, "stack": stack, "steps": 1 if steps is None else steps}.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {count!r}.")
    if not isinstance(gamma, Real) or not 0 <= float(gamma) <= 1:
        raise InputError(f"gamma must be a number from 0 to 1, not {gamma!r}.")
    if autoreset not in (*_RESETS, *_RESETS.values()):
        raise InputError(f'autoreset must be "same_step" or "next_step", not {autoreset!r}.')

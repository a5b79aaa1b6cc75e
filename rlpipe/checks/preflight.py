"""Tries the user's plugins before a run starts, in order to refuse those that would give a wrong result.

A plugin that only raises here is left to the run, where its error is loud and comes from real inputs.
"""

import json
from collections.abc import Callable
from contextlib import closing, suppress

import torch

from rlpipe import plugins
from rlpipe.checks.bench import Bench, Finding, Sample, record_frames
from rlpipe.checks.hooks import misspelt_hooks
from rlpipe.checks.table import BeforeTraining, checks_for
from rlpipe.checks.wrappers import require_no_lasting_state
from rlpipe.config.schema import Config, LearnerConfig
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, RunError, blame
from rlpipe.learners.base import BuiltInLearner
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.filtering import filter_stacks
from rlpipe.preprocess.stage import Stage
from rlpipe.preprocess.state import UnsavedStateError
from rlpipe.rundir.code import RunCode
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly, assemble, build_entry, empty_chain, users_own
from rlpipe.train.loop import Trainer

_LANES, _STEPS = 2, 64
_REWARDS = (0, 0, 1, 0, -1, 0, 0, 5, 0, 0, 0, 20, 0)  # a few steps of random play may earn nothing


class Preflight:
    """Checks each distinct setting of one command's runs. What has passed on one game or seed is not checked again."""

    def __init__(self) -> None:
        self._passed: dict[str, list[str]] = {}
        self._samples: dict[str, tuple[Sample, Sample]] = {}

    def check(self, config: Config, code: RunCode) -> list[str]:
        """Raises an InputError for an unfit plugin, and returns warnings. `config` has all its defaults written out."""
        own, values = users_own(config), config.model_dump(mode="json")
        env = values["env"] | {"game": None, "num_envs": None}
        warnings = []
        if config.env.wrappers or "env.id" in code.digests:
            warnings += self._once(["env", env], lambda: _check_wrappers(config))
        if "preprocessor" in own:
            for place, stage in enumerate(values["preprocessors"]):
                if not plugins.is_built_in(plugins.find("preprocessor", stage["type"])):
                    setting = ["stage", env, values["preprocessors"][: place + 1]]
                    warnings += self._once(setting, lambda place=place: self._check_stage(config, place))
        if own & {"learner", "encoder"}:
            setting = ["learner", env, values["network"], values["learner"]]
            warnings += self._once(setting, lambda: _check_learner(config))
        return warnings

    def _once(self, setting: object, check: Callable[..., list[str]]) -> list[str]:
        case = json.dumps(setting)
        if case not in self._passed:
            self._passed[case] = check()
        return self._passed[case]

    @torch.no_grad()
    def _check_stage(self, config: Config, place: int) -> list[str]:
        parts = assemble(_without_learner(config, place + 1), CPU)
        stage = next(each for each in parts.chain.stages if each.place == place)
        warnings = []
        with suppress(RunError):
            bench = self._bench(parts, place)
            for check in checks_for(parts.chain, [other for other in parts.chain.stages if other.place < place]):
                if check.before_training is BeforeTraining.SKIPS:
                    continue
                try:
                    check.run(bench)
                except RunError:
                    continue
                except Finding as finding:
                    if finding.fails and check.before_training is BeforeTraining.REFUSES:
                        raise _refusal(stage, place, str(finding), finding.fix) from None
                    if finding.fails or check.before_training is BeforeTraining.WARNS_OF_ANY_FINDING:
                        warnings.append(f"{stage.name}: {finding} {finding.fix}")
        return warnings

    def _bench(self, parts: Assembly, place: int) -> Bench:
        """Returns a bench for the stage at `place`.

        The stage stands behind those that change its observations, as it does in the run.
        """
        config, earlier = parts.config, [each for each in parts.chain.stages if each.place < place]
        places = sorted({each.place for each in earlier if (each.changes_obs or each.filters) and not each.is_bonus})

        def make(device: torch.device, places: tuple[int, ...] = (*places, place)) -> Chain:
            with seeded(Stream.PREPROCESSORS, 0, device=CPU):
                chain = empty_chain(config, parts.spaces, device)
                for each in places:
                    chain.append(build_entry((config.preprocessors or [])[each]))
            return chain

        env = config.env.model_dump_json()
        if env not in self._samples:
            self._samples[env] = _samples(assemble(_without_learner(config, 0), CPU))
        if not any(each.filters for each in earlier):
            return Bench(make, *self._samples[env])
        before = make(CPU, tuple(places))
        return Bench(make, *(_filtered(sample, before) for sample in self._samples[env]))


def try_update(config: Config) -> None:
    """Trains for one update and gathers a checkpoint, without writing anything."""
    parts = assemble(config.model_copy(update={"compile": False}), CPU)
    with closing(make_envs(config.env, config.env.num_envs, 1)) as envs:
        trainer = Trainer(parts, [envs])
        trainer.start()
        trainer.update()
        trainer.state_dict()


def shortened(config: Config) -> Config:
    """Returns the settings of a run on few lanes, whose updates are as short as its learner can make them."""
    small = _on_few_lanes(config)
    small.learner.change(plugins.find("learner", config.learner.type).short_update)  # type: ignore[attr-defined]
    return small


def _refusal(stage: Stage, place: int, problem: str, fix: str) -> InputError:
    message = f'the preprocessor "{stage.name}" would give a wrong result: {problem} {fix}'
    return InputError(message, ("preprocessors", place))


def _without_learner(config: Config, stages: int) -> Config:
    """Returns the settings of a small run that has only the first `stages` stages, and builds no network."""
    small = _on_few_lanes(config)
    small.preprocessors = (small.preprocessors or [])[:stages]
    spectator = {"type": "rlpipe.checks.bench:Spectator", "gamma": config.learner.discount}
    small.learner = LearnerConfig.model_validate(spectator)
    return small


def _on_few_lanes(config: Config) -> Config:
    small = config.model_copy(deep=True)
    small.env.num_envs, small.env.double_buffer, small.env.subprocesses = _LANES, False, False
    small.compile, small.warmup_steps = False, min(config.warmup_steps, 32)
    return small


def _samples(parts: Assembly) -> tuple[Sample, Sample]:
    play = record_frames(parts, _STEPS, _LANES, at_random=True)
    rewards = torch.tensor(_REWARDS).float().repeat(_STEPS)[: _STEPS * _LANES].view(_STEPS, _LANES)
    if len(play.read(["reward"])["reward"].unique()) < 3:
        play.buffer.amend("reward", play.start, rewards)
    return Sample.of(play, 0, _STEPS // 2), Sample.of(play, _STEPS // 2, _STEPS)


def _filtered(sample: Sample, chain: Chain) -> Sample:
    rows = filter_stacks(chain, {key: sample.rows[key].flatten(0, 1) for key in chain.fields})
    rows = {key: value.unflatten(0, sample.rows["first"].shape) for key, value in rows.items()}
    return sample._replace(obs=filter_stacks(chain, sample.obs), rows=sample.rows | rows)


def _check_wrappers(config: Config) -> list[str]:
    with suppress(RunError), blame("the environment"):
        require_no_lasting_state(config.env)
    return []


def _check_learner(config: Config) -> list[str]:
    learner, small = plugins.find("learner", config.learner.type), shortened(config)
    misspelt = []
    try:
        if issubclass(learner, BuiltInLearner):
            misspelt = misspelt_hooks(learner, learner.overridable, lambda: try_update(small))
        try_update(small)
    except UnsavedStateError as error:
        raise InputError(str(error), ("learner",)) from None
    except (InputError, RunError):
        pass  # it may not cope with so small an update
    if misspelt:
        name, hook = misspelt[0]
        raise InputError(f"{learner.__name__}: nothing calls its method {name}. Rename it to {hook}.", ("learner",))
    return []

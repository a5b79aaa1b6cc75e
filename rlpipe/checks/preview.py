"""Shows real observations and rewards before and after each stage, for `rlpipe plugins preview`."""

import copy
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import torch

from rlpipe.agent.load import load_agent
from rlpipe.buffer import batch as batches
from rlpipe.buffer.ring import Rollout
from rlpipe.checks.bench import record_frames
from rlpipe.checks.panels import Frames, PreviewRow, Section, Timeline, draw_sections
from rlpipe.config.document import Node
from rlpipe.config.experiment import RunSpec, located, read_experiment
from rlpipe.config.schema import Config
from rlpipe.errors import InputError
from rlpipe.plots.figures import figure, game_title
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.stage import PREFIX
from rlpipe.rundir.code import CodeReader
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly, assemble
from rlpipe.train.rollouts import as_played, observations, store_bonuses

MAX_CHAINS = 24
_LANES = 4  # few, so that episodes get going
_ROLLOUT = 64  # steps between two updates of the reward statistics
_SAMPLES = 128  # observations in each histogram


class _Subject(NamedTuple):
    """Holds one chain and its play.

    `unfiltered` is the same play as `play`, before any filter, where that can be had.
    """

    source: str
    parts: Assembly
    play: Rollout
    unfiltered: Rollout | None


def draw_preview(source: Path, overrides: list[tuple[str, Node]], variant: str | None, output: Path) -> None:
    with figure([output], 1, 1) as canvas, ExitStack() as stack:
        if source.is_dir() and (overrides or variant):
            raise InputError("a run's folder is shown as it was trained. Leave out --set and --variant.")
        sections: list[Section] = []
        shown: list[PreviewRow] = []
        subjects = _trained(source) if source.is_dir() else _untrained(source, overrides, variant)
        for subject in stack.enter_context(closing(subjects)):
            with torch.no_grad(), seeded(Stream.UPDATE, 0, device=CPU):
                rows: list[PreviewRow] = [*_observations(subject), *_rewards(subject)]
            rows = [row for row in rows if not any(map(row.repeats, shown))]
            config = subject.parts.config
            stages = ", ".join(stage.name for stage in subject.parts.chain.stages) or "no stage"
            note = "Rows that appear earlier are left out" if shown else subject.source
            sections.append(Section(f"{config.variant} on {game_title(config.env.label)}: {stages}", note, rows))
            shown += rows
        draw_sections(canvas, sections)


def _trained(folder: Path) -> Generator[_Subject]:
    """Yields a trained run's play, and keeps the run's code in use while the caller looks at that."""
    agent = load_agent(folder, device="cpu")
    parts, lanes = agent.parts, agent.parts.config.env.num_envs
    steps = min(400, max(32, 6400 // lanes))
    if not parts.chain.bonuses:  # a bonus keeps state for each of the run's lanes
        steps, lanes = 400, 2
    with agent.code.in_use():
        play = record_frames(parts, steps, lanes, at_random=False)
        if parts.chain.bonuses:
            learned = copy.deepcopy(parts.chain.state_dict())
            parts.chain.rewards(**as_played(parts.chain, play))
            store_bonuses(parts.chain, play)
            parts.chain.load_state_dict(learned)
        yield _Subject(f"Played by the agent of step {agent.step:,}", parts, play, None)


def _untrained(file: Path, overrides: Iterable[tuple[str, Node]], variant: str | None) -> Generator[_Subject]:
    """Yields each distinct chain, on the first game that it is used with."""
    specs: dict[str, RunSpec] = {}
    for spec in read_experiment(file, overrides, variant):
        specs.setdefault(repr(spec.config.preprocessors), spec)
    if len(specs) > MAX_CHAINS:
        raise InputError(
            f"{file} has {len(specs)} different chains, and {MAX_CHAINS} fit in a picture. Pick one with --variant."
        )
    for spec in specs.values():
        with located(spec.root), CodeReader().read(spec.config).in_use(share=True):
            yield _after_random_play(spec.config)


def _after_random_play(config: Config) -> _Subject:
    config.env.num_envs, config.env.double_buffer = _LANES, False
    parts = assemble(config, CPU)
    steps = max(_SAMPLES, math.ceil(min(config.warmup_steps, 4096) / _LANES))
    play, chain, unfiltered = record_frames(parts, steps, _LANES, at_random=True), parts.chain, None
    if any(stage.filters for stage in chain.stages):
        bare = config.model_copy(update={"preprocessors": [], "network": type(config.network)()})
        unfiltered = record_frames(assemble(bare, CPU), steps, _LANES, at_random=True)
    chain.warm_up(observations(chain, play))
    # As in training, each rollout's bonuses can use what the stages have learned from the rollouts before it.
    for offset in range(0, play.length, _ROLLOUT):
        rollout = Rollout(play.buffer, play.start + offset, min(_ROLLOUT, play.length - offset))
        played = as_played(chain, rollout)
        chain.rewards(**played)
        store_bonuses(chain, rollout)
        chain.update(**played)
        chain.clock.set(0)
    return _Subject(f"Statistics from {play.size:,} steps of random play", parts, play, unfiltered)


def _observations(subject: _Subject) -> Iterator[Frames]:
    for key, frames in _whole_observations(subject):
        yield from frames.in_rows(channels_of_a_frame=subject.parts.chain.fields[key].shape[0])


def _whole_observations(subject: _Subject) -> Iterator[tuple[str, Frames]]:
    chain, picks = subject.parts.chain, torch.linspace(0, subject.play.size - 1, _SAMPLES).long()
    for key, stored in subject.play.rows(picks, chain.fields).items():
        name = f"\n{key.removeprefix(PREFIX)}" if len(chain.fields) > 1 else ""
        stack = chain.fields[key].stack
        filters = [stage.name for stage in chain.stages if stage.filters and stage.key == key]
        first = chain.observe(key, stored, 0)
        raw = subject.unfiltered.rows(picks, [key])[key].float() if filters and subject.unfiltered else first
        # All rows show one lively moment, but not a flash of the whole screen.
        moment = int(raw.diff(dim=1).abs().flatten(1).sum(1).argsort(stable=True)[-len(raw) // 5])
        if not filters or subject.unfiltered:
            yield key, Frames("raw" + name, raw.roll(-moment, 0).numpy(), stack)
        if filters:
            yield key, Frames(", ".join(filters) + name, first.roll(-moment, 0).numpy(), stack)
        for position, stage in enumerate(chain.stages, start=1):
            if stage.key == key and stage.changes_obs:
                yield (
                    key,
                    Frames(stage.name + name, chain.observe(key, stored.roll(-moment, 0), position).numpy(), stack),
                )
            if stage.key == key and stage.changes_obs and chain.clock.is_held_by(stage.plugin):
                for frames in _later_in_training(chain, position, stored.roll(-moment, 0), stage.name + name):
                    yield key, frames
            if stage.key == key and stage.augments:
                copies = chain.observe(key, stored[moment].expand_as(stored), position)
                yield key, Frames(stage.name + name, stage.augment(copies).numpy(), stack, draws=True)


def _later_in_training(chain: Chain, stages: int, stored: torch.Tensor, label: str) -> Iterator[Frames]:
    """Yields what a stage that follows the clock gives at two later times, unless training has begun."""
    if chain.clock.step:
        return
    key = chain.stages[stages - 1].key
    for fraction in (0.25, 1):
        chain.clock.set(round(fraction * (chain.clock.length or 0)))
        values = chain.observe(key, stored, stages).numpy()
        chain.clock.set(0)
        yield Frames(f"{label}\nat {fraction:.0%}", values, chain.fields[key].stack)


def _rewards(subject: _Subject) -> Iterator[Timeline]:
    """Yields the rewards and bonuses along the lane that earned most often."""
    chain, rows = subject.parts.chain, subject.play.read(["reward", "valid", "first"])
    lane = batches.index(rows, (slice(None), int((rows["reward"] != 0).sum(0).argmax())))
    starts = lane["first"].nonzero().flatten().numpy()
    for stage in chain.bonuses:
        everywhere = rows[stage.bonus_field][rows["valid"]].numpy()
        yield Timeline("bonus", {stage.name: lane[stage.bonus_field].numpy()}, starts, everywhere)
    names = ", ".join(stage.name for stage in chain.stages if stage.changes_rew) or "no stage"
    lines = {"raw": lane["reward"].numpy(), f"after {names}": chain.preprocess_rew(lane["reward"]).numpy()}
    pairs = torch.stack([rows["reward"], chain.preprocess_rew(rows["reward"])])[:, rows["valid"]]
    yield Timeline("reward", lines, starts, pairs.unique(dim=1).numpy())

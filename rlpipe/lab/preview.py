"""A picture of real observations and rewards before and after each stage."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from torch import Tensor

from rlpipe.analysis.figures import COLOURS, figure, game_title
from rlpipe.config.document import Node
from rlpipe.config.sweep import located, read_experiment
from rlpipe.data import batch as batches
from rlpipe.errors import InputError
from rlpipe.evaluation.agent import load_agent
from rlpipe.lab.footage import Footage, shoot
from rlpipe.preprocess.chain import PREFIX, Chain
from rlpipe.system.devices import CPU
from rlpipe.training.assemble import assemble
from rlpipe.training.trainer import STATISTICS_BATCH

MAX_CHAINS = 6
_FRAMES = 4  # shown side by side
_SAMPLES = 128  # observations in each histogram
_ROW_HEIGHT = 1.45


class _Subject(NamedTuple):
    title: str
    chain: Chain
    footage: Footage


class _Row(NamedTuple):
    label: str
    values: Tensor  # [_SAMPLES, ...]
    stack: int


@torch.no_grad()
def draw_preview(source: Path, overrides: list[tuple[str, Node]], variant: str | None, output: Path) -> None:
    with figure([output], 9.5, 1) as canvas:
        if source.is_dir() and (overrides or variant):
            raise InputError("a run's folder is shown as it was trained. Leave out --set and --variant.")
        subjects = [_trained(source)] if source.is_dir() else list(_untrained(source, overrides, variant))
        rows = [list(_rows(subject)) for subject in subjects]
        heights = [len(own) + 1.6 for own in rows]
        canvas.set_figheight(_ROW_HEIGHT * sum(heights))
        parts = canvas.subfigures(len(subjects), squeeze=False, height_ratios=heights, hspace=0.02)
        for part, subject, own in zip(parts[:, 0], subjects, rows, strict=True):
            _draw_subject(part, subject, own)


def _trained(folder: Path) -> _Subject:
    agent = load_agent(folder, device="cpu")
    config = agent.parts.config
    title = f"{config.variant} on {game_title(config.env.label)}: played by the agent of step {agent.step:,}"
    return _Subject(title, agent.parts.chain, shoot(agent.parts, 400, 2, at_random=False))


def _untrained(file: Path, overrides: Iterable[tuple[str, Node]], variant: str | None) -> Iterator[_Subject]:
    """Each distinct chain, on the first game that it is used with."""
    drafts = {repr(draft.config.preprocessors): draft for draft in reversed(read_experiment(file, overrides, variant))}
    if len(drafts) > MAX_CHAINS:
        raise InputError(
            f"{file} has {len(drafts)} different chains, and {MAX_CHAINS} fit in a picture. Pick one with --variant."
        )
    for draft in reversed(drafts.values()):
        config = draft.config
        config.env.num_envs, config.env.double_buffer = 4, False  # few, so that games get going
        with located(draft.root):
            parts = assemble(config, CPU)
        steps = max(_SAMPLES, math.ceil(min(config.warmup_steps, 4096) / 4))
        footage = shoot(parts, steps, 4, at_random=True)
        pieces = [batches.index(footage.obs, rows) for rows in torch.arange(steps * 4).split(STATISTICS_BATCH)]
        parts.chain.update_obs(pieces.copy)
        parts.chain.update_rew(**footage.outcome)
        source = f"statistics from {steps * 4:,} steps of random play"
        yield _Subject(f"{config.variant} on {game_title(config.env.label)}: {source}", parts.chain, footage)


def _rows(subject: _Subject) -> Iterator[_Row]:
    chain, count = subject.chain, subject.footage.outcome["reward"].numel()
    raw = batches.index(subject.footage.obs, torch.linspace(0, count - 1, _SAMPLES).long())
    for key, observation in chain.observations.items():
        name = f"\n{key.removeprefix(PREFIX)}" * (len(chain.keys) > 1)
        yield _Row(f"raw{name}", chain.preprocess_obs(raw, 0)[key], observation.stack)
        for position, stage in enumerate(chain.stages, start=1):
            if stage.key == key and stage.changes_obs:
                yield _Row(f"{stage.name}{name}", chain.preprocess_obs(raw, position)[key], observation.stack)


def _draw_subject(part: SubFigure, subject: _Subject, rows: list[_Row]) -> None:
    part.suptitle(subject.title, fontweight="bold", fontsize=10)
    grid = part.add_gridspec(
        len(rows) + 1, _FRAMES + 1, width_ratios=[*[1] * _FRAMES, 2.2], height_ratios=[*[1] * len(rows), 1.1]
    )
    moment = 0
    for index, row in enumerate(rows):
        values = row.values.numpy()
        if row.label.partition("\n")[0] == "raw":  # a lively moment, but not a flash of the whole screen
            moment = int(np.argsort(np.abs(np.diff(values, axis=1)).reshape(len(values), -1).sum(1))[-len(values) // 5])
        if values.ndim > 2:
            panels = [part.add_subplot(grid[index, column]) for column in range(_FRAMES)]
            _draw_frames(panels, np.roll(values, -moment, axis=0), row.stack)
        else:
            panels = [part.add_subplot(grid[index, :_FRAMES])]
            panels[0].imshow(values.T, aspect="auto", interpolation="nearest", **_shading(values))
        for axes in panels:
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#bbbbbb")
        panels[0].set_ylabel(f"{row.label}\n{' × '.join(map(str, values.shape[1:]))}")
        _draw_histogram(part.add_subplot(grid[index, _FRAMES]), values)
    _draw_rewards(part.add_subplot(grid[-1, :_FRAMES]), part.add_subplot(grid[-1, _FRAMES]), subject)


def _draw_frames(panels: list[Axes], values: np.ndarray, stack: int) -> None:
    """The last frames of the first observation's stack, then of further observations if that has too few."""
    values = values.reshape(len(values), -1, *values.shape[-2:])
    is_color = values.shape[1] == 3 * stack
    frames = values.reshape(len(values), -1, 3 if is_color else 1, *values.shape[-2:])[:_FRAMES, -_FRAMES:]
    frames = frames.reshape(-1, *frames.shape[2:])[:_FRAMES].transpose(0, 2, 3, 1)
    for axes, frame in zip(panels, frames, strict=True):
        if is_color:
            axes.imshow((frame - frames.min()) / max(np.ptp(frames), 1e-12), interpolation="nearest")
        else:
            axes.imshow(frame[..., 0], interpolation="nearest", **_shading(frames))


def _shading(values: np.ndarray) -> dict:
    """Values of both signs are blue below 0 and red above it. Others run from black to white."""
    finite = np.append(values[np.isfinite(values)], 0)
    limit = max(np.abs(finite).max(), 1e-12)
    signed = finite.min() < 0
    return {"cmap": "RdBu_r" if signed else "gray", "vmin": -limit if signed else 0, "vmax": limit}


def _draw_histogram(axes: Axes, values: np.ndarray) -> None:
    finite, facts = values[np.isfinite(values)].astype(np.float64), []
    if finite.size:
        counts, edges = np.histogram(finite, 60)
        axes.stairs(counts / values.size, edges, fill=True, color=COLOURS[0])
        axes.set(yscale="log", ylim=(0.5 / values.size, 1.5), ylabel="share")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        facts = [f"mean {finite.mean():.3g}, std {finite.std():.3g}, from {finite.min():.3g} to {finite.max():.3g}"]
    axes.set_title("; ".join(facts + ["NOT FINITE in places"] * (finite.size < values.size)), fontsize=8)


def _draw_rewards(timeline: Axes, mapping: Axes, subject: _Subject) -> None:
    chain, outcome = subject.chain, subject.footage.outcome
    raw, valid = outcome["reward"], outcome["valid"]
    processed = chain.preprocess_rew(raw)
    names = ", ".join(stage.name for stage in chain.stages if stage.changes_rew) or "no stage"
    lane = int((raw != 0).sum(0).argmax())
    timeline.plot(raw[:, lane], color="#999999", linewidth=1, label="raw")
    timeline.plot(processed[:, lane], color=COLOURS[1], linewidth=1.3, label=f"after {names}")
    timeline.set(xlabel="step", ylabel="reward")
    timeline.legend(loc="lower left", bbox_to_anchor=(0, 0.97), ncols=2, fontsize=8, borderaxespad=0)
    pairs = np.unique(np.stack([raw[valid], processed[valid]]), axis=1)
    mapping.plot(*pairs, "o", color=COLOURS[1])
    mapping.set(xlabel="raw reward", ylabel="processed")

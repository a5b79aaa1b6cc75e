"""`rlpipe eval`: every run under a path, under each of its conditions."""

import multiprocessing
import os
import shlex
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import torch
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.errors import InputError, ResultWarning, RunError
from rlpipe.evaluation.agent import load_agent
from rlpipe.evaluation.conditions import try_conditions, under
from rlpipe.evaluation.summary import describe, describe_briefly
from rlpipe.evaluation.task import Task, carry_out, keep
from rlpipe.evaluation.video import check_video, record_video
from rlpipe.experiment.progress import Output
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.scores import Entry
from rlpipe.rundir.snapshot import read_stored
from rlpipe.system import machine
from rlpipe.system.devices import CPU
from rlpipe.training.assemble import assemble


class Request(NamedTuple):
    """The command's flags. Where `episodes` or `greedy` is None, each run's `evaluation` section decides."""

    condition: tuple[str, ...]
    episodes: int | None
    greedy: bool | None
    protocol: str | None
    seed: int
    steps: int | None
    jobs: int
    device: str
    video: Path | None
    show_input: bool


class Result(NamedTuple):
    task: Task
    entry: Entry | None
    reused: bool
    warnings: list[str]
    error: str


def evaluate(path: Path, request: Request) -> None:
    output = Output()  # which a closed pipe does not end
    tasks = _plan(checkpoints := _checkpoints(path, request.steps, output), request, output)
    alone, failures, warned = len(checkpoints) == 1, [], set()
    if request.video and not alone:
        raise InputError(f"--video records one run, and {path} holds {len(checkpoints)}. Name one of them.")
    columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=output.console, transient=True, disable=not output.console.is_terminal) as bar:
        for task, entry, reused, notes, error in bar.track(_results(tasks, request), total=len(tasks)):
            for note in (note for note in notes if note not in warned):
                warned.add(note)
                output.warn(note)
            if entry:
                shown = describe(entry) if alone else f"{task.checkpoint}: {describe_briefly(entry)}"
                output.note(shown + (" (played before)" if not alone else "\nThese were played before.") * reused)
            failures += [error if len(tasks) == 1 else f"{task.checkpoint}, {task.condition}: {error}"] * bool(error)
    if failures:
        raise RunError("\n".join(failures))
    report = f"Next:\n  rlpipe report {shlex.quote(str(path))} --score eval" + f" --steps {request.steps}" * bool(
        request.steps
    )
    output.note(f"Saved in {RunFolder.find_one(checkpoints[0]).scores}" if alone else report)
    if request.video:
        task, agent = tasks[0], load_agent(checkpoints[0], request.device)
        with agent.code.in_use():
            parts = under(agent.parts, task.condition, task.protocol)
            game = record_video(parts, request.video, greedy=task.greedy, seed=task.seed, show_input=request.show_input)
        output.note(f"Wrote {request.video}: one more game, with a score of {game.score:g}.")


def as_trained(runs: Sequence[Path], jobs: int, output: Output) -> None:
    """Plays each run under training's own conditions, as its `evaluation` section says, unless that has been done."""
    request = Request((DEFAULT_CONDITION,), None, None, None, 0, None, jobs, "auto", None, False)
    results = list(_results(_plan(runs, request, output), request)) if runs else []
    if failures := [f"{result.task.checkpoint}: {result.error}" for result in results if result.error]:
        raise RunError("\n".join(failures))


def _checkpoints(path: Path, steps: int | None, output: Output) -> list[Path]:
    folders = RunFolder.find_all(path) or [RunFolder.find_one(path)]
    if steps is None and len(folders) == 1:
        return [path if path.is_file() else folders[0].path]
    found = {each.path: each.checkpoint_at(steps) if steps else each.has_checkpoint() and each.path for each in folders}
    lack = f"no checkpoint at {steps:,} steps (see checkpoint.keep_every_steps)" if steps else "no checkpoint yet"
    if not any(found.values()):
        raise InputError(f"the runs in {path} have {lack}.")
    if missing := [str(folder) for folder, checkpoint in found.items() if not checkpoint]:
        output.warn(f"left out, with {lack}: {', '.join(missing)}")
    return [checkpoint for checkpoint in found.values() if checkpoint]


def _plan(checkpoints: Sequence[Path], request: Request, output: Output) -> list[Task]:
    """Whatever is wrong with a condition shows here, before any game."""
    tasks, checked, warned = [], set[str](), set[str]()
    for checkpoint in checkpoints:
        config, code = read_stored(RunFolder.find_one(checkpoint))
        own = config.evaluation
        names = list(dict.fromkeys(request.condition)) or [
            DEFAULT_CONDITION,
            *(() if request.protocol else own.conditions),
        ]
        recipe = config.model_dump_json(include={"env", "evaluation"})
        if recipe not in checked and (names != [DEFAULT_CONDITION] or request.protocol or request.video):
            checked.add(recipe)
            try:
                with code.in_use():
                    parts = assemble(config, CPU)
                    under(parts, protocol=request.protocol)
                    notes = set(try_conditions(parts, names)) - warned
            except InputError as error:
                raise InputError(f"{checkpoint}: {error}") from None
            for note in sorted(notes):
                output.warn(note)
            warned |= notes
            if request.video:
                check_video(parts, request.video, request.show_input)
        episodes, greedy = request.episodes or own.episodes, own.greedy if request.greedy is None else request.greedy
        tasks += [Task(checkpoint, name, episodes, greedy, request.protocol, request.seed) for name in names]
    return tasks


def _results(tasks: Sequence[Task], request: Request) -> Iterator[Result]:
    if (jobs := min(request.jobs, len(tasks))) == 1:
        yield from (_attempt(task, request.device, raises=len(tasks) == 1) for task in tasks)
        return
    threads, others = max(1, machine.usable_cores() // jobs), set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker, (threads,)) as pool:
        try:
            yield from (
                each.result() for each in as_completed([pool.submit(_attempt, t, request.device) for t in tasks])
            )
        except BrokenExecutor:
            raise RunError("a process was killed. What had been played is saved: run the same command again.") from None
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


def _attempt(task: Task, device: str, raises: bool = False) -> Result:
    """Games that cannot be saved are still returned."""
    entry, reused, error = None, False, ""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultWarning)
        try:
            entry, reused = carry_out(task, agent := load_agent(task.checkpoint, device))
            keep(entry, agent)
        except (InputError, RunError) as failure:
            if raises and not entry:
                raise
            error = str(failure)
    return Result(task, entry, reused, [str(each.message) for each in caught if each.category is ResultWarning], error)


def _start_worker(threads: int) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    threading.Thread(target=end_with_parent, daemon=True).start()
    machine.prepare_process()
    torch.set_num_threads(threads)

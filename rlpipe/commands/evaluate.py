"""Evaluates every run under a path, under each of its conditions, for `rlpipe eval`."""

import functools
import shlex
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rlpipe.agent.conditions import under
from rlpipe.agent.load import load_agent
from rlpipe.agent.score_checkpoint import describe, describe_briefly
from rlpipe.config.commands import EvalOptions
from rlpipe.engines import Engine, check_engine, load_engine
from rlpipe.engines.jobs import Evaluated, Evaluation
from rlpipe.errors import InputError, RunError
from rlpipe.launch.evaluations import plan_evaluations
from rlpipe.progress.output import Output
from rlpipe.rundir.folder import RunFolder
from rlpipe.system.ranks import ALONE
from rlpipe.video.recording import check_video, record_video


def evaluate(path: Path, options: EvalOptions) -> None:
    check_engine(options.engine, options.jobs)
    output = Output()  # which a closed pipe does not end
    engine = load_engine(options.engine)(output, options.jobs, ALONE)
    checkpoints = _checkpoints(path, options.steps, output)
    is_one_run = len(checkpoints) == 1
    if options.video and not is_one_run:
        raise InputError(f"--video records one run, and {path} holds {len(checkpoints)}. Name one of them.")
    check = functools.partial(check_video, options=options) if options.video else None
    jobs = plan_evaluations(checkpoints, options, output, check)
    _run_and_tell(jobs, engine, is_one_run)

    if is_one_run and engine.waits:
        output.note(f"Saved in {jobs[0].folder.scores}")
    else:
        steps = f" --steps {options.steps}" if options.steps else ""
        output.note(f"Next:\n  rlpipe report {shlex.quote(str(path))} --score eval{steps}")
    if options.video:
        request, agent = jobs[0].request, load_agent(checkpoints[0], options.device)
        with agent.code.in_use():
            parts = under(agent.parts, request.condition, request.protocol)
            episode = record_video(parts, request, options)
        output.note(f"Wrote {options.video}: one more episode, with a score of {episode.score:g}.")


def _run_and_tell(jobs: Sequence[Evaluation], engine: Engine, is_one_run: bool) -> None:
    engine.check(jobs)
    output, failures = engine.output, []
    columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=output.console, transient=True, disable=not output.console.is_terminal)
    with bar, closing(engine.run(jobs)) as outcomes:
        for job, result, error in bar.track(outcomes, total=len(jobs)):
            assert isinstance(job, Evaluation)
            if error and len(jobs) == 1:
                raise error
            if result:
                for warning in result.warnings:
                    output.warn_once(warning)
                output.note(_describe(job.request.checkpoint, result, is_one_run))
            if cause := error or result.not_saved:
                where = f"{job.request.checkpoint}, {job.request.condition}: " if len(jobs) > 1 else ""
                failures.append(f"{where}{cause}")
    if failures:
        raise RunError("\n".join(failures))


def _describe(checkpoint: Path, result: Evaluated, in_full: bool) -> str:
    if in_full:
        text, again = describe(result.entry), "\nThese were played before."
    else:
        text, again = f"{checkpoint}: {describe_briefly(result.entry)}", " (played before)"
    return text + again if result.was_played_before else text


def _checkpoints(path: Path, steps: int | None, output: Output) -> list[Path]:
    folders = RunFolder.find_all(path) or [RunFolder.find_one(path)]
    if steps is None and len(folders) == 1:
        return [path if path.is_file() else folders[0].path]
    if steps:
        found = {folder.path: folder.checkpoint_at(steps) for folder in folders}
        found |= {folder.path: None for folder in folders if folder.cleaned.exists()}
        lack = f"no checkpoint at {steps:,} steps (see checkpoint.keep_every_steps)"
    else:
        found = {folder.path: folder.path if folder.has_checkpoint() else None for folder in folders}
        lack = "no checkpoint yet"
    if any(folder.cleaned.exists() for folder in folders):
        lack = "no checkpoint, since rlpipe clean has deleted it or none has been saved yet"
    if not any(found.values()):
        raise InputError(f"the runs in {path} have {lack}.")
    if missing := [str(folder) for folder, checkpoint in found.items() if not checkpoint]:
        output.warn(f"left out, with {lack}: {', '.join(missing)}")
    return [checkpoint for checkpoint in found.values() if checkpoint]

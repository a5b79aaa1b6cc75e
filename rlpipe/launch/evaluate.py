"""Evaluates every run under a path, under each of its conditions, for `rlpipe eval`."""

import shlex
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rlpipe.agent.conditions import try_conditions, under
from rlpipe.agent.evaluation import describe, describe_briefly
from rlpipe.agent.load import load_agent
from rlpipe.agent.video import check_video, record_video
from rlpipe.config.commands import EvalOptions
from rlpipe.config.schema import DEFAULT_CONDITION, Config
from rlpipe.config.strengths import strength_of
from rlpipe.errors import InputError, RunError
from rlpipe.launch.engines import Engine, check_engine, load_engine
from rlpipe.launch.jobs import Evaluated, Evaluation
from rlpipe.launch.progress import Output
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.evaluations import EvaluationRequest
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import read_stored
from rlpipe.system.devices import CPU
from rlpipe.system.ranks import ALONE
from rlpipe.train.build import assemble


def evaluate(path: Path, options: EvalOptions) -> None:
    check_engine(options.engine, options.jobs)
    output = Output()  # which a closed pipe does not end
    engine = load_engine(options.engine)(output, options.jobs, ALONE)
    checkpoints = _checkpoints(path, options.steps, output)
    is_one_run = len(checkpoints) == 1
    if options.video and not is_one_run:
        raise InputError(f"--video records one run, and {path} holds {len(checkpoints)}. Name one of them.")
    jobs = plan_evaluations(checkpoints, options, output)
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


def plan_evaluations(checkpoints: Sequence[Path], options: EvalOptions, output: Output) -> list[Evaluation]:
    """Returns a job for each checkpoint and condition. Whatever is wrong with a condition shows here."""
    jobs, checked = [], set[str]()
    for checkpoint in checkpoints:
        folder = RunFolder.find_one(checkpoint)
        config, code = read_stored(folder)
        settings = config.evaluation
        if options.condition:
            conditions = _named(options.condition, settings.conditions)
        elif options.protocol:
            conditions = [DEFAULT_CONDITION]
        else:
            conditions = [DEFAULT_CONDITION, *settings.conditions]

        recipe = config.model_dump_json(include={"env", "evaluation"})
        if recipe not in checked and (conditions != [DEFAULT_CONDITION] or options.protocol or options.video):
            checked.add(recipe)
            for warning in _try_out(checkpoint, config, code, conditions, options):
                output.warn_once(warning)

        episodes = options.episodes or settings.episodes
        greedy = settings.greedy if options.greedy is None else options.greedy
        needs = config.model_copy(update={"device": options.device, "threads": "auto"})
        for condition in conditions:
            request = EvaluationRequest(checkpoint, condition, episodes, greedy, options.protocol, options.seed)
            jobs.append(Evaluation(folder, needs, request))
    return jobs


def _named(wanted: Sequence[str], conditions: Collection[str]) -> list[str]:
    """Returns the wanted conditions. The name of one that lists strengths stands for all of those."""
    names = []
    for name in wanted:
        family = [each for each in conditions if (strength := strength_of(each)) and strength.family == name]
        names += family if family and name not in conditions else [name]
    return list(dict.fromkeys(names))


def _try_out(checkpoint: Path, config: Config, code: RunCode, conditions: list[str], options: EvalOptions) -> list[str]:
    try:
        with code.in_use():
            parts = assemble(config, CPU)
            under(parts, protocol=options.protocol)
            warnings = list(try_conditions(parts, conditions))
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from None
    if options.video:
        check_video(parts, options)
    return warnings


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
        lack = f"no checkpoint at {steps:,} steps (see checkpoint.keep_every_steps)"
    else:
        found = {folder.path: folder.path if folder.has_checkpoint() else None for folder in folders}
        lack = "no checkpoint yet"
    if not any(found.values()):
        raise InputError(f"the runs in {path} have {lack}.")
    if missing := [str(folder) for folder, checkpoint in found.items() if not checkpoint]:
        output.warn(f"left out, with {lack}: {', '.join(missing)}")
    return [checkpoint for checkpoint in found.values() if checkpoint]

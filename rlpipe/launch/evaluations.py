"""Makes the jobs that evaluate checkpoints, and tries their conditions first."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from rlpipe.agent.conditions import try_conditions, under
from rlpipe.config.commands import EvalOptions
from rlpipe.config.schema import DEFAULT_CONDITION, Config
from rlpipe.config.strengths import strength_of
from rlpipe.engines.jobs import Evaluation
from rlpipe.errors import InputError
from rlpipe.progress.output import Output
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.eval_json import EvaluationRequest
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import read_stored
from rlpipe.system.devices import CPU
from rlpipe.train.build import Assembly, assemble

Check = Callable[[Assembly], None]


def plan_evaluations(
    checkpoints: Sequence[Path], options: EvalOptions, output: Output, check: Check | None = None
) -> list[Evaluation]:
    """Returns a job for each checkpoint and condition. Whatever is wrong with a condition shows here.

    `check` gets the parts of each distinct agent, and may refuse them.
    """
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
        if recipe not in checked and (conditions != [DEFAULT_CONDITION] or options.protocol or check):
            checked.add(recipe)
            for warning in _try_out(checkpoint, config, code, conditions, options, check):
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


def _try_out(
    checkpoint: Path, config: Config, code: RunCode, conditions: list[str], options: EvalOptions, check: Check | None
) -> list[str]:
    try:
        with code.in_use():
            parts = assemble(config, CPU)
            under(parts, protocol=options.protocol)
            warnings = list(try_conditions(parts, conditions))
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from None
    if check:
        check(parts)
    return warnings

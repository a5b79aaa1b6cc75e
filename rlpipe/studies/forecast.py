"""Says what a study will cost, what that buys, and what would spoil it, for `rlpipe compare --dry-run`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from rlpipe.comparison.confounds import emulator_of
from rlpipe.comparison.evidence import Evidence
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Config
from rlpipe.envs.make import make_envs
from rlpipe.formatting import counted, format_roughly
from rlpipe.launch.driver import Driver
from rlpipe.launch.duration import DurationEstimator
from rlpipe.launch.messages import compare_variants
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.rundir.identity import Identity
from rlpipe.scores.human import reference_scores
from rlpipe.studies.schedule import Schedule
from rlpipe.verdict import Look, RunKey
from rlpipe.verdict.judge import comparable_games
from rlpipe.verdict.power import smallest_change
from rlpipe.verdict.result import percent

_LONGEST_TRIAL = 5000  # steps of one environment. Random play ends an episode of nearly every game sooner


def tell_forecast(schedule: Schedule, driver: Driver) -> None:
    output = driver.output
    compare_variants(list(schedule.runs.values()), output)
    for warning in _budgets_without_an_episode(schedule):
        output.warn(warning)
    evidence = [schedule.evidence(variant, _readable(schedule)) for variant in schedule.variants]
    for looks in dict.fromkeys(each.plan.looks for each in evidence):
        output.note(_when_it_judges(looks))
    _tell_cost(schedule, evidence, driver)
    for sentence in dict.fromkeys(map(_what_it_finds, evidence)):
        output.note(sentence)
    output.note("Nothing was created.")


def spoiling_settings(schedule: Schedule, driver: Driver) -> Iterator[str]:
    """Warns of each variant that is the baseline itself, or whose episodes are played otherwise than the baseline's."""
    cells = schedule.question.cells
    baseline = schedule.question.plan.baseline.name
    for variant in schedule.variants:
        game = schedule.plan(variant).shared_games(variant)[0]
        one, other = (Identity.of(driver.planner.record_of(cells[name, game])).recipe() for name in (variant, baseline))
        if schedule.question.plan.score != "eval" and one.code == other.code and not one.differences(other):
            yield f"{variant} has the same settings as {baseline}, so it tests no idea."
        ours, theirs = (_circumstances(cells[name, game].config.env) for name in (variant, baseline))
        for what, value in ours.items():
            if value != theirs[what]:
                sides = f"{variant} has {value}, and {baseline} has {theirs[what]}"
                yield f"the variants differ in {what}: {sides}. That alone may change the score."


def _when_it_judges(looks: Sequence[Look]) -> str:
    if len(looks) == 1:
        return f"It judges once, after {counted(looks[0].seeds, 'seed')}."
    counts = ", then ".join(str(look.seeds) for look in looks)
    return f"It judges after {counts} seeds, and stops each variant once it is decided."


def _circumstances(env: EnvConfig) -> dict[str, str | None]:
    return {"protocol": env.protocol_label, "emulator": emulator_of(env)}


def _readable(schedule: Schedule) -> list[RunKey]:
    return [key for key, run in schedule.runs.items() if run.is_done or run.twin]


def _tell_cost(schedule: Schedule, evidence: Sequence[Evidence], driver: Driver) -> None:
    """The least is if the next round decides everything, and the most if no round does."""
    least = [key for each in evidence for key in each.next_runs()]
    most = [
        key for each in evidence if each.next_runs() for key in each.plan.runs(each.variant, each.plan.looks[-1].seeds)
    ]
    estimator = DurationEstimator()
    for name, keys in (("At least", least), ("At most", most)):
        runs = [schedule.runs[key] for key in dict.fromkeys(keys) if key in schedule.runs]
        runs = [run for run in runs if run.needs_training and not run.is_done]
        seconds = estimator.estimate(runs, driver.at_once(runs))
        time = f", roughly {format_roughly(seconds)} on this machine" if seconds else ""
        driver.output.note(f"{name} {counted(len(runs), 'run')} to train{time}.")


def _what_it_finds(evidence: Evidence) -> str:
    plan = evidence.plan
    scores = evidence.scores.get(plan.baseline.name, {})
    games = comparable_games(plan, evidence.variant, reference_scores())
    if any(len(scores.get(game, ())) < 2 for game in games):
        return "The baseline has too few finished runs to tell how small a change the study can find."
    baseline = {game: np.fromiter(scores[game].values(), float) for game in games}
    smallest = smallest_change(plan, baseline, reference_scores())
    if smallest is None:
        return "The baseline's runs are all alike or no better than random play, so the study may find nothing."
    loss, gain = smallest
    sizes = f"a loss of {percent(loss)}"
    if math.isfinite(gain):
        sizes += f" or a gain of {percent(gain)}"
    return f"Going by the baseline's runs, the study finds {sizes} four times in five, and a smaller change less often."


def _budgets_without_an_episode(schedule: Schedule) -> Iterator[str]:
    """Tries the games that no finished run has shown to be short enough."""
    shown = {key.game for key in (*schedule.stored, *_readable(schedule))}
    tried: dict[tuple[str, int], PlannedRun] = {}
    for key, run in schedule.runs.items():
        if key.game not in shown:
            tried.setdefault((key.game, _steps_of_a_lane(run.config)), run)
    for (game, steps), run in tried.items():
        with run.checked.code.in_use(share=True):
            if steps < _LONGEST_TRIAL and not _ends_an_episode(run.checked.config.env, steps):
                yield (
                    f"no episode of {game} may end, and a run without one has no score. Each environment plays "
                    f"{counted(steps, 'step')}, in which random play ended none. Raise steps, or lower env.num_envs."
                )


def _steps_of_a_lane(config: Config) -> int:
    return math.ceil(config.steps / config.env.num_envs)


def _ends_an_episode(env: EnvConfig, steps: int) -> bool:
    rng = np.random.default_rng(0)
    with closing(make_envs(env.model_copy(update={"subprocesses": False}), num_envs=1, threads=1)) as envs:
        actions = envs.actions
        envs.reset(np.zeros(1, np.int64))
        for _ in range(steps):
            action = rng.integers(actions.classes) if actions.classes else rng.uniform(-1, 1, actions.size)
            if envs.step(action[None].astype(actions.dtype)).events.ended.any():
                return True
    return False

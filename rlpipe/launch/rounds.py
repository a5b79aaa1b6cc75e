"""Trains seeds in rounds until every variant has a verdict, for `rlpipe compare FILE`."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config.commands import EvalOptions
from rlpipe.config.document import Node
from rlpipe.config.merge import override
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.config.sections import read_tuning
from rlpipe.config.sweep import RunSpec, make_spec
from rlpipe.errors import InputError, RunError
from rlpipe.formatting import counted, folder_name, format_roughly
from rlpipe.launch.contest import Contest
from rlpipe.launch.duration import DurationEstimator
from rlpipe.launch.evaluate import plan_evaluations
from rlpipe.launch.launcher import Launcher, advising
from rlpipe.launch.messages import advise, compare_variants, raise_failures
from rlpipe.launch.plan import PlannedRun, discard
from rlpipe.results.human import reference_scores
from rlpipe.results.looks import Comparison, plan_looks
from rlpipe.results.sources.run_folder import read_run
from rlpipe.results.study import Study
from rlpipe.results.verdict import Verdict, verdicts
from rlpipe.rundir.folder import RunFolder
from rlpipe.system.ranks import ALONE


def compare_in_rounds(specs: Sequence[RunSpec], contest: Contest, launcher: Launcher) -> list[Verdict]:
    """Plans the runs of every round first, so that all are checked at once and have one version of the code."""
    _require_comparable(specs, contest)
    options, output, stored = launcher.options, launcher.output, Comparison.read(contest.home)
    seeds = _seeds(specs, contest, stored)
    cells = {(spec.config.variant, spec.config.env.label): spec for spec in specs}.values()
    runs = launcher.plan([_with_seed(spec, seed) for seed in seeds for spec in cells], options.out)

    # The looks that were taken still count against the 5%, unless the baseline's runs start afresh.
    of_baseline = [run for run in runs if run.config.variant == contest.baseline]
    reached = _complete_seeds(of_baseline, seeds)
    earlier = stored.looks if reached else []
    looks = plan_looks(contest.max_seeds, reached if earlier else _complete_seeds(runs, seeds), earlier)
    comparison = contest.comparison(stored).model_copy(update={"seeds": seeds, "looks": looks})
    rounds = _Rounds(runs, comparison, launcher)
    if options.dry_run:
        compare_variants(runs, output)
        rounds.tell_cost()
        return []

    with advising(options.overwrite is True):
        launcher.on_leader(lambda: comparison.write(contest.home))
        found = rounds.train()
    output.note("".join(f"\n{verdict}\n" for verdict in found))
    if any(verdict.verdict == "undecided" for verdict in found):
        output.note(f"That is all of the {looks[-1].seeds} seeds that compare.max_seeds allows. Raise it to go on.")
    output.note(f"Results are in {contest.home}")
    advise(output, report=contest.home)
    return found


class _Rounds:
    def __init__(self, runs: Sequence[PlannedRun], comparison: Comparison, launcher: Launcher) -> None:
        self._runs, self._comparison, self._launcher = list(runs), comparison, launcher
        self._variants = list(dict.fromkeys(run.config.variant for run in runs))
        self._baseline = str(comparison.baseline)

    def train(self) -> list[Verdict]:
        launcher, decided = self._launcher, dict[str, Verdict]()
        # Old runs of a later round may never be reached, and must not stay behind as seeds of the new settings.
        self._runs = launcher.on_leader(lambda: discard(self._runs, launcher.output))
        trained: set[Path] = set()
        for number, look in enumerate(self._comparison.looks, start=1):
            undecided = [variant for variant in self._variants if variant not in (*decided, self._baseline)]
            if not undecided:
                break
            wanted = self._of_round(look.seeds, undecided)
            extended = [run for run in self._runs if run.action == "extend"]
            new = {run.folder.path: run for run in (*wanted, *extended) if run.folder.path not in trained}
            if due := [run for run in new.values() if not run.is_done]:
                count = sum(not run.twin for run in due)
                heading = f"Round {number} of at most {len(self._comparison.looks)}: {look.seeds} seeds"
                launcher.output.note(
                    f"{heading} of {', '.join([self._baseline, *undecided])}, {counted(count, 'run')} to train."
                )
            raise_failures(launcher.train_to_the_end(list(new.values())), len(new))
            trained |= new.keys()
            found = launcher.on_leader(lambda wanted=wanted: self._judge(wanted, play=True))  # type: ignore[misc]
            decided |= {each.variant: each for each in found if each.verdict != "undecided"}
            latest = {each.variant: each for each in found} | decided
            if due and look is not self._comparison.looks[-1] and len(decided) < len(self._variants) - 1:
                launcher.output.note("\n".join(verdict.headline for verdict in found))
        return [latest[variant] for variant in self._variants if variant != self._baseline]

    def tell_cost(self) -> None:
        """Prints the least and the most that the rounds can cost.

        The least is if the next round decides everything, and the most if no round does.
        """
        output, looks = self._launcher.output, self._comparison.looks
        undecided = [variant for variant in self._variants if variant != self._baseline]
        least: list[PlannedRun] = []
        for look in looks:
            wanted = self._of_round(look.seeds, undecided) if undecided else []
            if (least := [run for run in wanted if not run.is_done]) or not wanted:
                break
            undecided = [each.variant for each in self._judge(wanted, play=False) if each.verdict == "undecided"]
        most = [run for run in self._of_round(looks[-1].seeds, undecided) if undecided and not run.is_done]
        counts = ", then ".join(str(look.seeds) for look in looks)
        output.note(f"It judges after {counts} seeds, and stops each variant once it is decided.")
        estimator = DurationEstimator()
        for name, missing in (("At least", least), ("At most", most)):
            runs = [run for run in missing if not run.twin]
            seconds = estimator.estimate(runs, self._launcher.at_once(runs))
            time = f", roughly {format_roughly(seconds)} on this machine" if seconds else ""
            output.note(f"{name} {counted(len(runs), 'run')} to train{time}.")
        output.note("Nothing was created.")

    def _evaluate(self, folders: Sequence[RunFolder]) -> None:
        """Plays each run as it was trained, unless that has been done."""
        launcher, options = self._launcher, EvalOptions(condition=[DEFAULT_CONDITION])
        jobs = plan_evaluations([folder.path for folder in folders], options, launcher.output)
        engine = copy.copy(launcher.engine)
        engine.ranks = ALONE  # under torchrun, only the leader is here
        for job, result, error in list(engine.run(jobs)):
            if cause := error or result.not_saved:
                raise RunError(f"{job.folder.path} could not be evaluated: {cause}")
        if not engine.waits:
            launcher.wait_for(folders)

    def _of_round(self, seeds: int, variants: Sequence[str]) -> list[PlannedRun]:
        chosen, names = self._comparison.seeds[:seeds], (self._baseline, *variants)
        return [run for run in self._runs if run.config.seed in chosen and run.config.variant in names]

    def _judge(self, runs: Sequence[PlannedRun], play: bool) -> list[Verdict]:
        """Returns the verdicts on these runs. Without `play`, a study that lacks evaluations is undecided."""
        folders = [run.folder for run in runs]
        if self._comparison.score == "eval" and play:
            self._evaluate([folder for folder in folders if folder.state() == "finished"])
        try:
            study = Study([read_run(folder) for folder in folders], comparison=self._comparison)
            if len(study.runs) < len(folders):
                raise InputError(" ".join(study.omissions))
        except InputError as error:
            if play:
                raise RunError(f"the round cannot be judged, since not every run has a score: {error}") from None
            others = dict.fromkeys(run.config.variant for run in runs if run.config.variant != self._baseline)
            return [Verdict(variant, self._baseline, "undecided") for variant in others]
        return verdicts(study)


def _require_comparable(specs: Sequence[RunSpec], contest: Contest) -> None:
    games: dict[str, set[str]] = {}
    for spec in specs:
        games.setdefault(spec.config.variant, set()).add(spec.config.env.rated_as)
    origin = specs[0].root.origin
    if len(games) < 2:
        raise origin.error("there is nothing to compare. Add variants, such as {baseline: {}, mine: {...}}.")
    for variant, own in games.items():
        if not (shared := own & games[contest.baseline]):
            raise origin.error(f"{variant} and {contest.baseline} have no game in common, so they cannot be compared.")
        if len(shared) > 1 and not shared & reference_scores().keys():
            names = ", ".join(sorted(shared))
            raise origin.error(f"{names} have no human scores, so they cannot be averaged. Compare on one at a time.")


def _seeds(specs: Sequence[RunSpec], contest: Contest, stored: Comparison) -> list[int]:
    """Returns those of earlier rounds, those that the baseline has, the file's, and then the next free numbers."""
    first = next(spec.config for spec in specs if spec.config.variant == contest.baseline)
    folders = RunFolder.find_all(contest.home / first.variant / folder_name(first.env.label))
    existing = [
        folder.read_record().seed
        for folder in folders
        if folder.has_progress() and folder.path.name.startswith("seed-")
    ]
    written = [spec.config.seed for spec in specs]
    tuning = read_tuning(specs[0].root)
    spare = (seed for seed in itertools.count(max([*existing, *written]) + 1) if not tuning or seed not in tuning.seeds)
    kept = [seed for seed in stored.seeds if seed in existing]
    count = max(contest.max_seeds, len(existing))
    return list(dict.fromkeys([*kept, *existing, *written, *itertools.islice(spare, count)]))[:count]


def _complete_seeds(runs: Sequence[PlannedRun], seeds: Sequence[int]) -> int:
    """Returns how many of the first seeds have all their runs done."""
    lacking = {run.config.seed for run in runs if not run.is_done}
    return next((count for count, seed in enumerate(seeds) if seed in lacking), len(seeds))


def _with_seed(spec: RunSpec, seed: int) -> RunSpec:
    config = make_spec(root := override(spec.root, "seed", Node.of(seed, spec.root.origin))).config
    config.variant = spec.config.variant  # which may be the name of a stored folder
    return replace(spec, config=config, root=root)

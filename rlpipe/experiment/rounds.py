"""`rlpipe compare FILE`: training seeds in rounds, until every variant has a verdict."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config.document import Node
from rlpipe.config.merge import override
from rlpipe.config.sweep import Draft, make_draft
from rlpipe.config.tuning import read_tuning
from rlpipe.errors import InputError, RunError
from rlpipe.experiment import evaluate
from rlpipe.experiment.comparing import Contest
from rlpipe.experiment.launcher import Launcher, advising
from rlpipe.experiment.messages import advise, compare_variants, estimate_seconds, raise_failures
from rlpipe.experiment.plan import Job, discard
from rlpipe.formatting import counted, folder_name, format_roughly
from rlpipe.results.human import reference_scores
from rlpipe.results.looks import Comparison, plan_looks
from rlpipe.results.report.study import Study
from rlpipe.results.sources.run_folder import read_run
from rlpipe.results.verdict import Verdict, verdicts
from rlpipe.rundir.folder import RunFolder


def compare_in_rounds(drafts: Sequence[Draft], contest: Contest, launcher: Launcher) -> list[Verdict]:
    """Plans the runs of every round first, so that all are checked at once and have one version of the code."""
    _require_comparable(drafts, contest)
    request, output, stored = launcher.request, launcher.output, Comparison.read(contest.home)
    seeds = _seeds(drafts, contest, stored)
    cells = {(draft.config.variant, draft.config.env.label): draft for draft in drafts}.values()
    jobs = launcher.plan([_with_seed(draft, seed) for seed in seeds for draft in cells], request.out)

    # The looks that were taken still count against the 5%, unless the baseline's runs start afresh.
    of_baseline = [job for job in jobs if job.config.variant == contest.baseline]
    reached = _complete_seeds(of_baseline, seeds)
    earlier = stored.looks if reached else []
    looks = plan_looks(contest.max_seeds, reached if earlier else _complete_seeds(jobs, seeds), earlier)
    comparison = contest.comparison(stored).model_copy(update={"seeds": seeds, "looks": looks})
    rounds = _Rounds(jobs, comparison, launcher)
    if request.dry_run:
        compare_variants(jobs, output)
        rounds.tell_cost()
        return []

    with advising(request.overwrite is True):
        launcher.on_leader(lambda: comparison.write(contest.home))
        found = rounds.train()
    output.note("".join(f"\n{verdict}\n" for verdict in found))
    if any(verdict.verdict == "undecided" for verdict in found):
        output.note(f"That is all of the {looks[-1].seeds} seeds that compare.max_seeds allows. Raise it to go on.")
    output.note(f"Results are in {contest.home}")
    advise(output, report=contest.home)
    return found


class _Rounds:
    def __init__(self, jobs: Sequence[Job], comparison: Comparison, launcher: Launcher) -> None:
        self._jobs, self._comparison, self._launcher = list(jobs), comparison, launcher
        self._variants = list(dict.fromkeys(job.config.variant for job in jobs))
        self._baseline = str(comparison.baseline)

    def train(self) -> list[Verdict]:
        launcher, decided = self._launcher, dict[str, Verdict]()
        # Old runs of a later round may never be reached, and must not stay behind as seeds of the new settings.
        self._jobs = launcher.on_leader(lambda: discard(self._jobs, launcher.output))
        trained: set[Path] = set()
        for number, look in enumerate(self._comparison.looks, start=1):
            undecided = [variant for variant in self._variants if variant not in (*decided, self._baseline)]
            if not undecided:
                break
            wanted = self._of_round(look.seeds, undecided)
            extended = [job for job in self._jobs if job.action == "extend"]
            new = {job.folder.path: job for job in (*wanted, *extended) if job.folder.path not in trained}
            if due := [job for job in new.values() if not job.is_done]:
                heading = f"Round {number} of at most {len(self._comparison.looks)}: {look.seeds} seeds"
                launcher.output.note(
                    f"{heading} of {', '.join([self._baseline, *undecided])}, {counted(len(due), 'run')} to train."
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
        """The least is if the next round decides everything, and the most if no round does."""
        output, looks = self._launcher.output, self._comparison.looks
        undecided = [variant for variant in self._variants if variant != self._baseline]
        least: list[Job] = []
        for look in looks:
            wanted = self._of_round(look.seeds, undecided) if undecided else []
            if (least := [job for job in wanted if not job.is_done]) or not wanted:
                break
            undecided = [each.variant for each in self._judge(wanted, play=False) if each.verdict == "undecided"]
        most = [job for job in self._of_round(looks[-1].seeds, undecided) if undecided and not job.is_done]
        counts = ", ".join(str(look.seeds) for look in looks)
        output.note(f"It looks after {counts} seeds, and stops each variant once it is decided.")
        rates: dict[str, float] = {}
        for name, jobs in (("At least", least), ("At most", most)):
            seconds = estimate_seconds(jobs, self._launcher.engine.runs_here(len(jobs)), rates, output)
            time = f", roughly {format_roughly(seconds)} on this machine" if seconds else ""
            output.note(f"{name} {counted(len(jobs), 'run')} to train{time}.")
        output.note("Nothing was created.")

    def _of_round(self, seeds: int, variants: Sequence[str]) -> list[Job]:
        chosen, names = self._comparison.seeds[:seeds], (self._baseline, *variants)
        return [job for job in self._jobs if job.config.seed in chosen and job.config.variant in names]

    def _judge(self, jobs: Sequence[Job], play: bool) -> list[Verdict]:
        """Without `play`, a study that lacks evaluations is undecided."""
        folders = [job.folder for job in jobs]
        if self._comparison.score == "eval" and play:
            finished = [folder.path for folder in folders if folder.state() == "finished"]
            evaluate.as_trained(finished, self._launcher.engine.runs_here(len(finished)) or 1, self._launcher.output)
        try:
            study = Study([read_run(folder) for folder in folders], comparison=self._comparison)
            if len(study.runs) < len(folders):
                raise InputError(" ".join(study.omissions))
        except InputError as error:
            if play:
                raise RunError(f"the round cannot be judged, since not every run has a score: {error}") from None
            others = dict.fromkeys(job.config.variant for job in jobs if job.config.variant != self._baseline)
            return [Verdict(variant, self._baseline, "undecided") for variant in others]
        return verdicts(study)


def _require_comparable(drafts: Sequence[Draft], contest: Contest) -> None:
    games: dict[str, set[str]] = {}
    for draft in drafts:
        games.setdefault(draft.config.variant, set()).add(draft.config.env.rated_as)
    origin = drafts[0].root.origin
    if len(games) < 2:
        raise origin.error("there is nothing to compare. Add variants, such as {baseline: {}, mine: {...}}.")
    for variant, own in games.items():
        if not (shared := own & games[contest.baseline]):
            raise origin.error(f"{variant} and {contest.baseline} have no game in common, so they cannot be compared.")
        if len(shared) > 1 and not shared & reference_scores().keys():
            names = ", ".join(sorted(shared))
            raise origin.error(f"{names} have no human scores, so they cannot be averaged. Compare on one at a time.")


def _seeds(drafts: Sequence[Draft], contest: Contest, stored: Comparison) -> list[int]:
    """Returns those of earlier rounds, those that the baseline has, the file's, and then the next free numbers."""
    first = next(draft.config for draft in drafts if draft.config.variant == contest.baseline)
    folders = RunFolder.find_all(contest.home / first.variant / folder_name(first.env.label))
    existing = [
        folder.read_record().seed
        for folder in folders
        if folder.has_progress() and folder.path.name.startswith("seed-")
    ]
    written = [draft.config.seed for draft in drafts]
    tuning = read_tuning(drafts[0].root)
    spare = (seed for seed in itertools.count(max([*existing, *written]) + 1) if not tuning or seed not in tuning.seeds)
    kept = [seed for seed in stored.seeds if seed in existing]
    count = max(contest.max_seeds, len(existing))
    return list(dict.fromkeys([*kept, *existing, *written, *itertools.islice(spare, count)]))[:count]


def _complete_seeds(jobs: Sequence[Job], seeds: Sequence[int]) -> int:
    """Returns how many of the first seeds have all their runs done."""
    lacking = {job.config.seed for job in jobs if not job.is_done}
    return next((count for count, seed in enumerate(seeds) if seed in lacking), len(seeds))


def _with_seed(draft: Draft, seed: int) -> Draft:
    config = make_draft(root := override(draft.root, "seed", Node.of(seed, draft.root.origin))).config
    config.variant = draft.config.variant  # which may be the name of a stored folder
    return replace(draft, config=config, root=root)

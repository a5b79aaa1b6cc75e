"""Decides what to do for each run. Every fault is found here, before anything is created."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.agent.transfer import find_source, plan_transfer
from rlpipe.checks.preflight import Preflight
from rlpipe.config.commands import Overwrite
from rlpipe.config.experiment import RunSpec, located
from rlpipe.config.schema import Config
from rlpipe.errors import InputError
from rlpipe.formatting import counted
from rlpipe.planning.decide import decide, folder_of_init_from, refusal
from rlpipe.planning.parallelism import tie_to_this_process
from rlpipe.planning.planned_run import PlannedRun, place_of
from rlpipe.planning.recipes import Recipes
from rlpipe.planning.reuse import find_twin, finished_seeds, was_overwritten
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import RunRecord
from rlpipe.system.ranks import Ranks

_SLOW_RECIPES = 5  # checking more recipes than this takes long enough to be announced


class Planner:
    """Plans the runs of one command, all from one version of the user's code.

    `at_once` is the number of parallel runs.
    """

    def __init__(self, reader: CodeReader, at_once: int, ranks: Ranks) -> None:
        self.reader = reader
        self._recipes = Recipes(reader, at_once, ranks)
        self._processes = ranks.size
        self._preflight = Preflight()
        self.imported = set(sys.modules)  # by the caller, before planning imports any plugin

    def plan(
        self,
        specs: Sequence[RunSpec],
        out: Path | RunFolder,
        overwrite: Overwrite = False,
        note: Callable[[str], None] = lambda message: None,
    ) -> list[PlannedRun]:
        """Decides what to do for each run. `out` holds all results, or is a single run that goes on where it is."""
        count = self._recipes.count_new([spec.config for spec in specs])
        if count > _SLOW_RECIPES:
            note(f"Checking {counted(len(specs), 'run')}, by building each of their {count} recipes.")
        planned: dict[str, PlannedRun] = {}
        for spec in specs:
            with located(spec.root):
                config, checked = self._recipes.complete(spec.config)
                folder = out if isinstance(out, RunFolder) else RunFolder(out / place_of(config))
                if str(folder.path).casefold() in planned:  # some file systems ignore case
                    advice = "Remove the repeated value, or name them apart."
                    raise InputError(f"two runs would share {folder.path}. {advice}", ("sweep",))
                planned[str(folder.path).casefold()] = decide(folder, config, checked, overwrite, spec)
        if refused := [run for run in planned.values() if run.differences and not overwrite]:
            raise InputError(refusal(refused, len(planned)))

        runs = []
        for spec, run in zip(specs, planned.values(), strict=True):
            with located(spec.root):
                runs.append(_with_transfer(self._with_preflight(run), spec))
        if overwrite is True:
            runs = [replace(run, overwritten=True) for run in runs]
        elif isinstance(out, Path):
            afresh = {variant for variant in {run.folder.path.parents[1] for run in runs} if was_overwritten(variant)}
            runs = [run if run.folder.path.parents[1] in afresh else self._with_twin(run, out) for run in runs]
        due = [run for run in runs if run.is_due]
        for run in due:
            run.folder.require_writable()
        sources = {RunFolder.find_one(Path(run.transfer.facts.path)).path.resolve() for run in due if run.transfer}
        if changing := [run.folder.path for run in due if run.folder.path.resolve() in sources]:
            raise InputError(f"init_from: this command would also train {changing[0]}. Run that first, with --variant.")
        return runs

    def completed(self, spec: RunSpec) -> Config:
        """Returns a run's settings with all their defaults."""
        with located(spec.root):
            return self._recipes.complete(spec.config)[0]

    def record_of(self, spec: RunSpec) -> RunRecord:
        """Returns the record that a new run with these settings would get."""
        with located(spec.root):
            config, checked = self._recipes.complete(spec.config)
        return checked.snapshot(config).added_to(RunRecord())

    def finished_seeds(self, spec: RunSpec, out: Path) -> list[int]:
        """Returns the seeds on which such a run has ended, in its own experiment or in one that it may reuse."""
        config, checked = self._recipes.complete(spec.config)
        beside = functools.partial(checked.beside, wanted=self.record_of(spec))
        return finished_seeds(out, (out / place_of(config)).parent, beside, self._processes)

    def _with_preflight(self, run: PlannedRun) -> PlannedRun:
        if run.action not in ("start", "overwrite"):
            return run
        with run.checked.code.in_use(share=True):
            return _warned(run, self._preflight.check(run.checked.config, run.checked.code))

    def _with_twin(self, run: PlannedRun, out: Path) -> PlannedRun:
        if run.action not in ("start", "overwrite"):
            return run
        wanted = run.snapshot.added_to(RunRecord(init_from=run.transfer.facts if run.transfer else None))
        twin = find_twin(out, run.folder, functools.partial(run.checked.beside, wanted=wanted), self._processes)
        if twin and tie_to_this_process(run):  # no record tells what was defined in this process
            return run
        return replace(run, twin=twin)


def _warned(run: PlannedRun, warnings: list[str]) -> PlannedRun:
    return replace(run, checked=run.checked._replace(warnings=[*run.checked.warnings, *warnings]))


def _with_transfer(run: PlannedRun, spec: RunSpec) -> PlannedRun:
    """Adds what a run takes over under `init_from`.

    The source is loaded only for a run that has yet to get its first weights.
    """
    folder, config, starts = run.folder, run.config, run.action in ("start", "overwrite")
    has_weights = folder.has_checkpoint() or folder.initial_weights.exists()
    if not (config.init_from and run.checked.layout) or not (starts or (run.action == "resume" and not has_weights)):
        return run
    source, record = find_source(config.init_from, folder_of_init_from(spec)), run.snapshot.added_to(RunRecord())
    transfer, warnings = plan_transfer(source, run.checked.layout, record, config.allow_other_inputs)
    return _warned(replace(run, transfer=transfer), warnings)

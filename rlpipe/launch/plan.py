"""Decides what to do for each run. Every fault is found here, before anything is created."""

import functools
import json
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings

import torch

from rlpipe.agent.conditions import try_conditions
from rlpipe.agent.transfer import Layout, Transfer, find_source, layout, plan_transfer, source_today
from rlpipe.checks.behaviour import measure_behaviour
from rlpipe.checks.lint import lint
from rlpipe.checks.preflight import Preflight
from rlpipe.config import components
from rlpipe.config.commands import Overwrite
from rlpipe.config.schema import Config
from rlpipe.config.sweep import RunSpec, located
from rlpipe.errors import InputError, about, blame
from rlpipe.formatting import counted, folder_name
from rlpipe.launch.reuse import Twin, find_twin, finished_seeds, was_overwritten
from rlpipe.launch.sharing import tie_to_this_process
from rlpipe.rundir import trash
from rlpipe.rundir.code import CodeReader, RunCode
from rlpipe.rundir.folder import TRASH, RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.inputs import with_inputs_of
from rlpipe.rundir.log import read_log
from rlpipe.rundir.provenance import SOURCE, library_versions
from rlpipe.rundir.record import RunRecord, WarmStart
from rlpipe.rundir.snapshot import Snapshot, trained_record
from rlpipe.system.devices import CPU, META, pick_device
from rlpipe.system.ranks import Ranks
from rlpipe.train.build import assemble
from rlpipe.train.checkpoint import load_checkpoint, save_milestone, save_tensors
from rlpipe.train.memory import MemoryEstimate, estimate_memory

_OWN = ("name", "variant", "seed", "init_from")  # runs that differ in these alone share a recipe
_SLOW_RECIPES = 5  # checking more than so many takes long enough to be announced
_SHOWN = 3  # of the runs that are refused


class Checked(NamedTuple):
    """Holds what building a run once has shown. `network` describes its shapes and size."""

    config: Config
    code: RunCode
    memory_estimate: MemoryEstimate
    network: str
    observations: list[str]
    warnings: list[str]
    layout: Layout | None
    defaults: list[str]

    def snapshot(self, config: Config) -> Snapshot:
        return Snapshot(config, self.code, self.observations, self.defaults)

    def beside(self, stored: RunRecord, wanted: RunRecord) -> RunRecord:
        """Returns the record of a `wanted` run of this recipe, with all that it takes to compare it with `stored`."""
        wanted = with_inputs_of(stored, wanted, self.code)
        if stored.behaviour and stored.behaviour.source != library_versions()[SOURCE]:
            with self.code.in_use(share=True):
                wanted.behaviour = measure_behaviour(self.config)
        return wanted


@dataclass(frozen=True)
class PlannedRun:
    """Holds a run and its `action`: start, resume, extend, overwrite, skip (it is finished) or busy (it is being
    trained).

    Attributes:
        found: What the folder's record was when this was decided.
        differences: These tell it from the run that its folder holds.
        kept_options: The values, by dotted key, in which it keeps to the defaults of the release that began it.
        overwritten: Whether the command has `--overwrite`.
        twin: The same run, finished in another experiment. It is copied, and this one is not trained.
    """

    folder: RunFolder
    snapshot: Snapshot
    checked: Checked
    action: str
    found: RunRecord
    differences: list[str] = field(default_factory=list)
    kept_options: dict[str, Any] = field(default_factory=dict)
    transfer: Transfer | None = None
    twin: Twin | None = None
    overwritten: bool = False

    @property
    def config(self) -> Config:
        return self.snapshot.config

    @property
    def is_due(self) -> bool:
        return self.action not in ("skip", "busy")

    @property
    def needs_training(self) -> bool:
        return self.is_due and not self.twin

    @property
    def steps_left(self) -> int:
        done = self.found.checkpoint_step if self.action in ("resume", "extend") else 0
        return max(0, self.config.steps - done)

    @property
    def is_done(self) -> bool:
        """Returns whether the run has its result. One that has diverged would only do so again."""
        return self.action == "skip" or (
            self.action == "resume" and self.found.has_diverged and self.found.steps == self.config.steps
        )

    @property
    def record_when_done(self) -> RunRecord:
        """Returns its record as far as that says which run it is. It has every budget that the run will have had."""
        if self.action == "skip":
            return self.found
        return self.snapshot.added_to(RunRecord() if self.action in ("start", "overwrite") else self.found)

    def taken_by_another(self) -> str | None:
        """Says so if the folder no longer holds this run."""
        changes = self.changes_by_others()
        return "\n  ".join(["another command has put another run in its place:", *changes]) if changes else None

    def changes_by_others(self) -> list[str]:
        """Lists how the run that the folder holds by now is not this one, as after another command has taken it."""
        stored = self.folder.read_record()
        wanted = self.snapshot.added_to(stored)
        lines = [each.describe() for each in Identity.of(stored).differences(Identity.of(wanted))]
        if self.is_due and stored.steps != wanted.steps:
            lines.append(f"steps: {stored.steps} there, {wanted.steps} here")
        return lines

    def prepare(self, commit: str | None, threads: int | None = None) -> None:
        """Makes the folder, whose lock the caller holds, all that an engine needs to train the run.

        `threads` is its share of this machine. A run that was queued with less keeps that, so that a study which is
        interrupted ends as an unbroken one does.
        """
        folder = self.folder
        if not folder.has_progress():
            trash.clear(folder)
        elif self.action == "extend":
            self._keep_final_agent()
        earlier = folder.read_record()
        record = self.snapshot.added_to(earlier)
        record.state, record.error, record.diverged = "pending", None, False
        record.warnings = list(dict.fromkeys([*earlier.warnings, *self.checked.warnings]))
        record.overwritten = earlier.overwritten or self.overwritten
        record.threads = threads
        if threads and self.found.threads and self.found.state != "finished":
            record.threads = min(threads, self.found.threads)
        if earlier.id is None:
            record.id, record.git_commit = uuid.uuid4().hex, earlier.git_commit or commit
        if self.transfer:
            record.init_from = self.transfer.facts
        # The record comes first, so that a crash in between cannot leave an extended run marked as finished.
        record.write(folder.record)
        self.snapshot.write(folder)
        if self.transfer:
            save_tensors(folder.initial_weights, self.transfer.weights())

    def _keep_final_agent(self) -> None:
        checkpoint = load_checkpoint(self.folder, warn=lambda message: None)  # resuming will say it
        if checkpoint and self.found.steps and checkpoint["step"] >= self.found.steps:
            save_milestone(self.folder, self.found.steps, checkpoint)


class Planner:
    """Plans the runs of one command, all from one version of the user's code. So many run `at_once`."""

    def __init__(self, reader: CodeReader, at_once: int, ranks: Ranks) -> None:
        self._reader, self._at_once, self._ranks = reader, at_once, ranks
        self._preflight = Preflight()
        self._checked: dict[str, Checked] = {}  # by recipe
        self.imported = set(sys.modules)  # by the caller, before planning imports any plugin

    def plan(
        self,
        specs: Sequence[RunSpec],
        out: Path | RunFolder,
        overwrite: Overwrite = False,
        note: Callable[[str], None] = lambda message: None,
    ) -> list[PlannedRun]:
        """Decides what to do for each run. `out` holds all results, or is a single run that goes on where it is."""
        count = len({_recipe(spec.config) for spec in specs} - self._checked.keys())
        if count > _SLOW_RECIPES:
            note(f"Checking {counted(len(specs), 'run')}, by building each of their {count} recipes.")
        planned: dict[str, PlannedRun] = {}
        for spec in specs:
            with located(spec.root):
                config, checked = self._complete(spec.config)
                folder = out if isinstance(out, RunFolder) else RunFolder(out / place_of(config))
                if str(folder.path).casefold() in planned:  # some file systems ignore case
                    advice = "Remove the repeated value, or name them apart."
                    raise InputError(f"two runs would share {folder.path}. {advice}", ("sweep",))
                planned[str(folder.path).casefold()] = _decide(folder, config, checked, overwrite, spec)
        if refused := [run for run in planned.values() if run.differences and not overwrite]:
            raise InputError(_refusal(refused, len(planned)))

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

    def record_of(self, spec: RunSpec) -> RunRecord:
        """Returns the record that a new run with these settings would get."""
        with located(spec.root):
            config, checked = self._complete(spec.config)
        return checked.snapshot(config).added_to(RunRecord())

    def finished_seeds(self, spec: RunSpec, out: Path) -> list[int]:
        """Returns the seeds on which such a run has ended, in its own experiment or in one that it may reuse."""
        config, checked = self._complete(spec.config)
        beside = functools.partial(checked.beside, wanted=self.record_of(spec))
        return finished_seeds(out, (out / place_of(config)).parent, beside, self._ranks.size)

    def _complete(self, config: Config) -> tuple[Config, Checked]:
        """Returns the settings with all their defaults, and what building their recipe has shown."""
        recipe = _recipe(config)
        if recipe not in self._checked:
            self._checked[recipe] = self._build(config)
        checked = self._checked[recipe]
        return checked.config.model_copy(update={key: getattr(config, key) for key in _OWN}), checked

    def _build(self, config: Config) -> Checked:
        code = self._reader.read(config)
        code.require_as_imported()
        with code.in_use(share=True):
            self._require_room_without_storage(config)
            parts = assemble(config, CPU, self._ranks)
            needs = estimate_memory(parts)
            self._require_room(config, needs)
            for position, logger in enumerate(parts.config.loggers):
                with about("loggers", position), blame(f'the constructor of the logger "{logger.type}"'):
                    components.construct("logger", logger)
            warnings = [*lint(parts), *try_conditions(parts, config.evaluation.conditions)]
            entries = layout(parts) if config.init_from else None
            defaults = components.settings_at_default(parts.config)
        # By now each option is known, and a plugin may have changed where modules are looked for.
        complete = self._reader.read(parts.config)
        with complete.in_use(share=True):
            complete.inputs.files |= code.inputs.files
            complete.inputs.variables |= code.inputs.variables
        observations = list(parts.spaces.observations)
        return Checked(parts.config, complete, needs, parts.describe(), observations, warnings, entries, defaults)

    def _require_room_without_storage(self, config: Config) -> None:
        """Refuses a network that would not fit, before it is allocated. Not every plugin can be built so."""
        try:
            with META, catch_warnings(action="ignore"):
                needs = estimate_memory(assemble(config, META, self._ranks))
        except Exception:  # whatever is wrong on a real device too will show there
            return
        self._require_room(config, needs)

    def _require_room(self, config: Config, needs: MemoryEstimate) -> None:
        if self._at_once:
            self._ranks.require_own_gpus(config.device)
            gpus = 1 if ":" in config.device else max(1, torch.cuda.device_count())
            needs.require_room(pick_device(config.device), self._at_once, gpus)

    def _with_preflight(self, run: PlannedRun) -> PlannedRun:
        if run.action not in ("start", "overwrite"):
            return run
        with run.checked.code.in_use(share=True):
            return _warned(run, self._preflight.check(run.checked.config, run.checked.code))

    def _with_twin(self, run: PlannedRun, out: Path) -> PlannedRun:
        if run.action not in ("start", "overwrite"):
            return run
        wanted = run.snapshot.added_to(RunRecord(init_from=run.transfer.facts if run.transfer else None))
        twin = find_twin(out, run.folder, functools.partial(run.checked.beside, wanted=wanted), self._ranks.size)
        if twin and tie_to_this_process(run):  # no record tells what was defined in this process
            return run
        return replace(run, twin=twin)


def _recipe(config: Config) -> str:
    inherited = [learner.model_dump(mode="json") for learner in config.learner.replaced]
    return json.dumps([config.model_dump(mode="json", exclude=set(_OWN)), inherited, bool(config.init_from)])


def place_of(config: Config) -> Path:
    """Returns a run's folder, relative to OUT."""
    return Path(config.name, config.variant, folder_name(config.env.label), f"seed-{config.seed}")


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
    source, record = find_source(config.init_from, _beside(spec)), run.snapshot.added_to(RunRecord())
    transfer, warnings = plan_transfer(source, run.checked.layout, record, config.allow_other_inputs)
    return _warned(replace(run, transfer=transfer), warnings)


def _beside(spec: RunSpec) -> Path:
    """Returns the folder that `init_from` is relative to."""
    return spec.root.nearest(("init_from",)).origin.folder


def _decide(folder: RunFolder, config: Config, checked: Checked, overwrite: Overwrite, spec: RunSpec) -> PlannedRun:
    run = PlannedRun(folder, checked.snapshot(config), checked, "start", folder.read_record())
    if folder.has_progress() or (run.found.has_diverged and not overwrite and not run.changes_by_others()):
        if overwrite is True:
            run = replace(run, action="overwrite")
        else:
            source = source_today(config.init_from, _beside(spec)) if config.init_from else None
            run = _against_stored(run, spec, source, keep_defaults=not overwrite)
    return replace(run, action="busy") if folder.is_locked() else run


def _against_stored(run: PlannedRun, spec: RunSpec, source: WarmStart | None, keep_defaults: bool) -> PlannedRun:
    """Decides between going on with the run in the run's folder and replacing it."""
    try:
        stored = trained_record(run.folder)
    except InputError as error:
        return replace(run, action="overwrite", differences=[f"what it was trained with cannot be told: {error}"])

    def differences(snapshot: Snapshot) -> list[str]:
        wanted = run.checked.beside(stored, snapshot.added_to(RunRecord(init_from=source)))
        return [each.describe() for each in Identity.of(stored).differences(Identity.of(wanted))]

    found = differences(run.snapshot)
    if found and keep_defaults and stored.kept_options:
        earlier, kept = _with_kept_options(run.checked.config, spec, stored)
        if not differences(snapshot := run.checked.snapshot(earlier)):
            run, found = replace(run, snapshot=snapshot, kept_options=kept), []
    steps = run.config.steps
    found += _obstacles(run.folder, stored, steps)
    return replace(run, action="overwrite" if found else _continuation(stored, steps), differences=found)


def _with_kept_options(config: Config, spec: RunSpec, stored: RunRecord) -> tuple[Config, dict[str, Any]]:
    """Gives the options that the user has not written the values that they had when the stored run began."""
    config = config.model_copy(update={key: getattr(spec.config, key) for key in _OWN}, deep=True)
    settings = stored.settings or {}
    stages = config.preprocessors or []
    kept = {}
    for key in stored.kept_options:
        section, *_, option = key.split(".")
        if section == "env":
            owner: Any = config.env
            value = settings["env"][option]
            is_written = spec.root.get("env", option) is not None
        elif len(stages) == len(settings["preprocessors"]):
            position = int(key.split(".")[1])
            owner = stages[position]
            value = settings["preprocessors"][position][option]
            is_written = option in owner.written
        else:
            continue
        if not is_written and getattr(owner, option, value) != value:
            setattr(owner, option, value)
            kept[key] = value
    return config, kept


def _continuation(record: RunRecord, steps: int) -> str:
    if record.state != "finished":
        return "resume"
    return "extend" if steps > (record.steps or 0) else "skip"


def _obstacles(folder: RunFolder, record: RunRecord, steps: int) -> Iterator[str]:
    """Yields each reason why a run with the right settings cannot be taken to `steps`."""
    trained, lost_record = record.checkpoint_step, not folder.record.exists()
    if lost_record:
        trained = int(max(read_log(folder.metrics).get("step", ()), default=0))
    if steps < min(trained, record.steps or 0):  # the last rollout may have gone past the budget
        yield f"steps: it has been trained for {trained:,} already, which is more than {steps:,}"
    if not folder.has_checkpoint() and (lost_record or _continuation(record, steps) == "extend"):
        yield f"{folder.checkpoint} is missing, so it cannot go on"


def _refusal(refused: Sequence[PlannedRun], total: int) -> str:
    lines = []
    for run in refused[:_SHOWN]:
        lines += [f"{run.folder.path} holds a run with other settings:", *(f"  {each}" for each in run.differences)]
    if len(refused) > _SHOWN:
        lines.append(f"So do {len(refused) - _SHOWN} more.")
    which = f"only what differs ({len(refused)} of {counted(total, 'run')})" if total > 1 else "it"
    return "\n".join(
        [
            *lines,
            f"To redo {which}, add --overwrite-changed. What is replaced moves to {TRASH} in the results folder.",
            "To keep both, name the new one with --variant NAME (or rename it under variants).",
        ]
    )

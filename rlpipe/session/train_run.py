"""Trains one run's folder. It holds the lock and the state, and logs, evaluates and saves between updates."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from signal import SIGINT

import torch

from rlpipe.agent.play import play_episodes
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Config
from rlpipe.envs.interface import VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, Interrupted, NonFiniteError, RunError
from rlpipe.progress.output import Output
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.files import writing
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.provenance import kept_threads, record_machine
from rlpipe.rundir.snapshot import read_stored
from rlpipe.session.findings import Findings
from rlpipe.system.devices import kernel_settings, pick_device
from rlpipe.system.machine import automatic_threads
from rlpipe.system.ranks import Ranks
from rlpipe.system.signals import StopRequest
from rlpipe.train.build import assemble
from rlpipe.train.checkpoint import (
    Checkpoint,
    load_checkpoint,
    load_tensors,
    record_checkpoint,
    save_checkpoint,
    save_milestone,
)
from rlpipe.train.loop import Trainer, Update
from rlpipe.train.memory_estimate import estimate_memory, is_light
from rlpipe.train.recorder import Recorder
from rlpipe.train.replay_files import ReplayFiles

_MANY_ENVIRONMENTS = 32  # take long enough to start for that to be announced


def train_run(folder: RunFolder, output: Output, cores: int, ranks: Ranks) -> None:
    """Starts or resumes the run in a prepared folder, unless it has finished. `cores` is its number of cores."""
    with ExitStack() as stack:
        ranks.from_leader(lambda: stack.enter_context(folder.locked()))
        if ranks.from_leader(lambda: folder.read_record().state) == "finished":
            return
        if ranks.leads:
            _mark_as_running(folder)
            stack.enter_context(_recording_failure(folder))
        else:
            output = output.muted()
        config, code = read_stored(folder)
        stack.enter_context(code.in_use(share=True))
        record = folder.read_record()
        kept = kept_threads(record)
        threads = kept or automatic_threads(min(record.threads or cores, cores))
        trainer = stack.enter_context(open_trainer(config, output, cores, ranks, threads))
        if kept:
            _note_idle_cores(trainer, kept, automatic_threads(cores), output)
        session = stack.enter_context(closing(Session(folder, trainer, code, output)))
        if ranks.leads:  # the loggers look at the state when they close
            stack.enter_context(_recording_failure(folder))
        session.train()


def _note_idle_cores(trainer: Trainer, kept: int, available: int, output: Output) -> None:
    """Says so if a resumed run keeps fewer threads than a new one would get."""
    parts = trainer.parts
    if trainer.config.threads != "auto" or parts.device.type != "cpu" or is_light(parts):
        return
    if kept < available:
        output.note(
            f"This run keeps to {kept} of {available} threads, so that it rounds as before. "
            f"To use them all, pass --set threads={available}."
        )


@contextmanager
def open_trainer(
    config: Config,
    output: Output,
    cores: int,
    ranks: Ranks,
    threads: int,
    make: Callable[[EnvConfig, int, int], VectorEnv] | None = None,
) -> Iterator[Trainer]:
    """Builds a run with its environments, and sets torch up for it until the block ends.

    Under `threads: auto`, torch gets `threads`. The emulator gets all `cores`, since that changes no result.
    `make` replaces `make_envs`.
    """
    with ExitStack() as stack:
        if config.threads != "auto":
            cores = threads = config.threads
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if config.compile:  # or a later run would find torch's cache of graphs full, and go uncompiled
            stack.callback(torch.compiler.reset)

        parts = assemble(config, pick_device(config.device), ranks)
        if config.threads == "auto" and is_light(parts):
            torch.set_num_threads(1)
        stack.enter_context(kernel_settings(config.precision, config.deterministic, parts.device))
        if config.precision == "tf32" and parts.device.type != "cuda":
            output.warn(f"precision: tf32 needs CUDA. On {parts.device.type}, this run is in float32.")
        estimate_memory(parts).require_room(parts.device)

        groups = 2 if config.env.double_buffer else 1
        lanes = config.env.num_envs // ranks.size // groups
        if config.env.num_envs >= _MANY_ENVIRONMENTS and (config.env.game or config.env.subprocesses):
            output.note(f"Starting {config.env.num_envs} environments, which can take half a second each.")
        envs = [stack.enter_context(closing((make or make_envs)(config.env, lanes, cores))) for _ in range(groups)]
        yield Trainer(parts, envs, threads)


class Session:
    """Takes one run through its updates.

    Under torchrun every rank goes through the same motions, and only the leader has a recorder.
    """

    def __init__(self, folder: RunFolder, trainer: Trainer, code: RunCode, output: Output) -> None:
        self._folder, self._trainer, self._output = folder, trainer, output
        self._config, self._ranks = trainer.config, trainer.ranks
        self._stop = StopRequest()
        self._replay = ReplayFiles(folder.replay, trainer.collector.buffer) if trainer.learner.history else None
        self._recorder: Recorder | None = None

        checkpoint = self._ranks.from_leader(lambda: load_checkpoint(folder, output.warn, repair=True)) or {}
        seconds = self._resume(checkpoint) if checkpoint else self._start()
        self._evaluation_due = bool(checkpoint.get("evaluation_due"))
        if self._ranks.leads:
            self._record_machine()
            self._findings = Findings(folder, trainer, code, output)
            rows = checkpoint.get("rows", {})
            self._recorder = Recorder(folder, output.warn, trainer.step, seconds, rows, trainer.parts)
            output.progress(trainer.step, seconds, self._recorder.score_at(trainer.step))
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Trains to the run's last step. After a signal it saves, and raises Interrupted."""
        config = self._config
        with self._stop:  # until here a signal lost nothing, so it took effect at once
            if self._evaluation_due:  # a signal cut it short
                self._evaluate()
                self._save_or_stop(is_due=False)

            for update in self._trainer.updates():
                self._log(update)
                if _is_due(config.checkpoint.keep_every_steps, update):
                    self._keep_milestone()
                if _is_due(config.evaluation.every_steps, update):
                    self._evaluate()
                self._save_or_stop(self._checkpoint_is_due(update))

            if self._ranks.leads:
                self._finish()
        if self._stop.number:
            raise Interrupted(self._stop.number)

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()

    def _log(self, update: Update) -> None:
        if self._recorder:
            self._findings.note(update)
            self._recorder.record(update)
            self._output.progress(update.step, self._recorder.seconds, self._recorder.score_at(update.step))

    def _keep_milestone(self) -> None:
        state, period = self._trainer.state_dict(), self._config.checkpoint.keep_every_steps
        if self._recorder and period:
            with self._recorder.paused():
                save_milestone(self._folder, self._trainer.step // period * period, state)

    def _evaluate(self) -> None:
        """Plays and logs an evaluation. An evaluation that a signal cuts short stays due."""
        self._evaluation_due = False
        if not self._recorder:
            return
        settings, parts, step = self._config.evaluation, self._trainer.parts, self._trainer.step
        with self._recorder.paused():
            episodes = play_episodes(parts, settings.episodes, greedy=settings.greedy, seed=step, stop=self._signal)
        if episodes:
            self._recorder.record_evaluation(step, episodes)
        else:
            self._evaluation_due = True

    def _checkpoint_is_due(self, update: Update) -> bool:
        settings = self._config.checkpoint
        if settings.every_steps:
            return _is_due(settings.every_steps, update)
        return self._ranks.from_leader(lambda: time.monotonic() - self._saved_at > 60 * settings.every_minutes)

    def _save_or_stop(self, is_due: bool) -> None:
        """Saves if that is due, at the run's end, and after a signal to any rank. A signal stops an unfinished run."""
        signal = max(self._ranks.share(self._signal()))
        self._stop.request(signal)
        at_end = self._trainer.step >= self._config.steps
        if is_due or at_end or signal:
            self._save()
        if signal and (self._evaluation_due or not at_end):
            raise Interrupted(signal)

    def _save(self) -> None:
        state = self._trainer.state_dict()
        if self._recorder:
            state |= {"seconds": self._recorder.seconds, "evaluation_due": self._evaluation_due}
            with self._recorder.paused():
                state |= {"rows": self._recorder.sync(), "replay": self._replay.save() if self._replay else []}
                save_checkpoint(self._folder, state)
                if self._replay:
                    self._replay.prune()
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        draw_curve_or_warn(self._folder, self._output)
        self._folder.update_record(state="finished")

    def _signal(self) -> int:
        """Returns the signal that has asked this process to stop, or 0."""
        if self._folder.stop.exists():
            self._stop.request(SIGINT)
        return self._stop.number

    def _start(self) -> float:
        """Starts the run, and returns the seconds that its warm-up took."""
        began, weights = time.perf_counter(), None
        if self._config.init_from:
            weights = self._ranks.from_leader(lambda: load_tensors(self._folder.initial_weights))
        self._trainer.start(weights)
        if self._ranks.leads:
            warmup_steps = self._config.warmup_steps if self._trainer.chain.warms_up else 0
            self._folder.update_record(warmup_steps=warmup_steps)
        return time.perf_counter() - began

    def _resume(self, checkpoint: Checkpoint) -> float:
        """Restores the run, and returns the seconds that it has been trained for."""
        collectors = checkpoint["collectors"]
        if len(collectors) != self._ranks.size:
            raise InputError(f"this run was trained by {len(collectors)} process(es). Resume it with as many.")
        self._output.note(f"Resuming from step {checkpoint['step']:,}.")
        if self._ranks.leads:
            record_checkpoint(self._folder, checkpoint)
        self._trainer.idle_stages.keep_only(self._ranks.from_leader(lambda: self._folder.read_record().idle_stages))
        floor = self._replay.load(checkpoint["replay"], self._output.warn) if self._replay else collectors[0]["time"]
        for warning in self._trainer.restore(checkpoint, floor):
            self._output.warn(warning)
        return float(checkpoint["seconds"])

    def _record_machine(self) -> None:
        device = self._trainer.parts.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        used = {"device": name, "threads": torch.get_num_threads(), "processes": self._ranks.size}
        if changed := record_machine(self._folder, self._trainer.step, used):
            self._output.note(f"Changed since the checkpoint: {', '.join(changed)}. Rounding may differ from here on.")


def draw_curve_or_warn(folder: RunFolder, output: Output) -> None:
    try:
        draw_curve(folder)
    except Exception as error:  # the run is whole without its picture
        output.warn(f"{folder.curve} could not be drawn: {error}")


def draw_curve(folder: RunFolder) -> None:
    from rlpipe.plots.learning_curves import draw_curves  # matplotlib takes a second to load
    from rlpipe.sources.run_folder import read_run

    draw_curves([read_run(folder)], [folder.curve])


def _mark_as_running(folder: RunFolder) -> None:
    with writing(folder.stop):
        folder.stop.unlink(missing_ok=True)
    folder.update_record(state="running", error=None, diverged=False)


@contextmanager
def _recording_failure(folder: RunFolder) -> Iterator[None]:
    """Marks the run as interrupted or failed if the block raises."""
    try:
        yield
    except BaseException as error:
        with suppress(RunError):  # on a full disk, the first error is the one to report
            if not isinstance(error, KeyboardInterrupt):
                is_ours = isinstance(error, InputError | RunError)
                cause = str(error) if is_ours else f"{type(error).__name__}: {error}"
                folder.update_record(state="failed", error=cause, diverged=isinstance(error, NonFiniteError))
            elif folder.read_record().state != "finished":
                folder.update_record(state="interrupted")
        raise


def _is_due(period: int | None, update: Update) -> bool:
    """Returns whether the update has passed a multiple of `period` steps."""
    return period is not None and update.step // period > update.start // period

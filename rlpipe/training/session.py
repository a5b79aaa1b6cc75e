"""A run folder in training: its lock and state, and the logs, evaluations, checkpoints and signals of each update."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from signal import SIGINT

import torch

from rlpipe.envs.episodes import Episode
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, Interrupted, NonFiniteError, RunError
from rlpipe.rundir.files import writing
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.provenance import record_machine
from rlpipe.rundir.snapshot import read_stored
from rlpipe.system.devices import matrix_precision, pick_device
from rlpipe.system.ranks import Ranks
from rlpipe.system.signals import StopRequest
from rlpipe.training.archive import RingArchive
from rlpipe.training.assemble import Assembly, assemble
from rlpipe.training.checkpoint import (
    Checkpoint,
    load_checkpoint,
    load_tensors,
    record_checkpoint,
    save_checkpoint,
    save_milestone,
)
from rlpipe.training.footprint import estimate, is_light
from rlpipe.training.recorder import Observer, Recorder
from rlpipe.training.trainer import Trainer

# Plays the evaluation that is due at a step. It gives up, with no games, once its last argument says to stop.
Evaluate = Callable[[Assembly, int, Callable[[], int]], list[Episode]]

_MANY_ENVIRONMENTS = 32  # take long enough to start for that to be announced


@contextmanager
def open_session(folder: RunFolder, observer: Observer, cores: int, ranks: Ranks) -> Iterator["Session | None"]:
    """Starts or resumes the run in `folder`, unless it has finished. `cores` is what `threads: auto` stands for."""
    with ExitStack() as stack:
        ranks.from_leader(lambda: stack.enter_context(folder.locked()))
        if ranks.from_leader(lambda: folder.read_record().state) == "finished":
            yield None
            return
        if ranks.leads:
            stack.enter_context(_recording_state(folder))
        config, code = read_stored(folder)
        stack.enter_context(code.in_use(share=True))
        threads = cores if config.threads == "auto" else config.threads
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if config.compile:  # or a later run would find torch's cache of graphs full, and go uncompiled
            stack.callback(torch.compiler.reset)

        parts = assemble(config, pick_device(config.device), ranks)
        if config.threads == "auto" and is_light(parts):
            torch.set_num_threads(1)
        stack.enter_context(matrix_precision(config.precision))
        if config.precision == "tf32" and parts.device.type != "cuda" and ranks.leads:
            observer.warn(f"precision: tf32 needs CUDA. On {parts.device.type}, this run is in float32.")
        estimate(parts).require_room(parts.device)
        groups = 1 + config.env.double_buffer
        lanes = config.env.num_envs // ranks.size // groups
        if config.env.num_envs >= _MANY_ENVIRONMENTS and (config.env.game or config.env.subprocesses):
            observer.note(f"Starting {config.env.num_envs} environments, which can take half a second each.")
        envs = [stack.enter_context(closing(make_envs(config.env, lanes, threads))) for _ in range(groups)]
        trainer = Trainer(parts, envs, observer.warn if ranks.leads else lambda message: None)
        yield stack.enter_context(closing(Session(folder, trainer, observer)))


class Session:
    """Under torchrun every rank goes through the same motions, and only the leader has a recorder."""

    def __init__(self, folder: RunFolder, trainer: Trainer, observer: Observer) -> None:
        self.folder, self.trainer, self.observer = folder, trainer, observer
        self.config, self.ranks = trainer.config, trainer.ranks
        self.archive = RingArchive(folder.replay, trainer.collector.buffer) if trainer.learner.history else None
        self.recorder: Recorder | None = None

        checkpoint = self.ranks.from_leader(lambda: load_checkpoint(folder, observer.warn, repair=True))
        seconds = self._resume(checkpoint) if checkpoint else self._start()
        self.evaluation_due = bool(checkpoint and checkpoint.get("evaluation_due"))
        if self.ranks.leads:
            self._record_machine()
            rows = (checkpoint or {}).get("rows", {})
            self.recorder = Recorder(folder, observer, trainer.step, seconds, rows, trainer.parts)
        self.saved_at = time.monotonic()

    def train(self, evaluate: Evaluate, conclude: Callable[[RunFolder], None]) -> None:
        """Updates until the run's last step, or a signal. `conclude` comes before the run is marked as finished."""
        trainer, signal = self.trainer, 0
        with StopRequest() as stop:  # until here a signal lost nothing, so it took effect at once
            while (trainer.step < self.config.steps or self.evaluation_due) and not signal:
                before = trainer.step
                if not self.evaluation_due:  # else a signal cut it short, and it comes first
                    self._update()
                if self.evaluation_due:
                    self._evaluate(evaluate, stop)
                signal = max(self.ranks.share(self._signal(stop)))
                if signal or trainer.step >= self.config.steps or self._checkpoint_is_due(before):
                    self._save()
            if self.recorder and trainer.step >= self.config.steps and not self.evaluation_due:
                self._conclude(conclude)
                self.folder.update_record(state="finished")
        if signal := signal or stop.number:
            raise Interrupted(signal)

    def close(self) -> None:
        if self.recorder:
            self.recorder.close()

    def _conclude(self, conclude: Callable[[RunFolder], None]) -> None:
        try:
            conclude(self.folder)
        except Exception as error:  # the run is whole without its picture
            self.observer.warn(f"{self.folder.curve} could not be drawn: {error}")

    def _update(self) -> None:
        before = self.trainer.step
        metrics, episodes, played = self.trainer.update(), self.trainer.take_episodes(), self.trainer.take_actions()
        if self.recorder:
            self.recorder.record(self.trainer.step, metrics, episodes, played)
        if _crossed(self.config.checkpoint.keep_every_steps, before, self.trainer.step):
            self._keep_milestone(self.config.checkpoint.keep_every_steps or 1)
        self.evaluation_due = _crossed(self.config.evaluation.every_steps, before, self.trainer.step)

    def _keep_milestone(self, period: int) -> None:
        state = self.trainer.state_dict()
        if self.recorder:
            with self.recorder.paused():
                save_milestone(self.folder, self.trainer.step // period * period, state)

    def _evaluate(self, evaluate: Evaluate, stop: StopRequest) -> None:
        self.evaluation_due = False
        if self.recorder:
            with self.recorder.paused():
                games = evaluate(self.trainer.parts, self.trainer.step, lambda: self._signal(stop))
            if games:
                self.recorder.record_evaluation(self.trainer.step, games)
            self.evaluation_due = not games

    def _signal(self, stop: StopRequest) -> int:
        if self.folder.stop.exists():
            stop.request(SIGINT)
        return stop.number

    def _start(self) -> float:
        """Like `_resume`, returns the seconds trained so far."""
        start = time.perf_counter()
        weights = (
            self.ranks.from_leader(lambda: load_tensors(self.folder.initial_weights)) if self.config.init_from else {}
        )
        self.trainer.start(weights)
        if self.ranks.leads:
            self.folder.update_record(
                warmup_steps=self.config.warmup_steps if self.trainer.chain.learns_from_obs else 0
            )
        return time.perf_counter() - start

    def _resume(self, checkpoint: Checkpoint) -> float:
        warn, collectors = self.observer.warn, checkpoint["collectors"]
        if len(collectors) != self.ranks.size:
            raise InputError(f"this run was trained by {len(collectors)} process(es). Resume it with as many.")
        self.observer.note(f"Resuming from step {checkpoint['step']:,}.")
        if self.ranks.leads:
            record_checkpoint(self.folder, checkpoint)
        floor = self.archive.load(checkpoint["replay"], warn) if self.archive else collectors[0]["time"]
        if not all(self.ranks.share(self.trainer.restore(checkpoint, floor))):
            warn(
                "the environments did not replay to the saved observation and rewards, so they, or their wrappers, are "
                "not determined by their seeds and actions. The run goes on with fresh episodes, and will differ from "
                "an unbroken one."
            )
        return float(checkpoint["seconds"])

    def _record_machine(self) -> None:
        device = self.trainer.parts.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        used = {"device": name, "threads": torch.get_num_threads(), "processes": self.ranks.size}
        if changed := record_machine(self.folder, self.trainer.step, used):
            self.observer.note(f"Changed since the checkpoint: {', '.join(changed)}. Rounding may differ from here on.")

    def _checkpoint_is_due(self, before: int) -> bool:
        every = self.config.checkpoint
        if every.every_steps:
            return _crossed(every.every_steps, before, self.trainer.step)
        return self.ranks.from_leader(lambda: time.monotonic() - self.saved_at > 60 * every.every_minutes)

    def _save(self) -> None:
        state = self.trainer.state_dict()
        if self.recorder:
            state |= {"seconds": self.recorder.seconds, "evaluation_due": self.evaluation_due}
            with self.recorder.paused():
                state |= {"rows": self.recorder.sync(), "replay": self.archive.save() if self.archive else []}
                save_checkpoint(self.folder, state)
                if self.archive:
                    self.archive.prune()
        self.saved_at = time.monotonic()


@contextmanager
def _recording_state(folder: RunFolder) -> Iterator[None]:
    with writing(folder.stop):
        folder.stop.unlink(missing_ok=True)
    folder.update_record(state="running", error=None, diverged=False)
    try:
        yield
    except BaseException as error:
        with suppress(RunError):  # on a full disk, the first error is the one to report
            if not isinstance(error, KeyboardInterrupt):
                known = isinstance(error, InputError | RunError)
                cause = str(error) if known else f"{type(error).__name__}: {error}"
                folder.update_record(state="failed", error=cause, diverged=isinstance(error, NonFiniteError))
            elif folder.read_record().state != "finished":
                folder.update_record(state="interrupted")
        raise


def _crossed(period: int | None, before: int, after: int) -> bool:
    return period is not None and after // period > before // period

"""Controls a worker of the local engine, from the command's own process."""

import os
import signal
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Pipe
from subprocess import PIPE, STDOUT, Popen

import torch

from rlpipe.engines.jobs import Job, Message, Outcome, OutOfMemoryError
from rlpipe.progress.output import Output
from rlpipe.system import signals
from rlpipe.system.secrets import redact

_WORKER = (sys.executable, "-P", "-u", "-m", "rlpipe.engines.worker")


class WorkerProcess:
    """Controls a process that runs one job after another, and so imports torch once.

    If it dies or a job fails, the next job gets a new one. What a job prints goes into `worker.log`.
    """

    def __init__(self, gpu_slot: int | None, output: Output) -> None:
        self._gpu_slot = gpu_slot
        self._output = output
        self._process: Popen[bytes] | None = None
        self._has_logged = False
        self.was_asked_to_stop = False
        self._has_failed = False
        self.job: Job | None = None

    def begin(self, job: Job, cores: int) -> None:
        # After some errors, such as a failed assertion on a GPU, a process can never use that GPU again.
        if not self._process or self._process.poll() is not None or self._has_failed:
            self.close()
            self._start()
        self.job = job
        self.was_asked_to_stop = False
        self._has_logged = False
        with suppress(OSError):  # `receive` will find that it has died
            self.connection.send((job, cores))

    def receive(self) -> Outcome | None:
        """Shows the job's next message, or returns its outcome. Call it once the connection is readable."""
        assert self.job and self._process
        try:
            received = self.connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            outcome = self.job.lost(f"its process {ending}.", was_stopped=-code in signals.SIGNALS)
        else:
            if isinstance(received, Message):
                show = self._output.warn if received.is_warning else self._output.note
                show(f"{self._label}: {received.text}")
                return None
            outcome = Outcome(self.job, *received)
        self.log_printed(to_the_end=True)
        self._has_failed = outcome.error is not None
        self.job = None
        return outcome

    def log_printed(self, to_the_end: bool = False) -> None:
        """Adds to the run's log what the job has printed since. Lines go whole, so that no secret is cut in two."""
        assert self.job
        file = self._printed.fileno()
        printed = os.pread(file, os.fstat(file).st_size - self._bytes_logged, self._bytes_logged)
        if not to_the_end:
            printed = printed[: printed.rfind(b"\n") + 1]
        if not printed:
            return
        self._bytes_logged += len(printed)
        text = redact(printed.decode(errors="replace"))
        path = self.job.folder.worker_log
        try:
            with path.open("a", encoding="utf-8") as log:
                log.write(text)
        except OSError:  # a run that is only played may be read-only
            return self._output.note(f"{self._label}: {text.rstrip()}")
        if not self._has_logged:
            self._output.note(f"{self._label}: what it prints is in {path}")
        self._has_logged = True

    def lacked_memory(self, outcome: Outcome) -> bool:
        assert self._process
        was_killed = self._process.poll() == -signal.SIGKILL
        return isinstance(outcome.error, OutOfMemoryError) or bool(
            outcome.error and (self.was_asked_to_stop or was_killed)
        )

    def ask_to_stop(self) -> None:
        self.was_asked_to_stop = True
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if not self._process:
            return
        if self.job:
            self._process.kill()
        self.connection.close()  # on which an idle worker exits
        self._process.wait()
        self._printed.close()
        assert self._process.stdin
        self._process.stdin.close()
        self._process = None

    @property
    def _label(self) -> str:
        assert self.job
        return "/".join(self.job.folder.path.parts[-3:])

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._bytes_logged = 0
        with theirs, signals.sparing_children():
            self._process = Popen(
                [*_WORKER, str(theirs.fileno())],
                env=self._environment(),
                pass_fds=[theirs.fileno()],
                stdin=PIPE,
                stdout=self._printed,
                stderr=STDOUT,
            )

    def _environment(self) -> dict[str, str]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # so that it finds the same plugins
        if self._gpu_slot is not None and (gpus := torch.cuda.device_count()):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
            first = self._gpu_slot % gpus  # the list is rotated, so that `cuda` means this worker's GPU
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible[first:gpus] + visible[:first])
        return environment

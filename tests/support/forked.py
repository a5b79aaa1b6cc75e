"""The command in a real process of its own, forked from a server that has already spent the seconds on imports."""

import multiprocessing
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rlpipe.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["rlpipe.studies.rounds", "rlpipe.session.train_run", "torch._dynamo"])


class Command(_CONTEXT.Process):
    def __init__(self, arguments, folder):
        super().__init__()
        self.arguments, self.stderr = arguments, Path(folder, "stderr")

    def run(self):
        os.setpgrp()  # so that a test can signal it together with its children, as a terminal does
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # which is ignored where the tests run under nohup
        signal.signal(signal.SIGINT, signal.default_int_handler)  # and this where a script runs them in the background
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(os.open(self.stderr, os.O_WRONLY | os.O_CREAT), 2)
        main(self.arguments)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, seconds=60):
        """The exit status, or None if it is still running."""
        self.join(seconds)
        return self.exitcode


@contextmanager
def running(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = Command(arguments, folder)
        command.start()
        try:
            yield command
        finally:
            command.kill()
            command.join()

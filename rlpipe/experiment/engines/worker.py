"""Training one prepared folder in a process of its own."""

import os
import pkgutil
import signal
import sys
import threading
from pathlib import Path

from rlpipe.errors import InputError, RunError, exit_status
from rlpipe.experiment.engines import Train
from rlpipe.experiment.progress import Output
from rlpipe.rundir.folder import RunFolder
from rlpipe.system import machine, signals


def train_folder(train: Train, path: str, cores: int) -> None:
    machine.prepare_process()
    from rlpipe.system.ranks import ALONE  # only now, since this loads torch

    train(RunFolder(Path(path)), Output(), cores, ALONE)


def _stop_with_parent() -> None:
    """The parent holds the other end of our input, so that closes when the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until training begins there is nothing to save, and nothing to say
    signals.block(False)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        train_folder(pkgutil.resolve_name(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except (InputError, RunError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt as interruption:
        sys.exit(exit_status(interruption))


if __name__ == "__main__":
    main()

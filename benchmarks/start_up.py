"""Where the time goes from the start of a process to the first step of `fast`."""

import os
import tempfile
import time
from collections import Counter

BEGAN = time.perf_counter()
SPENT: Counter[str] = Counter()


def count(owner: type, method: str, part: str) -> None:
    """Its time, less that of whatever else is counted within it."""
    original = getattr(owner, method)

    def timed(*arguments: object) -> object:
        began, before = time.perf_counter(), SPENT.total()
        result = original(*arguments)
        SPENT[part] += time.perf_counter() - began - (SPENT.total() - before)
        return result

    setattr(owner, method, timed)


def main() -> None:
    from rlpipe.system.machine import prepare_process

    prepare_process()
    import torch._dynamo  # noqa: F401 - any optimiser imports it

    SPENT["importing torch"] = time.perf_counter() - BEGAN
    import rlpipe
    from rlpipe.envs.atari import AtariEnvs
    from rlpipe.train.loop import Trainer

    def report(trainer: Trainer) -> None:
        SPENT["the rest"] = time.perf_counter() - BEGAN - SPENT.total()
        parts = ", ".join(f"{seconds:.1f} for {part}" for part, seconds in SPENT.items())
        print(f"The first step of `fast` comes after {SPENT.total():.1f} s: {parts}.", flush=True)
        scratch.cleanup()
        os._exit(0)

    count(AtariEnvs, "__init__", "loading and seeding the ROMs")
    count(AtariEnvs, "_reset", "loading and seeding the ROMs")
    count(Trainer, "start", "the warm-up's play")
    Trainer.update, scratch = report, tempfile.TemporaryDirectory()
    rlpipe.run({"extends": "fast", "env": {"game": "pong"}}, out=scratch.name, quiet=True)


if __name__ == "__main__":
    main()

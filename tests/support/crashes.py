"""Makes each write, rename, sync and delete of a command go wrong in turn. The same command must then finish.

A `kill` leaves the files as they were before the operation, or with half of a write. An `error` makes it raise.
"""

import errno
import io
import json
import os
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from support import TINY_CARTPOLE, cli, outcome, settings

OUT = Path("results")
FOLDER = OUT / "exp/default/CartPole-v1/seed-1"
PLUGIN = "import rlpipe\nclass Idea(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs):\n        return obs * 2\n"
BASE = settings(
    TINY_CARTPOLE,
    preprocessors=["idea.py:Idea"],
    learner={"type": "recurrent_q", "capacity": 64, "min_fill": 32, "gradient_steps": 1, "minibatch": 8},
    network={"encoder": {"type": "mlp", "hidden": [8]}},
    checkpoint={"every_steps": 64},
    evaluation={"every_steps": 128, "episodes": 1},
    steps=128,
)
RUN = ("run", "exp.yaml")
SCENES = {  # what has been done before, and the command
    "start": ([], RUN),
    "save": ([RUN], (*RUN, "--set", "steps=256")),
    "overwrite": ([(*RUN, "--set", "learner.lr=0.1")], (*RUN, "--overwrite")),
    "overwrite-changed": ([(*RUN, "--set", "learner.lr=0.1")], (*RUN, "--overwrite-changed")),
    "evaluation": ([RUN, ("eval", FOLDER, "--episodes", 1)], ("eval", FOLDER, "--episodes", 2)),
}


@contextmanager
def intercepted(before):
    """Calls `before(name)` ahead of every operation that changes the disk, and between the halves of a write."""
    inside = False

    def notify(name):
        nonlocal inside
        if not inside:
            inside = True
            try:
                before(name)
            finally:
                inside = False

    class Halting(io.FileIO):
        def write(self, data):
            notify("write")
            half = super().write(data[: len(data) // 2])
            notify("second half")
            return half + super().write(data[half:])

    def opening(file, mode="r", *args, real=io.open, **kwargs):
        if mode not in ("wb", "ab") or inside:
            return real(file, mode, *args, **kwargs)
        notify("open")
        return Halting(file, mode)

    with ExitStack() as stack:
        stack.enter_context(mock.patch("io.open", opening))
        for name in ("replace", "unlink", "link", "fsync", "mkdir", "rmdir"):
            real = getattr(os, name)
            stack.enter_context(mock.patch(f"os.{name}", lambda *a, n=name, r=real, **k: notify(n) or r(*a, **k)))
        yield


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def restore(files):
    shutil.rmtree(OUT, ignore_errors=True)
    for name, data in files.items():
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        (OUT / name).write_bytes(data)


def result():
    """A command that was cut off after saving its scores adds them again."""
    scores = json.loads((FOLDER / "eval.json").read_text()) if (FOLDER / "eval.json").exists() else []
    record = json.loads((FOLDER / "run.json").read_text())
    notes = (FOLDER / "plugins/notes.txt").exists()
    return outcome(FOLDER), {json.dumps(each) for each in scores}, record["state"], record["rows"], notes


def is_whole_somewhere(files):
    places = [FOLDER, *OUT.glob(".trash/*/*/*/*/seed-1")]
    return any(files.items() <= contents(place).items() for place in places)


def try_every_point(scene, how, stride=1):
    """Returns how many points there were. Works in the current folder. A `stride` tries only some of the kills."""
    earlier, command = SCENES[scene]
    Path("idea.py").write_text(PLUGIN)
    Path("exp.yaml").write_text(json.dumps(BASE))
    for each in earlier:
        assert cli(*each).exit_code == 0
        (FOLDER / "plugins/notes.txt").write_text("mine")
    start, replaced = contents(OUT), contents(FOLDER) if scene.startswith("overwrite") else {}
    replaced.pop(Path(".lock"), None)
    moments = []
    with intercepted(lambda name: moments.append((name, contents(OUT)))):
        assert cli(*command).exit_code == 0
    unbroken = result()

    def recovers(point):
        assert is_whole_somewhere(replaced), point
        again = cli(*command)
        assert (again.exit_code, again.stderr) == (0, ""), point
        assert result() == unbroken and is_whole_somewhere(replaced), point

    seen = []
    for point, (name, files) in enumerate(moments):
        if how == "kill":
            # No reader looks into a temporary file, so moments that differ only in what those hold are alike.
            state = {path: b"" if ".partial" in str(path) else data for path, data in files.items()}
            if state not in seen:
                seen.append(state)
                if len(seen) % stride == 0:
                    restore(files)
                    recovers((point, name))
        else:
            restore(start)
            countdown = iter(range(point, -(10**6), -1))

            def fail(name, countdown=countdown):
                if next(countdown) == 0:
                    raise OSError(errno.EIO, "Input/output error")

            with intercepted(fail):
                failed = cli(*command)
            assert "Traceback" not in failed.stderr, (point, name, failed.stderr)
            recovers((point, name))
    return len(moments)

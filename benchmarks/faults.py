"""Breaks runs, has the same command finish them, and compares each with its unbroken twin.

`points` makes every write, rename, sync and delete of a tiny run go wrong in turn. `kills` sends SIGKILL to real Atari
runs at random moments.
"""

import argparse
import gc
import itertools
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from unittest import mock

from common import ROOT, finish, read_log, start

from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder

sys.path.append(str(ROOT / "tests"))
from support import outcome
from support.crashes import SCENES, try_every_point

BASE = {
    "env": {"game": "breakout", "protocol": "sticky", "num_envs": 2, "size": 42},
    "preprocessors": ["standardize_obs", "scale_reward"],
    "network": {"encoder": "small_cnn"},
    "learner": {"rollout": 16, "minibatch": 32, "epochs": 2},
    "checkpoint": {"every_steps": 32},  # after every update, so that many kills land in a save
    "warmup_steps": 64,
    "threads": 1,
    "device": "cpu",
}
MEMORY = {"network": {"encoder": "small_cnn", "memory": {"type": "lstm", "size": 32}}}
REPLAY = {"type": "recurrent_q", "capacity": 400, "min_fill": 64, "gradient_steps": 2, "minibatch": 16}
CASES = {
    "ppo": BASE,
    "lstm_ppo": BASE | MEMORY | {"env": BASE["env"] | {"double_buffer": True}},
    "recurrent_q": BASE | MEMORY | {"learner": REPLAY | {"sequence": 4, "sampler": "prioritized", "target_period": 5}},
}
UPDATES_PER_KILL = 4


def torture(name: str, kills: int, scratch: Path) -> bool:
    rng, file, broken = random.Random(name), scratch / f"{name}.yaml", scratch / name / "broken"
    file.write_text(json.dumps(CASES[name] | {"steps": 32 * UPDATES_PER_KILL * (kills + 2)}))
    finish(start(file, "--out", scratch / name / "twin"))
    update = min(
        row["collect_seconds"] + row["learn_seconds"] for row in read_log(scratch / name / "twin", "metrics.csv")
    )
    landed = in_a_save = 0
    for _ in range(kills):
        logged, process = len(read_log(broken, "metrics.csv")), start(file, "--out", broken)
        if rng.random() < 0.1:  # while it starts up or restores
            time.sleep(rng.uniform(1, 4))
        else:
            while process.poll() is None and len(read_log(broken, "metrics.csv")) <= logged:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, UPDATES_PER_KILL * update))
        process.kill()
        landed += process.wait() == -9
        in_a_save += any(broken.rglob(".*.pt.partial"))
    finish(start(file, "--out", broken))
    folders = [RunFolder.find_all(scratch / name / kind)[0] for kind in ("broken", "twin")]
    if any(folder.read_record().copied_from for folder in folders):
        raise RuntimeError(f"A run of {name} was copied, and not trained.")
    one, other = (outcome(folder.path) for folder in folders)
    verdict = "identical to" if one == other else "DIFFERENT FROM"
    print(
        f"{name}: {landed} kills, {in_a_save} during a write; {len(one['episodes.csv'])} episodes; {verdict} its twin",
        flush=True,
    )
    return one == other and landed == kills


def every_point() -> None:
    for scene, how in itertools.product(SCENES, ("kill", "error")):
        with (
            tempfile.TemporaryDirectory() as scratch,
            chdir(scratch),
            mock.patch("rlpipe.session.train_run.draw_curve", draw),
        ):
            print(f"{scene}, {how}: {try_every_point(scene, how)} points, all recovered", flush=True)
            gc.freeze()


def draw(folder: RunFolder) -> None:
    """The curve's write, without the second that drawing it takes."""
    write_atomically(folder.curve, b"a curve")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="in all")
    parser.add_argument("part", nargs="?", choices=["points", "kills"], help="by default, both")
    arguments = parser.parse_args()
    if arguments.part != "kills":
        gc.freeze()  # each run ends with a collection
        every_point()
    if arguments.part == "points":
        return
    kills = arguments.kills
    shares = [len(range(index, kills, len(CASES))) for index in range(len(CASES))]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(torture, CASES, shares, [Path(scratch)] * len(CASES)))))


if __name__ == "__main__":
    main()

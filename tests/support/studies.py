"""Small studies for `rlpipe compare`. In their environment, a run's score is about 21 times `reward`."""

import json
from pathlib import Path

from support import TINY_CARTPOLE, settings, toy

ALIKE = {"learner": {"lr": 1e-3}}  # learns otherwise than the baseline, and scores the same


def paying(reward, **more):
    return {"env": {"kwargs": {"reward": reward, **more}}}


def write_study(variants, name="study", compare=None, **changes):
    """Its margin is so narrow that equal variants stay undecided."""
    env = toy("Scripted", lengths=[20, 20, 21, 21, 21, 22, 22]) | {"num_envs": 2}
    values = settings(TINY_CARTPOLE, env=env, steps=64, learner__epochs=1, warmup_steps=8, variants=variants)
    values |= {"compare": {"max_seeds": 6, "margin": "0.1%"} | (compare or {})} | changes
    Path(f"{name}.yaml").write_text(json.dumps(values))
    return f"{name}.yaml"


def seeds(variant, name="study"):
    return sorted(int(path.parent.name[5:]) for path in Path("results", name, variant).glob("*/seed-*/run.json"))


def folder(variant, seed, name="study"):
    return next(Path("results", name, variant).glob(f"*/seed-{seed}"))

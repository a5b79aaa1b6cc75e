"""Measures what the built-in parts of a recipe do. Runs are pooled across versions of rlpipe only if that agrees.

It trains for two short updates on made-up play. The user's own plugins are left out, since their code is compared.
"""

import functools
import hashlib
import json
import warnings

import torch

from rlpipe import plugins
from rlpipe.checks.preflight import shortened
from rlpipe.config.defaults import DEFAULT_LEARNER
from rlpipe.config.schema import Config, LearnerConfig
from rlpipe.config.validation import Component
from rlpipe.envs.made_up import MadeUpPlay
from rlpipe.errors import InputError, RunError
from rlpipe.rundir.identity import FREE
from rlpipe.rundir.provenance import SOURCE, library_versions
from rlpipe.rundir.record import Behaviour
from rlpipe.system.devices import CPU
from rlpipe.train.build import assemble
from rlpipe.train.loop import Trainer
from rlpipe.train.metrics import sample_observations

_UPDATES = 2
_METRICS = ("value_loss", "loss", "entropy", "grad_norm", "lr", "feature_norm", "weight_norm")


def measure_behaviour(config: Config) -> Behaviour | None:
    """Takes settings with all their defaults. Returns None if the built-in parts cannot train on their own."""
    settings = _built_in_part(config).model_dump(mode="json", exclude={*FREE, "seed", "init_from", "precision"})
    return _measure(json.dumps(settings, sort_keys=True))


@functools.lru_cache(maxsize=256)
def _measure(settings: str) -> Behaviour | None:
    values: dict[str, float] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = assemble(Config.of(json.loads(settings) | {"name": "behaviour", "steps": 400}), CPU)
            trainer = Trainer(parts, [MadeUpPlay(parts.spaces, parts.config.env.num_envs)])
            trainer.start()
            for number in range(_UPDATES):
                update = trainer.update()
                found = {name: update.metrics[name] for name in _METRICS if name in update.metrics}
                with torch.no_grad():
                    inputs = parts.chain.preprocess_obs(sample_observations(parts.chain, update.rollout))
                    inputs["reward"] = parts.chain.rewards(update.rollout.read(["reward"]))
                found |= {name: _summary(value) for name, value in inputs.items()}
                values |= {f"{name} after update {number + 1}": value for name, value in found.items()}
    except (InputError, RunError):
        return None
    # Another torch may draw other numbers, so its results cannot be set against these.
    versions = library_versions()
    case = hashlib.sha256(f"{settings} {versions['torch']} {versions['numpy']}".encode()).hexdigest()[:16]
    return Behaviour(case=case, source=versions[SOURCE], values=values)


def _built_in_part(config: Config) -> Config:
    def is_built_in(kind: str, component: Component) -> bool:
        return plugins.is_built_in(plugins.find(kind, component.type))

    config = config.model_copy(deep=True)
    config.preprocessors = [stage for stage in config.preprocessors or () if is_built_in("preprocessor", stage)]
    if any(kind in ("learner", "optimizer") and not is_built_in(kind, each) for kind, _, each in config.components()):
        config.learner = LearnerConfig(**plugins.find("learner", DEFAULT_LEARNER).short_update)  # type: ignore[attr-defined]
    for name in ("encoder", "vector_encoder"):
        encoder = getattr(config.network, name)
        if encoder and not is_built_in("encoder", encoder):
            setattr(config.network, name, None)
    return shortened(config)


def _summary(values: torch.Tensor) -> float:
    """Returns one number that depends on every value, on its sign and on its place."""
    values = values.flatten().double()
    weights = torch.arange(len(values)).mul(0.618).remainder(1).add(0.1)
    return float(f"{(values.abs() * weights * (1 + (values > 0))).mean():.7g}")

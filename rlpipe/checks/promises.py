"""What each special kind of preprocessor promises, beyond the properties that all have."""

from dataclasses import replace

import torch
from torch import Tensor

from rlpipe.checks.bench import Bench, Finding, same, subject, teach
from rlpipe.checks.state import changes, fingerprints
from rlpipe.preprocess.slips import random_states
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded


def augments_each_sample(bench: Bench) -> None:
    chain = bench.trained()
    stage = subject(chain)
    copies = chain.observe(stage.key, bench.late.obs[stage.key][-1:]).repeat_interleave(64, dim=0)
    with seeded(Stream.UPDATE, 0, device=CPU):
        draws = [stage.augment(copies.clone()) for _ in range(8)]  # several, since it may act only now and then
    if all(same(draw, draw[:1].expand_as(draw)) for draw in draws):
        if any(not same(draw, draws[0]) for draw in draws):
            fix = "Draw len(obs) numbers, as in torch.rand(len(obs), 1, 1, 1, device=obs.device)."
            raise Finding("one draw serves the whole batch.", fix)
        _, augment, obs = next(call for call in bench.calls(chain) if call[0] == "augment")
        if same(augment(obs.clone()), obs):
            raise Finding("augment returns its input as it is.", "Return the changed tensor.")
        if not same(draws[0], copies):  # else it mixes the samples of a batch, which are all alike here
            fix = "Learning would never see what acting sees. Draw at random, or make it a Preprocessor."
            raise Finding("augment makes the same change every time.", fix, fails=False)


def draws_from_torch(bench: Bench) -> None:
    chain, before = bench.make(CPU), random_states()[1]
    teach(chain, bench.early)
    repeats = all(map(same, bench.outputs(chain).values(), bench.outputs(chain).values()))
    if not repeats or random_states()[1] != before:
        fix = "rlpipe seeds only torch's, so a run could not be repeated or resumed. Use torch.rand and its kin."
        raise Finding("it draws from NumPy, Python's random or a generator of its own.", fix)


def ignores_invalid_rows(bench: Bench) -> None:
    """Whatever lies beyond a game's end must leave no trace."""
    found = []
    for garbled in (False, True):
        chain = bench.trained()
        given = bench.late.transitions(chain)
        if garbled:
            next_raw = {name: _garble(value, given.valid) for name, value in given.next_raw.items()}
            given = replace(given, next_obs=_garble(given.next_obs, given.valid), next_raw=next_raw)
        with seeded(Stream.UPDATE, 0, device=CPU):
            found.append((subject(chain).bonus(given), fingerprints(chain)))
    (bonus, state), (other_bonus, other_state) = found
    if (changed := changes(state, other_state)) or not same(bonus, other_bonus, 1e-6):
        fix = "There next_obs is of the next game. Weight what you add to any state by transitions.valid."
        raise Finding(f"rows where valid is false change {changed or 'the bonus of other rows'}.", fix)


def pays_something(bench: Bench) -> str:
    chain = bench.make(CPU)
    bonus = torch.cat([teach(chain, each)["bonus"][each.rows["valid"][:-1]] for each in (bench.early, bench.late)])
    if not bonus.any():
        fix = "That is right if it pays for something rare. Otherwise it does nothing."
        raise Finding(f"the bonus is 0 on all of {len(bonus)} steps.", fix, fails=False)
    return f"from {bonus.min():.3g} to {bonus.max():.3g}, with a mean of {bonus.mean():.3g}"


def learns_by_its_loss(bench: Bench) -> None:
    chain = bench.make(CPU)
    stage, features = subject(chain), []
    before = [parameter.clone() for parameter in stage.plugin.parameters()]
    teach(chain, bench.early)
    if all(map(same, before, stage.plugin.parameters())):
        fix = "Give the optimiser the parameters that the loss depends on, and do not detach them."
        raise Finding("a gradient step on its loss changes no parameter.", fix)
    for _ in range(2):
        features.append(bench.outputs(chain)["preprocess_obs"])
        for parameter, old in zip(stage.plugin.parameters(), before, strict=True):
            parameter.copy_(old)
    if not stage.pays and same(features[0], features[1]):
        fix = "Let the loss depend on the layers that preprocess_obs uses, unless they are a slow copy of others."
        raise Finding("a gradient step on its loss leaves the output of preprocess_obs as it was.", fix, fails=False)


def _garble(values: Tensor, valid: Tensor) -> Tensor:
    """Elsewhere than in valid rows, another observation of the same kind, with its elements in reverse."""
    other = values[-1, -1].flatten().flip(0).view(values.shape[2:])
    return values.clone().index_put_((~valid,), other)

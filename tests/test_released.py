"""Holds this code to the first release, commit 9de9a3e, which wrote all of fixtures/format-1. Never regenerate that."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import rlpipe
from support import ROOT, cli, released, rows

HOME = ROOT / "tests/fixtures/format-1"
SURFACE, VALUES = (json.loads((HOME / f"{name}.json").read_text()) for name in ("surface", "values"))


def lost(then, now, where=""):
    """What `then` has and `now` lacks or has changed. Anything may be added to a map, unless it is required."""
    if isinstance(then, dict) and isinstance(now, dict):
        needed = [key for key in now.keys() - then.keys() if isinstance(now[key], dict) and is_required(now[key])]
        changes = [line for key in then for line in lost(then[key], now.get(key, "gone"), f"{where}/{key}")]
        return changes + [f"{where}/{key} is now required" for key in needed]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return lost(dict(enumerate(then)), dict(enumerate(now)), where)
    return [] if then == now or (where.endswith("/repeats") and now is True) else [f"{where} was {then} and is {now}"]


def is_required(facts):
    return facts.get("default") == "required" or facts.get("required") is True


def test_a_loss_is_noticed_and_an_addition_is_not():
    then = released.signature(lambda a, b=1: 0)
    assert not lost(then, released.signature(lambda a, b=1, c=2: 0))
    changed = [lambda a: 0, lambda a, b=2: 0, lambda a, c=2, b=1: 0, lambda a, *, b=1: 0, lambda a, b=1, *, c: 0]
    assert all(lost(then, released.signature(function)) for function in changed)


def test_no_public_name_member_or_argument_is_lost():
    assert lost(SURFACE["names"], released.names(HOME / "dqn")) == []


def test_no_command_or_flag_is_lost():
    assert lost(SURFACE["commands"], released.commands()) == []


def test_no_stock_plugin_or_option_is_lost():
    assert lost(SURFACE["plugins"], released.plugins()) == []


@pytest.mark.parametrize("name", released.EXPERIMENTS)
def test_presets_and_defaults_resolve_as_they_did_and_every_key_is_still_accepted(name):
    then = SURFACE["experiments"][name]
    assert lost(then, released.resolved(released.EXPERIMENTS[name])) == []
    assert lost(then, released.resolved(then)) == []


@pytest.mark.parametrize("name", VALUES)
def test_a_stored_learner_gives_the_outputs_that_it_gave(name):
    for now, then in zip(released.outputs(HOME / name), VALUES[name]["outputs"], strict=True):
        assert now == {key: pytest.approx(value, rel=1e-4, abs=1e-5) for key, value in then.items()}


@pytest.mark.parametrize("name", VALUES)
def test_a_stored_run_goes_on_with_the_losses_and_games_that_it_would_have_had(name):
    """The tolerance is for other processors, which round differently."""
    found = released.next_updates(HOME / name)
    for log, recorded in VALUES[name]["next"].items():
        for now, then in zip(found[log], recorded, strict=True):
            assert {key: now[key] for key in then} == pytest.approx(then, rel=2e-4, abs=2e-6)


@pytest.mark.parametrize("name", ["ppo", "recurrent_q"])
@pytest.mark.curve
def test_a_stored_run_plots_evaluates_and_keeps_its_logs(name):
    shutil.copytree(HOME / name, "run")
    logged, saved = rows(Path("run/metrics.csv")), torch.load("run/checkpoint.pt", weights_only=True)
    assert cli("plot", "run", "-o", "curve.png").exit_code == cli("eval", "run", "--episodes", 1).exit_code == 0
    loaded = rlpipe.load_agent("run", "cpu").learner.state_dict()
    torch.testing.assert_close(loaded, saved["learner"], rtol=0, atol=0)
    result = cli("run", "run", "--set", f"steps={2 * saved['step']}")
    assert (result.exit_code, result.stderr) == (0, "") and f"Resuming from step {saved['step']}" in result.stdout
    now = rows(Path("run/metrics.csv"))
    assert len(now) == 2 * len(logged)
    assert all(row.items() <= new.items() for row, new in zip(logged, now, strict=False))

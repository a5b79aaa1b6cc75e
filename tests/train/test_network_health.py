from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe.train.diagnostics import diagnose, effective_rank
from support import TINY_CARTPOLE, TINY_FRAMES, TINY_Q, cli, outcome, rows, settings, trainer_for

NAMES = ("dormant_units", "feature_rank", "feature_norm", "weight_norm")


@pytest.mark.parametrize("learner", [TINY_CARTPOLE["learner"], TINY_Q])
def test_half_of_a_layer_is_dormant_and_constant_features_have_a_rank_of_one(learner):
    encoder = {"type": "support.ideas:HalfDead", "constant": True}
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, network={"encoder": encoder}, learner=learner))
    assert {(row["dormant_units"], row["feature_rank"]) for row in rows(folder / "metrics.csv")} == {("0.5", "1")}


def test_dormant_units_are_counted_over_all_layers_with_a_channel_as_one_unit():
    with trainer_for(TINY_FRAMES) as trainer, torch.no_grad():
        encoder = trainer.learner.trunk.encoders[0].encoders[0]
        rollout = trainer.collector.collect(torch.Generator())
        for layer in (*encoder.layers[::2], encoder.dense[1]):
            layer.weight.zero_()
            layer.bias.fill_(1)
        encoder.layers[2].bias[:3] = -1
        found = diagnose(trainer.learner, rollout)
        weights = torch.cat([each.flatten() for each in trainer.learner.parameters()])
    assert found["dormant_units"] == pytest.approx(3 / (4 + 4 + 4 + 16))
    assert found["feature_norm"] == pytest.approx(4) and found["weight_norm"] == pytest.approx(weights.norm())


@pytest.mark.parametrize(("values", "rank"), [([0, 0], 0), ([5, 0, 0], 1), ([1] * 7, 7), ([90, 9.5, 0.3, 0.2], 2)])
def test_the_rank_counts_the_singular_values_that_make_up_99_percent(values, rank):
    rotation = torch.linalg.qr(torch.randn(20, len(values), generator=torch.Generator().manual_seed(0))).Q
    assert effective_rank(rotation * torch.tensor(values)) == rank


def test_the_diagnostics_change_no_result(monkeypatch):
    (measured,) = rlpipe.run(TINY_FRAMES, out="measured")
    monkeypatch.setattr("rlpipe.train.loop.diagnose", lambda *arguments: {})
    expected, found = outcome(rlpipe.run(TINY_FRAMES)[0]), outcome(measured)
    for row in found["metrics.csv"]:
        assert np.isfinite([float(row.pop(name)) for name in NAMES]).all()
    assert found == expected


def test_the_report_draws_them_for_each_variant():
    rlpipe.run(settings(TINY_CARTPOLE, variants={"baseline": {}, "mine": {"preprocessors": ["symlog_obs"]}}))
    cli("report", "results", "-o", "report")
    assert 'src="diagnostics.png"' in Path("report/index.html").read_text()

import pytest
import torch

import rlpipe
from rlpipe.learners import input_cache
from support import TINY_FRAMES, outcome, settings, trainer_for


class Counted(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        return obs.tanh()


def rows_preprocessed(values):
    """Returns how many observations the last stage gets in one update."""
    with trainer_for(values) as trainer:
        rows = []
        stage = trainer.chain.stages[-1].plugin
        original = stage.preprocess_obs
        stage.preprocess_obs = lambda obs: rows.append(len(obs)) or original(obs)
        trainer.update()
        return sum(rows)


def test_more_epochs_do_not_run_a_stage_more_often():
    values = settings(TINY_FRAMES, preprocessors=["scale_obs", Counted])
    assert rows_preprocessed(values) == rows_preprocessed(settings(values, learner__epochs=9))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"env__double_buffer": True},
        {"network__memory": {"type": "lstm", "size": 8}},
        {"preprocessors": ["standardize_obs", "random_shift", "fading_blur", Counted]},
        {"preprocessors": ["standardize_obs", "affine_obs", Counted]},
    ],
)
def test_a_run_learns_the_same_without_the_cache(changes, monkeypatch):
    values = settings(TINY_FRAMES, **{"preprocessors": ["standardize_obs", Counted]} | changes)
    (cached,) = rlpipe.run(values, out="cached", quiet=True)
    monkeypatch.setattr(input_cache, "_MOST_BYTES", 0)
    (plain,) = rlpipe.run(values, out="plain", quiet=True)
    assert outcome(cached)["episodes.csv"] == outcome(plain)["episodes.csv"]
    weights = (torch.load(folder / "checkpoint.pt")["learner"] for folder in (cached, plain))
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-6)


def test_a_rollout_that_is_too_large_is_not_cached(monkeypatch):
    values = settings(TINY_FRAMES, preprocessors=["scale_obs", Counted])
    monkeypatch.setattr(input_cache, "_MOST_BYTES", 1000)
    assert rows_preprocessed(values) < rows_preprocessed(settings(values, learner__epochs=9))

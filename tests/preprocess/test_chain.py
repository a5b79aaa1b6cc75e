"""The five guarantees of the preprocessor contract, on real runs."""

import itertools

import pytest
import torch

import rlpipe
from rlpipe import InputError
from support import TINY_CARTPOLE, TINY_FRAMES, TINY_PONG, assembled, settings, toy, trainer_for

SPY = "support.plugins:Spy"


def test_the_first_stage_sees_floats_up_to_255_and_the_network_does_not_rescale():
    with trainer_for(settings(TINY_PONG, preprocessors=[SPY, "scale_obs"])) as trainer:
        assert trainer.collector.buffer.fields["obs/pixels"].dtype == torch.uint8
        seen, convolution = [], trainer.learner.trunk.encoders[0].encoders[0].layers[0]
        convolution.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        white = {"obs/pixels": torch.full((1, 4, 24, 24), 255, dtype=torch.uint8)}
        trainer.learner.act(white | {"first": torch.tensor([True]), "state": torch.zeros(1, 0)}, torch.Generator())
        first = trainer.chain.plugins[0].seen("preprocess_obs")[-1]
    assert first.dtype == torch.float32 and (first == 255).all() and (seen[0] == 1).all()
    assert first.is_contiguous() and seen[0].is_contiguous(memory_format=torch.channels_last)
    assert convolution.weight.is_contiguous(memory_format=torch.channels_last)


def test_statistics_are_warmed_up_then_frozen_through_a_rollout_and_its_epochs():
    with trainer_for(settings(TINY_FRAMES, preprocessors=[SPY, "scale_obs"])) as trainer:
        spy = trainer.chain.plugins[0]
        assert sum(map(len, spy.seen("update_obs"))) == TINY_FRAMES["warmup_steps"] and not spy.seen("update_rew")
        spy.calls.clear()
        trainer.update()
    order = [name for name, _ in itertools.groupby(name for name, _ in spy.calls)]
    assert order[:2] == ["preprocess_obs", "update_rew"] and order[-2:] == ["preprocess_obs", "update_obs"]
    assert order.count("update_obs") == order.count("update_rew") == 1
    assert (spy.seen("update_obs")[0].shape, spy.seen("update_rew")[0].shape) == ((32, 2, 20, 24), (16, 2))


@pytest.mark.parametrize("sampler", ["permuted", "random", "full"])
@pytest.mark.parametrize(
    "chain",
    [
        [{"type": "standardize_obs", "half_life": 8}, "scale_reward"],
        ["frame_difference", "subtract_background", "scale_obs", "affine_obs"],
        ["support.plugins:WithBatchNorm"],
    ],
)
def test_the_first_ratio_is_one(chain, sampler):
    with trainer_for(settings(TINY_FRAMES, preprocessors=chain, learner__sampler=sampler, learner__lr=0.01)) as trainer:
        assert max(trainer.update().metrics["ratio_error"] for _ in range(3)) < 1e-5


def test_each_stage_sees_the_output_of_the_one_before():
    chain = [{"type": "crop", "top": 4}, "scale_obs", {"type": "clip_reward", "limit": 0.25}, SPY]
    with trainer_for(settings(TINY_FRAMES, preprocessors=chain, learner__gamma=0.5)) as trainer:
        trainer.update()
    spy = trainer.chain.plugins[3]
    assert list(vars(spy.context).values())[:6] == [(2, 16, 24), 2, 0.5, torch.device("cpu"), 2, "pixels"]
    assert {obs.shape[1:] for obs in spy.seen("update_obs")} == {(2, 16, 24)}
    assert max(obs.max() for obs in spy.seen("update_obs")) == 1 and spy.seen("update_rew")[0].max() == 0.25


@pytest.mark.parametrize("encoder", ["nature_cnn", "small_cnn", "pooled_cnn", "impala", "mlp"])
@pytest.mark.parametrize("shape", [[2, 20, 9], [1, 3, 3], [12, 12], [7]])
def test_every_encoder_fits_whatever_shape_comes_out(encoder, shape):
    chain = [{"type": "support.plugins:Reshape", "shape": shape}]
    values = settings(TINY_FRAMES, env__stack=1, preprocessors=chain)
    with trainer_for(settings(values, network={"encoder": encoder})) as trainer:
        assert trainer.update().metrics["grad_norm"] > 0


def test_parameters_are_trained_and_statistics_are_saved_with_the_weights():
    (folder,) = rlpipe.run(settings(TINY_FRAMES, preprocessors=["standardize_obs", "affine_obs"]))
    standardize, affine = rlpipe.load_agent(folder).learner.chain.plugins
    assert standardize.moments.count == 32 + 128 and (affine.gain != 1).any()


def test_a_key_picks_the_observation_and_without_one_each_image_gets_its_own_stage():
    chain = ["standardize_obs", {"type": "symlog_obs", "key": "arm/0"}, "scale_reward"]
    parts = assembled(settings(TINY_CARTPOLE, env=toy("Spaces", observation="nested"), preprocessors=chain))
    stages = [(stage.name, stage.key) for stage in parts.chain.stages if stage.changes_obs]
    assert sorted(key for name, key in stages if name.startswith("standardize_obs")) == ["obs/back", "obs/front"]
    assert stages[2] == ("symlog_obs", "obs/arm/0") and sum(stage.changes_rew for stage in parts.chain.stages) == 1


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"type": "standardize_obs", "key": "stat"}, 'no observation "stat". Did you mean "state"'),
        ("standardize_obs", "say which observation .* state, previous_reward"),
        ({"type": "support.plugins:Returns", "what": "nothing", "key": "state"}, "returned NoneType, not a tensor"),
        ({"type": "support.plugins:Returns", "what": "double", "key": "state"}, "float64, not float32"),
        ({"type": "support.plugins:Returns", "what": "one_row", "key": "state"}, r"shape \[1, 4\], not"),
        ("support.plugins:Linear", "must be a subclass of rlpipe.Preprocessor"),
    ],
)
def test_a_stage_that_cannot_work_is_refused_before_the_run(stage, message):
    with pytest.raises(InputError, match=message):
        rlpipe.run(settings(TINY_CARTPOLE, env__previous_reward=True, preprocessors=[stage]))


def test_the_autoreset_rows_dummy_reward_is_not_counted():
    values = settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[10]) | {"num_envs": 1}, learner={"rollout": 55})
    with trainer_for(settings(values, preprocessors=["center_reward", "scale_reward"])) as trainer:
        trainer.update()
    assert [plugin.moments.count for plugin in trainer.chain.plugins] == [50, 50]
    assert trainer.chain.plugins[0].moments.mean == 1

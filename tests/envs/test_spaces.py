import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError, RunError
from rlpipe.envs.spaces import ActionCodec, ObservationCodec
from support import TINY_CARTPOLE, TINY_Q, outcome, settings, toy, trainer_for
from support.envs import ACTIONS, OBSERVATIONS

STORED = {
    "vector": {"obs/state": (torch.float64, (3,), (3,))},
    "scalar": {"obs/state": (torch.float32, (1,), (1,))},
    "matrix": {"obs/state": (torch.int16, (2, 3), (2, 3))},
    "image_last": {"obs/pixels": (torch.uint8, (3, 20, 24), (3, 20, 24))},
    "image_first": {"obs/pixels": (torch.uint8, (3, 20, 24), (3, 20, 24))},
    "grey": {"obs/pixels": (torch.uint8, (1, 20, 24), (1, 20, 24))},
    "depth": {"obs/pixels": (torch.uint16, (1, 20, 24), (1, 20, 24))},
    "discrete": {"obs/state": (torch.int64, (1,), (3,))},
    "multi_discrete": {"obs/state": (torch.int64, (2,), (5,))},
    "multi_binary": {"obs/state": (torch.int8, (2, 2), (2, 2))},
    "nested": {
        "obs/front": (torch.uint8, (3, 20, 24), (3, 20, 24)),
        "obs/back": (torch.uint8, (1, 20, 24), (1, 20, 24)),
        "obs/arm/0": (torch.float64, (3,), (3,)),
        "obs/arm/1/grip": (torch.int64, (1,), (3,)),
    },
}


def on(env, **changes):
    return settings(TINY_CARTPOLE, env=env | {"num_envs": 2}, **changes)


@pytest.mark.parametrize("space", STORED)
def test_each_observation_is_stored_in_its_own_dtype_and_trains(space):
    with trainer_for(on(toy("Spaces", observation=space))) as trainer:
        fields, shapes = trainer.collector.buffer.fields, trainer.chain.shapes
        assert {key: (fields[key].dtype, fields[key].shape, shapes[key]) for key in shapes} == STORED[space]
        assert trainer.update().metrics["ratio_error"] < 1e-5


@pytest.mark.parametrize("space", sorted(ACTIONS.keys() - {"tuple"}))
def test_each_action_space_gets_only_actions_that_it_contains(space):
    env = toy("Spaces", action=space) | {"previous_action": True, "previous_reward": True}
    with trainer_for(on(env)) as trainer:  # the environment asserts on its actions
        assert trainer.update().metrics["ratio_error"] < 1e-5


def test_actions_start_where_their_space_starts_and_span_its_bounds():
    assert ActionCodec(ACTIONS["discrete"])(np.array([[0], [2]])).tolist() == [10, 12]
    assert ActionCodec(ACTIONS["multi_discrete"])(np.array([[1, 3]])).tolist() == [[[-4, 4]]]
    actions = np.float32([[-1, -7, -7], [0.5, 7, 7], [9, 0, 0]])
    assert ActionCodec(ACTIONS["box"])(actions).tolist() == [[100, -7, 0], [175, 7, 7], [200, 0, 0]]


def test_images_in_either_channel_order_are_resized_alike():
    image = np.zeros((1, 20, 24, 3), np.uint8)
    image[:, :10, :, 0], image[:, :, ::2, 1] = 200, 100
    last = ObservationCodec(OBSERVATIONS["image_last"], (2, 3))(image)["pixels"]
    first = ObservationCodec(OBSERVATIONS["image_first"], (2, 3))(image.transpose(0, 3, 1, 2))["pixels"]
    assert last.tolist() == first.tolist() == [[[[200] * 3, [0] * 3], [[50] * 3] * 2, [[0] * 3] * 2]]


def test_the_previous_action_and_reward_are_those_of_the_row_before_and_blank_at_a_start():
    env = toy("Scripted", reward=2.5) | {"previous_action": True, "previous_reward": True}
    with trainer_for(on(env)) as trainer:
        rows = trainer.collector.collect(torch.Generator()).read([*trainer.chain.keys, "action", "first"])
        seen = trainer.learner.preprocess_sequences(rows)
    action, reward, first = (
        seen["obs/previous_action"].view(16, 2, 2),
        seen["obs/previous_reward"].view(16, 2),
        rows["first"],
    )
    assert (action[first] == 0).all() and (reward == 2.5 * ~first).all()
    assert torch.equal(action[1:].argmax(-1)[~first[1:]], rows["action"][:-1, :, 0][~first[1:]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (on(toy("Spaces", observation="text")), "observation space Text.* is not supported"),
        (on(toy("Spaces", action="tuple")), "action space Tuple.* is not supported"),
        (on(toy("Spaces", action="box"), learner=TINY_Q), "recurrent_q needs a Discrete"),
        (on({"id": "CartPol-v1"}), "Did you mean: `CartPole`"),
        (on({"id": "CartPole-v1", "kwargs": {"colour": 1}}), "unexpected keyword argument 'colour'"),
    ],
)
def test_what_cannot_work_gets_a_clear_error(values, message):
    with pytest.raises(InputError, match=message):
        rlpipe.run(values)


def test_subprocesses_give_the_same_run():
    here, there = (
        rlpipe.run(on({"id": "CartPole-v1", "subprocesses": apart}), out=str(apart))[0] for apart in (False, True)
    )
    assert outcome(here) == outcome(there)


@pytest.mark.slow
def test_a_crashed_subprocess_is_an_error_and_not_a_hang():
    with pytest.raises(RunError, match="an environment subprocess died"):
        rlpipe.run(on(toy("Scripted", fault="crash", fault_at=20) | {"subprocesses": True}))


def test_an_environments_exception_shows_its_own_lines():
    with pytest.raises(RunError, match=r"(?s)the environment failed.*envs\.py.*the wheels came off"):
        rlpipe.run(on(toy("Scripted", fault="raise")))

"""Uses `Chain` as a training loop of the user's own does."""

import io

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlpipe
from rlpipe import Chain, InputError

FRAMES = spaces.Box(0, 255, (4, 20, 24), np.uint8)
ACTIONS = spaces.Discrete(3)


def frames(*shape, seed=0):
    return torch.randint(256, (*shape, 4, 20, 24), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def rollout(seed=0, **changes):
    done = torch.zeros(5, 2, dtype=torch.bool)
    done[2, 1] = True
    played = {"obs": frames(6, 2, seed=seed), "action": torch.ones(5, 2).long(), "reward": torch.full((5, 2), 2.0)}
    return played | {"done": done} | changes


def warm(*stages, **options):
    chain = Chain(list(stages), FRAMES, ACTIONS, 2, **{"stack": 4} | options)
    chain.warm_up(chain.filter(frames(16)))
    return chain


class Tally(rlpipe.Preprocessor):
    def __init__(self, factor=1.0):
        super().__init__()
        self.factor = factor
        self.rows = 0

    def update_obs(self, obs):
        self.rows += len(obs)

    def preprocess_obs(self, obs):
        return obs * self.factor + self.rows


def test_a_stage_is_a_name_a_map_a_class_or_an_object():
    chain = warm("scale_obs", {"type": "scale_obs", "high": 1 / 255}, Tally, Tally(2), {"type": Tally, "factor": 3})
    out = chain(frames(3))
    assert out.dtype == torch.float32 and out.shape == (3, *chain.obs_shape)
    torch.testing.assert_close(out, ((frames(3).float() + 16) * 2 + 16) * 3 + 16)


def test_a_stage_can_be_set_up_in_a_unit_test():
    class Centre(rlpipe.Preprocessor):
        def setup(self, context):
            self.middle = context.obs_shape[-1] // 2
            self.clock = context.clock

    stage = Centre()
    stage.setup(rlpipe.Context(obs_shape=(4, 84, 84)))
    assert (stage.middle, stage.clock.fraction) == (42, 0)
    clock = rlpipe.Clock(length=100)
    stage.setup(rlpipe.Context((4, 42, 42), clock=clock))
    clock.set(25)
    assert stage.clock.fraction == 0.25


@pytest.mark.parametrize("shape", [(4, 20, 24), (20, 24, 4), (4, 20, 24, 1)])
def test_every_layout_of_a_stack_gives_the_same_frames(shape):
    chain = Chain(["frame_difference"], spaces.Box(0, 255, shape, np.uint8), ACTIONS, 2, stack=4)
    obs = frames(3).movedim(1, -1) if shape[-1] == 4 else frames(3).view(3, *shape)
    assert chain(obs.numpy()).equal(warm("frame_difference")(frames(3)))


def test_a_loaded_state_goes_on_bit_for_bit():
    def make():
        stages = ["standardize_obs", Tally(), "scale_reward", {"type": "rnd", "features": 4}, "fading_blur"]
        return Chain(stages, FRAMES, ACTIONS, 2, stack=4, steps=40)

    def advance(chain, seed):
        return chain.rewards(**rollout(seed)), chain.update(**rollout(seed)), chain(frames(3))

    chain = make()
    chain.warm_up(frames(16))
    advance(chain, 1)
    file = io.BytesIO()
    torch.save(chain.state_dict(), file)
    file.seek(0)
    loaded = make()
    loaded.load_state_dict(torch.load(file))
    for seed in (2, 3):
        torch.testing.assert_close(advance(loaded, seed), advance(chain, seed), rtol=0, atol=0)


def test_a_filter_that_remembers_gives_each_lane_its_own_memory():
    chain = Chain(["trail"], FRAMES, ACTIONS, 2, stack=4)
    bright = torch.full((2, 4, 20, 24), 200, dtype=torch.uint8)
    chain.filter(bright, [True, True])
    goes_on, begins = chain.filter(torch.zeros_like(bright), [False, True])
    assert goes_on[-1].min() > 0 and begins.max() == 0
    with pytest.raises(InputError, match="trail needs the earlier steps"):
        chain.filter(bright)


def test_a_missing_final_observation_never_lets_a_bonus_see_the_next_episode():
    class Brightness(rlpipe.Bonus):
        def bonus(self, transitions):
            return transitions.next_obs[:, :, 0, 0, 0]

    played = rollout(reward=torch.zeros(5, 2))
    corner = played["obs"][:, :, 0, 0, 0].float()
    expected = corner[1:].clone()
    expected[2, 1] = corner[2, 1]
    assert warm(Brightness).rewards(**played).equal(expected)
    expected[2, 1] = 7
    assert warm(Brightness).rewards(**played, final_obs=[torch.full((4, 20, 24), 7).byte()]).equal(expected)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"obs": frames(5, 2)}, r"obs must have the shape \[T \+ 1 = 6, N = 2, 4, 20, 24\]"),
        ({"obs": frames(6, 2) / 255}, "obs must be torch.uint8, not torch.float32"),
        ({"obs": {"pixels": frames(6, 2)}}, "obs must be one array or tensor"),
        ({"reward": torch.zeros(2, 5)}, r"reward must have the shape \[T, N = 2\]"),
        ({"reward": torch.full((5, 2), torch.nan)}, "reward holds a NaN"),
        ({"reward": torch.zeros(5, 2).bool()}, "reward must hold numbers"),
        ({"done": torch.full((5, 2), 0.99)}, "done must hold only true and false"),
        ({"done": torch.zeros(6, 2)}, "done must have the shape"),
        ({"action": torch.full((5, 2), 3)}, "outside the action space"),
        ({"action": torch.zeros(5, 2)}, "action must hold whole numbers"),
        ({"final_obs": frames(2)}, "episodes that ended = 1"),
    ],
)
def test_a_wrong_rollout_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        warm("clip_reward").rewards(**rollout(**changes))


def test_calls_out_of_order_are_refused():
    chain = Chain(["standardize_obs", "scale_reward"], FRAMES, ACTIONS, 2, stack=4)
    with pytest.raises(InputError, match="before warm_up, so standardize_obs has no statistics"):
        chain(frames(1))
    chain.warm_up(frames(8))
    with pytest.raises(InputError, match="warm_up has been called before"):
        chain.warm_up(frames(8))
    with pytest.raises(InputError, match="update was called without rewards"):
        chain.update(**rollout())
    scaled = chain.rewards(**rollout())
    with pytest.raises(InputError, match="rewards was called twice"):
        chain.rewards(**rollout())
    with pytest.raises(InputError, match="update got other rewards"):
        chain.update(**rollout(reward=scaled))
    with pytest.raises(InputError, match="before filter, so edges has not run"):
        Chain(["edges"], FRAMES, ACTIONS, 2, stack=4)(frames(1))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: warm("clip_reward", autoreset="next_step").rewards(**rollout()), 'need autoreset="same_step"'),
        (lambda: warm("scale_obs")(frames()), r"obs must have the shape \[B, 4, 20, 24\]"),
        (lambda: warm("scale_obs", stack=3), "no stack of 3 frames"),
        (lambda: warm("fading_blur"), "Pass steps="),
        (lambda: warm("standardise_obs"), 'Did you mean "standardize_obs"'),
        (lambda: warm(*[Tally()] * 2), "in a chain already"),
        (lambda: warm("life_penalty").rewards(**rollout()), "Pass life_lost="),
        (lambda: warm("scale_obs").to("meta"), "stays on its device"),
        (lambda: Chain("scale_obs", FRAMES, ACTIONS, 2), "stages must be a list"),
        (lambda: Chain([], (4, 20, 24), ACTIONS, 2), "Gymnasium's spaces"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


def test_a_loss_in_parts_takes_the_step_that_the_whole_minibatch_takes():
    class Linear(rlpipe.Bonus):
        def setup(self, context):
            self.weight = torch.nn.Parameter(torch.ones(()))

        def optimizer(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def loss(self, transitions):
            return (self.weight * transitions.obs / 255).square().mean((1, 2, 3))

    def weight_and_loss(rows_at_once):
        stage = Linear()
        stage.rows_at_once = rows_at_once
        chain = warm(stage)
        chain.rewards(**rollout())
        return chain.update(**rollout())["Linear/loss"], stage.weight

    torch.testing.assert_close(weight_and_loss(3), weight_and_loss(None))

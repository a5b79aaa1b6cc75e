import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlpipe import Buffer, Field, SequenceReplay, batch

MASKS = dict.fromkeys(["first", "nonterminal", "valid", "terminated", "truncated"], Field((), torch.bool))


def ring(capacity, lanes=1, stack=1, **extra):
    return Buffer({"obs": Field((), torch.int64, stack=stack), "reward": Field(), **MASKS, **extra}, capacity, lanes)


def step(obs, reward=0.0, **changes):
    plain = {"first": False, "nonterminal": True, "valid": True, "terminated": False, "truncated": False}
    return {"obs": obs, "reward": float(reward), **plain, **changes}


def episode(frames, rewards, ending, lost_lives=()):
    """The rows of one episode. `frames` has one more than `rewards`: the final observation."""
    rows = [
        step(frame, reward, nonterminal=t not in lost_lives)
        for t, (frame, reward) in enumerate(zip(frames, rewards, strict=False))
    ]
    rows[0]["first"] = True
    rows[-1] |= {ending: True, "nonterminal": rows[-1]["nonterminal"] and ending == "truncated"}
    return [*rows, step(frames[-1], nonterminal=False, valid=False)]


def fill(buffer, rows, lane=0):
    for row in rows:
        buffer.add(batch.collate([row]), [lane])
    return buffer


def seeded():
    return torch.Generator().manual_seed(0)


def test_no_window_crosses_the_write_head():
    replay = SequenceReplay(fill(ring(8), map(step, range(12))), length=2, n=1, stride=1)
    windows = {tuple(window) for window in replay.sample(200, seeded())["obs"].T.tolist()}
    assert windows == {(start, start + 1, start + 2) for start in range(4, 10)}


def test_the_final_observation_follows_a_time_limit():
    buffer = fill(ring(16), episode([8, 9], [1], "truncated") + episode([0, 1], [1], "terminated"))
    sample = SequenceReplay(buffer, n=2, gamma=0.5).sample(50, seeded())
    cut = batch.index(
        {key: sample[key] for key in ("obs", "horizon", "discount", "truncated", "terminated")},
        (..., sample["time"] == 0),
    )
    assert (cut["obs"][cut["horizon"][0, 0], 0], cut["discount"][0, 0]) == (9, 0.5)
    assert cut["truncated"][0].all() and not cut["terminated"][0].any()


def test_episodes_shorter_than_a_sequence_are_sampled():
    rows = [row for k in range(12) for row in episode([3 * k, 3 * k + 1, 3 * k + 2], [1, 1], "terminated")]
    sample = SequenceReplay(fill(ring(64), rows), length=8).sample(100, seeded())
    assert set(sample["obs"][:8][sample["mask"]].tolist()) == {frame for frame in range(32) if frame % 3 < 2}


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(0, 3), st.integers(1, 4), st.integers(0, 9))
def test_windows_match_a_plain_list_of_episodes(seed, length, burn_in, n, spare):
    rng, gamma, stack = np.random.default_rng(seed), 0.5, 3
    buffer = ring(burn_in + 2 * length + n + stack + spare, 2, stack, state=Field((), torch.int64, every=length))
    replay = SequenceReplay(buffer, length=length, burn_in=burn_in, n=n, gamma=gamma, alpha=0.5)
    history = [[], []]  # for each row of each lane: its episode, and its position there
    for _ in range(14):
        lane, steps = int(rng.integers(2)), int(rng.integers(1, 8))
        game = {
            "frames": rng.integers(1000, size=steps + 1).tolist(),
            "rewards": rng.integers(-3, 4, size=steps).tolist(),
            "ending": str(rng.choice(["terminated", "truncated"])),
            "lost_lives": set(np.flatnonzero(rng.random(steps) < 0.2).tolist()),
        }
        fill(buffer, [row | {"state": len(history[lane]) + t} for t, row in enumerate(episode(**game))], lane)
        history[lane] += [(game, t) for t in range(steps + 1)]
        if not replay.ready:
            continue
        sample = replay.sample(3, seeded())
        replay.update_priorities(sample, torch.from_numpy(rng.random(3)))
        for b, (start, own) in enumerate(zip(sample["time"].tolist(), sample["lane"].tolist(), strict=True)):
            window = history[own][start : start + burn_in + length + n]
            stacks = [[game["frames"][max(t - back, 0)] for back in (2, 1, 0)] for game, t in window]
            assert (sample["obs"][:, b].tolist(), sample["state"][b]) == (stacks, start)
            for position, (game, t) in enumerate(window[burn_in : burn_in + length]):
                ends = game["lost_lives"] | ({len(game["rewards"]) - 1} if game["ending"] == "terminated" else set())
                end = min([t + n, len(game["rewards"]), *(last + 1 for last in ends if last >= t)])
                returns = sum(gamma**k * reward for k, reward in enumerate(game["rewards"][t:end]))
                discount = 0 if end - 1 in ends or end == t else gamma ** (end - t)
                found = [sample[key][position, b].item() for key in ("returns", "discount", "horizon", "mask")]
                assert found == [returns, discount, end - t, end > t]


def test_sampling_waits_for_the_minimum_fill():
    buffer = fill(ring(32), map(step, range(9)))
    replay = SequenceReplay(buffer, min_fill=10)
    with pytest.raises(RuntimeError, match="needs 10 rows"):
        replay.sample(1, seeded())
    fill(buffer, [step(9)])
    assert replay.ready


def test_windows_are_drawn_in_proportion_to_priority_and_weighted_against_it():
    replay = SequenceReplay(fill(ring(200), map(step, range(101))), alpha=0.5)
    sample = replay.sample(3000, seeded())
    replay.update_priorities(sample, torch.where(sample["time"] < 50, 1.0, 9.0))
    sample = replay.sample(8000, seeded(), beta=1)
    assert (sample["time"] >= 50).float().mean() == pytest.approx(0.75, abs=0.02)
    torch.testing.assert_close(sample["weight"], torch.where(sample["time"] < 50, 1, 1 / 3))


def test_a_late_priority_neither_revives_a_window_nor_hits_its_successor():
    buffer = fill(ring(8), map(step, range(8)))
    replay = SequenceReplay(buffer, alpha=1)
    stale = replay.sample(64, seeded())
    fill(buffer, map(step, range(8, 20)))
    replay.sample(1, seeded())
    replay.update_priorities(stale, torch.full((64,), 1e6))
    sample = replay.sample(200, seeded())
    assert set(sample["time"].tolist()) == set(range(12, 19)) and (sample["weight"] == 1).all()


def test_rewards_stay_raw_and_are_preprocessed_before_they_are_summed():
    replay = SequenceReplay(fill(ring(8), [step(t, 5) for t in range(8)]), n=2, gamma=1)
    sample = replay.sample(4, seeded(), rewards=lambda rows: rows["reward"].sign())
    assert (sample["reward"] == 5).all() and (sample["returns"] == 2).all()


def test_two_players_learn_nim_by_self_play_from_one_buffer():
    """Take 1 or 2 sticks; who takes the last wins. A player's row closes when the opponent has replied."""
    buffer, rng, generator = ring(64, lanes=2, action=Field((), torch.int64)), np.random.default_rng(0), seeded()
    replay, q = SequenceReplay(buffer, gamma=1), torch.zeros(8, 2)
    for _ in range(300):
        sticks, player, moves = int(rng.integers(3, 8)), 0, [[], []]
        while sticks > 0:
            action = int(rng.integers(2) if rng.random() < 0.3 else q[sticks].argmax())
            if moves[player]:
                buffer.add(batch.collate([{key: step(0)[key] for key in ("reward", *list(MASKS)[1:])}]), [player])
            buffer.write(batch.collate([{"obs": sticks, "action": action, "first": not moves[player]}]), [player])
            moves[player].append(action)
            sticks, player = sticks - action - 1, 1 - player
        for lane in (0, 1):
            ending = step(0, -1 if lane == player else 1, nonterminal=False, terminated=True)
            buffer.add(batch.collate([{key: ending[key] for key in ending.keys() - {"obs", "first"}}]), [lane])
            fill(buffer, [step(0, nonterminal=False, valid=False, action=0)], lane)
        sample = replay.sample(16, generator)
        target = sample["returns"][0] + sample["discount"][0] * q[sample["obs"][1]].amax(1)
        taken = sample["obs"][0][sample["mask"][0]], sample["action"][0][sample["mask"][0]]
        q[taken] += 0.05 * (target[sample["mask"][0]] - q[taken])
    assert buffer.cursor[0] > buffer.cursor[1]
    assert (q.argmax(1)[[2, 4, 5, 7]] + 1).tolist() == [2, 1, 2, 1]  # leave a multiple of three

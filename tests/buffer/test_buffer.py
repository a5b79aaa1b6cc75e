import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlpipe import Buffer, Field

FRAMES = {"frame": Field((1,), torch.uint8, stack=4), "first": Field((), torch.bool)}


def row(frame, first=False):
    return {"frame": torch.tensor([[frame]], dtype=torch.uint8), "first": torch.tensor([first])}


def at(buffer, time, lane=0, key="frame"):
    return buffer.read(torch.tensor(time), torch.tensor(lane), [key])[key].tolist()


def test_a_stack_repeats_the_first_frame_and_is_the_same_for_acting_and_learning():
    buffer, acted = Buffer(FRAMES, 8, 1), []
    for frame in (1, 2, 3, 7, 8):
        buffer.write(row(frame, first=frame in (1, 7)))
        acted.append(buffer.current(["frame"])["frame"][0].tolist())
        buffer.advance()
    assert acted == [[1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 2, 3], [7, 7, 7, 7], [7, 7, 7, 8]]
    assert at(buffer, range(5)) == acted


@given(st.lists(st.tuples(st.integers(0, 1), st.booleans()), max_size=60), st.integers(4, 12))
def test_stacks_match_a_plain_list_as_lanes_advance_on_their_own_and_wrap(moves, capacity):
    buffer, episodes, stacks = Buffer(FRAMES, capacity, 2), [[], []], [[], []]
    for frame, (lane, first) in enumerate(moves):
        episodes[lane] = [frame] if first else [*episodes[lane], frame]
        stacks[lane].append((episodes[lane][:1] * 3 + episodes[lane])[-4:])
        buffer.add(row(frame, first), [lane])
    for lane in (0, 1):
        oldest = len(stacks[lane]) - capacity + 3 if len(stacks[lane]) > capacity else 0
        assert buffer.oldest()[lane] == oldest
        assert [at(buffer, time, lane) for time in range(oldest, len(stacks[lane]))] == stacks[lane][oldest:]


def test_colour_frames_are_joined_along_their_channels():
    buffer = Buffer({"frame": Field((3, 1, 1), stack=2), "first": FRAMES["first"]}, 4, 1)
    for frame in torch.arange(6.0).view(2, 1, 3, 1, 1):
        buffer.add({"frame": frame, "first": torch.tensor([False])})
    assert torch.tensor(at(buffer, 1)).flatten().tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"fraem": torch.zeros(1, 1)}, KeyError, "unknown field 'fraem'"),
        ({"frame": torch.zeros(1, 1)}, TypeError, "must be torch.uint8, not torch.float32"),
        ({"frame": torch.zeros(1, dtype=torch.uint8)}, ValueError, r"shape \[1, 1\], not \[1\]"),
        ({"frame": [[1]]}, TypeError, "must be a tensor"),
    ],
)
def test_a_wrong_write_is_an_error_and_writes_nothing(wrong, error, message):
    buffer = Buffer(FRAMES, 8, 1)
    with pytest.raises(error, match=message):
        buffer.write({"first": torch.tensor([True]), **wrong})
    with pytest.raises(KeyError, match=r"lacks \['frame', 'first'\]"):
        buffer.advance()


def test_rows_that_are_gone_or_yet_to_come_cannot_be_read():
    buffer = Buffer(FRAMES, 8, 1)
    for frame in range(12):
        buffer.add(row(frame))
    assert at(buffer, 7) == [4, 5, 6, 7]
    with pytest.raises(IndexError, match="overwritten"):
        at(buffer, 6)
    with pytest.raises(IndexError, match="not been written"):
        at(buffer, 12)


def test_a_rollout_that_is_not_complete_cannot_be_sampled():
    buffer = Buffer(FRAMES, 8, 2)
    for lane in (0, 0, 1):
        with pytest.raises(RuntimeError, match="not complete"):
            buffer.rollout(2)
        buffer.add(row(lane), [lane])
    with pytest.raises(RuntimeError, match=r"hold \[2, 1\] of 2"):
        buffer.rollout(2)
    buffer.add(row(5), [1])
    assert buffer.rollout(2).read(["frame"])["frame"][..., -1].tolist() == [[0, 1], [0, 5]]


def test_state_is_stored_at_chunk_starts_only():
    buffer = Buffer({"state": Field((), every=4)}, 16, 1)
    for time in range(22):
        buffer.add({"state": torch.tensor([float(time)])})
    assert buffer.nbytes == 4 * 4
    assert at(buffer, [8, 12, 16, 20], key="state") == [8, 12, 16, 20]
    with pytest.raises(IndexError, match="multiples of 4"):
        at(buffer, 13, key="state")


def test_a_stored_tensor_keeps_no_graph():
    buffer = Buffer({"value": Field()}, 2, 1)
    buffer.add({"value": torch.ones(1, requires_grad=True) * 2})
    assert not buffer.rollout(1).read(["value"])["value"].requires_grad

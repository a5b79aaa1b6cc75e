"""benchmarks/faults.py tries every point of every scene."""

import pytest

from support.crashes import try_every_point


@pytest.mark.slow
def test_after_a_kill_during_an_overwrite_the_same_command_ends_as_an_unbroken_one():
    assert try_every_point("overwrite-changed", "kill", stride=7) > 100


@pytest.mark.parametrize("how", ["kill", "error"])
@pytest.mark.slow
def test_after_a_fault_at_any_point_of_an_evaluation_it_can_be_done_again(how):
    assert try_every_point("evaluation", how) > 6

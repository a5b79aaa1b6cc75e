"""benchmarks/faults.py tries every scene, with errors as well as kills."""

import pytest

from support.crashes import try_every_point


@pytest.mark.parametrize(
    ("scene", "how"), [("overwrite-changed", "kill"), ("evaluation", "kill"), ("evaluation", "error")]
)
def test_after_a_fault_at_any_point_the_same_command_ends_as_an_unbroken_one(scene, how):
    assert try_every_point(scene, how) >= (100 if "overwrite" in scene else 6)

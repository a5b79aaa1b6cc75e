"""Work that is done in a second process gives what it would in this one. Only a program without torch forks."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlpipe.system.machine import usable_cores
from support import ROOT

pytestmark = pytest.mark.skipif(usable_cores() < 2, reason="One core does all the work in one process.")


def printed_by(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return done.stdout.split()


@pytest.mark.parametrize(
    ("trouble", "is_done_aside"),
    [
        ("pass", True),
        ("warnings.warn('the user should see this')", False),
        ("os.environ['SET_BY_A_PLUGIN'] = '1'", False),
        ("assert os.getpid() == caller", False),
        ("os.getpid() == caller or os._exit(9)", False),
    ],
)
def test_work_that_has_any_other_effect_than_its_result_is_done_again_by_the_caller(trouble, is_done_aside):
    program = f"""
import os, warnings
from rlpipe.system.aside import done_aside
caller = os.getpid()
def work():
    {trouble}
    return os.getpid()
with done_aside(work) as result:
    print(result() != caller)
"""
    assert printed_by(program) == [str(is_done_aside)]


def test_runs_that_two_processes_read_equal_those_that_one_reads():
    shutil.copytree(ROOT / "tests/fixtures/evaluated", Path("study"))
    program = """
import os, rlpipe
from rlpipe.sources import run_folder
forks = []
os.register_at_fork(before=lambda: forks.append(1))
alone = rlpipe.load_results("study", settings=True)
run_folder._WORTH_A_SECOND_PROCESS = 2
shared = rlpipe.load_results("study", settings=True)
are_equal = all(str(list(alone[name])) == str(list(shared[name])) for name in alone)  # as text, since NaN != NaN
print(len(forks), len(set(alone["variant"])), are_equal)
"""
    assert printed_by(program) == ["1", "3", "True"]

"""Goes from a plan and scores to verdicts, and to the runs to train next.

It takes plain data, reads no file, and needs only NumPy and SciPy:

    plan = Plan(Arm("baseline", games), (Arm("mine", games),), seeds=(1, 2, 3, 4), looks=plan_looks(4))
    scores = {"baseline": {"pong": {1: -3.0, ...}, ...}, "mine": ...}
    references = {"pong": Reference(random=-20.7, human=14.6), ...}
    while runs := next_runs(plan, "mine", scores, references):
        ...  # train them, and add their scores
    print(judge(plan, "mine", scores, references))
"""

from rlpipe.verdict.change import Reference
from rlpipe.verdict.judge import judge, next_runs
from rlpipe.verdict.looks import Look, plan_looks
from rlpipe.verdict.plan import Arm, Plan, RunKey
from rlpipe.verdict.result import Verdict

__all__ = ["Arm", "Look", "Plan", "Reference", "RunKey", "Verdict", "judge", "next_runs", "plan_looks"]

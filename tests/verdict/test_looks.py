import pytest

from rlpipe.verdict import plan_looks
from rlpipe.verdict.interval import ALPHA


@pytest.mark.parametrize("max_seeds", [2, 3, 4, 5, 6, 10, 20, 100])
@pytest.mark.parametrize("have", [0, 1, 3, 7])
def test_the_looks_of_a_study_share_the_five_percent(max_seeds, have):
    looks = plan_looks(max_seeds, have)
    counts = [look.seeds for look in looks]
    assert sum(look.alpha for look in looks) == pytest.approx(ALPHA, abs=1e-5)
    assert counts == sorted(set(counts)) and counts[0] >= max(2, have) and counts[-1] == max(max_seeds, have)


def test_looks_that_were_taken_stay_when_the_study_grows():
    looks = plan_looks(10)
    assert [look.seeds for look in looks] == [3, 5, 10]
    assert plan_looks(20, 10, looks) == (*looks, (20, 0.005))
    early = plan_looks(20, 3, looks)
    assert early[0] == looks[0] and sum(look.alpha for look in early) == pytest.approx(ALPHA, abs=1e-5)


def test_a_known_baseline_allows_a_look_at_one_seed():
    assert plan_looks(4, from_one_seed=True) == ((1, 0.00625), (2, 0.00625), (4, 0.0375))

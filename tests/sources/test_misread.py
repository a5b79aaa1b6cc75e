"""Logs and tables that are easy to misread give the right scores, or a refusal that names the cause."""

import json
from pathlib import Path

import numpy as np
import pytest

from rlpipe import InputError
from rlpipe.comparison.study import Study
from rlpipe.sources.load import read_sources
from support import cli

CLEAN = """\
variant,game,seed,step,score
ppo,alien,1,1000,900
ppo,alien,2,1000,1100
idea,alien,1,1000,1500
idea,alien,2,1000,1700
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def write_monitor(path, episodes):
    lines = [f"{score},{length},{second}\n" for second, (score, length) in enumerate(episodes)]
    return write(path, '#{"t_start": 0}\nr,l,t\n' + "".join(lines))


def study_of(source, **options):
    return Study(read_sources([source]), **options)


def finals(source):
    study = study_of(source)
    return {cell: study.raw(*cell).tolist() for cell in study.cells}


def test_a_seed_that_stopped_early_is_left_out_and_named():
    lines = ["variant,game,seed,step,score"]
    for variant, seed in [(variant, seed) for variant in ("baseline", "idea") for seed in (1, 2, 3)]:
        end = 10 if (variant, seed) == ("idea", 2) else 80
        lines += [f"{variant},alien,{seed},{1000 * row},{300 + 10 * row + seed}" for row in range(1, end + 1)]
    write("runs.csv", "\n".join(lines))
    assert len(finals("runs.csv")["idea", "alien"]) == 2
    assert "idea/alien/seed-2 (10k of 80k steps)" in cli("compare", "runs.csv").output


def test_a_log_that_ends_less_than_one_episode_early_counts():
    write_monitor("logs/ppo/UpNDown/seed1/0.monitor.csv", [(3000, 1000)] * 100)
    write_monitor("logs/ppo/UpNDown/seed2/0.monitor.csv", [(45000, 13000)] * 7)
    write_monitor("logs/ppo/UpNDown/seed3/0.monitor.csv", [(3000, 1000)] * 60)
    study = study_of("logs", steps=100_000)
    assert study.raw("ppo", "up_n_down").tolist() == [3000, 45000] and "seed-3" in study.omissions[0]


def test_a_column_of_lengths_is_added_up_if_the_episodes_are_numbered_and_refused_if_not():
    lengths = np.random.default_rng(0).integers(200, 400, 100)
    write("a/Breakout/1.csv", "episode,steps,reward\n" + "".join(f"{i},{n},{i % 7}\n" for i, n in enumerate(lengths)))
    (run,) = read_sources(["a/Breakout/1.csv"])
    assert run.episodes["step"].tolist() == lengths.cumsum().tolist()
    write("b/Breakout/1.csv", "steps,reward\n" + "".join(f"{n},{i % 7}\n" for i, n in enumerate(lengths)))
    with pytest.raises(InputError, match='the values of "steps"'):
        read_sources(["b/Breakout/1.csv"])


def test_dreamers_rows_of_whole_points_at_uneven_frames_are_episodes():
    entry = {"task": "atari_alien", "method": "dreamer", "seed": 0}
    entry |= {"xs": [90e3, 200e3, 310e3, 370e3, 385e3, 400e3], "ys": [200, 300, 400, 500, 600, 1900]}
    assert finals(write("scores.json", json.dumps([entry]))) == {("dreamer", "alien"): [1000]}


@pytest.mark.parametrize(("score", "warns"), [(11, True), (300, False)])
def test_a_log_far_below_random_play_brings_a_warning(score, warns):
    write_monitor("logs/ppo/SpaceInvaders/seed1/0.monitor.csv", [(score, 200)] * 50)
    assert ("clipped rewards, or single lives" in " ".join(study_of("logs").omissions)) == warns


def test_the_interval_of_the_optimality_gap_stays_within_what_is_possible():
    gap = study_of(write("ppo.json", '{"Breakout": [45, 210, 380]}')).aggregate("optimality_gap", "ppo")
    assert gap.value == gap.low == 0 and gap.high == pytest.approx(1 + 1.7 / (30.5 - 1.7))


def test_a_further_column_that_tells_two_runs_apart_is_named():
    write("scores.csv", "variant,game,seed,lr,step,score\nppo,pong,1,0.1,100,20\nppo,pong,1,0.2,100,-20\n")
    with pytest.raises(InputError, match="lr"):
        finals("scores.csv")


def test_normalised_scores_of_games_where_random_play_scores_little_need_their_scale():
    scores = {"Pong": [1.1, 1.0], "Breakout": [3.5, 4.1], "Boxing": [6.2, 7.0], "Freeway": [0.9, 1.05]}
    write("ppo.json", json.dumps(scores))
    assert "--scale" in cli("report", "ppo.json").stderr
    pong = read_sources(["ppo.json"], {"scale": {None: "normalized"}})[0]
    assert pong.episodes["score"][-1] == pytest.approx(-20.7 + 1.1 * 35.3)


def test_a_column_about_rewards_that_is_no_score_is_refused():
    write("history.csv", "global_step,charts/reward_scale\n100,0.5\n200,0.7\n")
    with pytest.raises(InputError, match="reward_scale"):
        read_sources(["history.csv"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN + "Total,,,,5200\n", "totals"),
        (CLEAN.replace("score\n", "score\n,,,steps,points\n"), "units"),
        (CLEAN + "idea,alien,3,1000,\n", "without a score"),
    ],
    ids=["totals", "units", "empty"],
)
def test_a_table_with_a_row_that_is_no_data_gives_the_clean_scores_and_says_so(text, said):
    assert finals(write("saved.csv", text)) == finals(write("clean.csv", CLEAN))
    assert said in " ".join(study_of("saved.csv").omissions)

"""Whatever the parsers are given, they return a result or raise an InputError."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlpipe import InputError
from rlpipe.config.games import all_games, find_game, parse_game
from rlpipe.config.numbers import parse_number
from rlpipe.rundir.log import Log, read_log
from rlpipe.sources.load import read_sources

PIECES = [
    *"0123456789.,;|\t\n\r\"'-+e_k#{}() \0",
    "nan",
    "inf",
    "1e999",
    "9" * 400,
    "\u0663",
    "\u00b2",
    "\ufeff",
    "é",
    "±",
]
NOISE = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
SAMPLES = {
    "table.csv": "variant,game,seed,step,score\na,pong,1,10,1.5\na,pong,1,20,-2\nb,Qbert,x,1k,3\n",
    "0.monitor.csv": '#{"t_start": 1.5, "env_id": "Pong-v5"}\nr,l,t\n1,4,1.5\n2,8,2\n3,4,1\n',
    "progress.csv": "time/total_timesteps,rollout/ep_rew_mean\n10,1.5\n20,\n",
    "chart.csv": '"Step","a - return","a - return__MIN","b - return"\n"1","2","2",""\n"2","","","3"\n',
    "paper.csv": "Game,A,B\nPong,1.5 (2),-\nQbert,3,4\n",
    "pong.json": json.dumps([{"Iteration": step, "Value": 1.5, "Agent": "A"} for step in range(2)]),
    "scores.json": json.dumps({"A": {"Pong": [1.5, 2], "Qbert": [300]}, "B": {"Pong": 3}}),
    "history.csv": ",global_step,charts/episodic_return\n0,10,1.5\n1,20,\n2,30,2\n",
    "episodes.csv": "step,score,length,truncated,env,seconds\n8,1.5,2,0,1,0.25\n12,2,3,1,0,0.5\n",
}


@st.composite
def mutations(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(NOISE) + text[start + draw(st.sampled_from([0, 1, 2, 5, 30])) :]
    return text


def is_read(name, text):
    """Returns whether the file is accepted, once what was read from it has been checked."""
    (path := Path(name)).write_bytes(text.encode())
    try:
        if name == "episodes.csv":
            before = read_log(path).get("score", np.empty(0))
            Log(path, ("step", "score"), 10**20)
            assert read_log(path)["score"] == pytest.approx(before)
        else:
            for run in read_sources([name]):
                assert np.isfinite(run.episodes["score"]).all() and (np.diff(run.episodes["step"]) >= 0).all()
    except InputError:
        return False
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused_and_both_happen(name):
    outcomes = []

    @settings(max_examples=120)
    @given(mutations(SAMPLES[name]))
    def attempt(text):
        outcomes.append(is_read(name, text))

    attempt()
    assert is_read(name, SAMPLES[name]) and 3 <= sum(outcomes) < len(outcomes)


@example("Q*bert")
@given(st.one_of(NOISE, st.text(max_size=10)))
def test_any_text_as_a_number_or_a_game(text):
    number = parse_number(text)
    assert number is None or not math.isnan(number)
    if find_game(text):
        assert parse_game(text)[0] == find_game(text) in all_games()
    else:
        with pytest.raises(InputError):
            parse_game(text)


@given(st.one_of(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(2**62), 2**62)))
def test_a_number_reads_back_as_python_writes_it(number):
    assert type(number)(parse_number(repr(number))) == number

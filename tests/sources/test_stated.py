"""Readers take what a file and its path state, say what they assumed, and refuse what is ambiguous."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from rlpipe import InputError
from rlpipe.comparison.study import Study
from rlpipe.scores.human import reference_scores
from rlpipe.sources.facts import assumptions
from rlpipe.sources.load import read_sources
from support import cli, rows


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_events(folder, points, tag="charts/episodic_return", suffix="", clock=0):
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder, filename_suffix=suffix) as writer:
        for second, (step, score) in enumerate(points, start=clock):
            writer.add_scalar(tag, score, step, walltime=1e9 + second)


def finals(*sources, **stated):
    """Returns the final scores of each variant on each game."""
    study = Study(read_sources(sources, {fact: {None: value} for fact, value in stated.items()}))
    return {cell: study.raw(*cell).tolist() for cell in study.cells}


def assumed(*sources):
    return " ".join(assumptions(read_sources(sources)))


def progress(points):
    return "time/total_timesteps,rollout/ep_rew_mean\n" + "".join(f"{step},{score}\n" for step, score in points)


def test_where_the_counter_begins_again_the_last_row_logged_is_the_last():
    write("ppo/Pong_1/progress.csv", progress([(100, -21), (200, -15), (300, -10), (100, 5), (200, 18)]))
    (run,) = read_sources(["ppo"])
    assert run.episodes["step"].tolist() == [100, 200, 300, 400, 500]
    assert finals("ppo") == {("ppo", "pong"): [18]} and "the steps are added up" in assumed("ppo")


def test_where_the_counter_goes_back_to_a_checkpoint_the_later_rows_count():
    write("ppo/Pong_1/progress.csv", progress([(100, 1), (200, 2), (300, 3), (400, 4), (300, 5)]))
    (run,) = read_sources(["ppo"])
    assert run.episodes["score"].tolist() == [1, 2, 5] and "the run was resumed" in assumed("ppo")


@pytest.mark.parametrize("layout", ["tb/PongNoFrameskip-v4/{}", "tb/Pong/{}"])
def test_stable_baselines3s_numbered_folders_are_variants_below_their_game(layout):
    for folder, score in (("PPO_1", 20), ("DQN_2", -20), ("PPO_3", 19)):
        write_events(layout.format(folder), [(100, 0), (200, score)], "rollout/ep_rew_mean")
    assert finals("tb") == {("DQN", "pong"): [-20], ("PPO", "pong"): [20, 19]}
    assert "differ only in their last number are seeds" in assumed("tb")


def test_two_logs_are_not_seeds_of_one_variant_unless_something_says_so():
    for folder, score in (("ppo", 20), ("dqn", -20)):
        write(f"logs/{folder}/progress.csv", progress([(100, score)]))
    assert finals("logs", game="pong") == {("dqn", "pong"): [-20], ("ppo", "pong"): [20]}
    assert finals("mine=logs/dqn", "mine=logs/ppo", game="pong") == {("mine", "pong"): [-20, 20]}


@pytest.mark.parametrize("clock", [0, 100], ids=["side by side", "one after the other"])
def test_event_files_that_share_a_folder_and_both_start_are_two_runs(clock):
    write_events("runs/ppo/Breakout", [(100, 3), (2000, 30)], suffix="a")
    write_events("runs/ppo/Breakout", [(100, 0), (2000, 1)], suffix="b", clock=clock)
    assert sorted(finals("runs")["ppo", "breakout"]) == [1, 30]


@pytest.mark.parametrize(("scale", "human"), [("normalized", 1), ("percent", 100)])
def test_scores_that_may_be_normalised_are_refused_until_a_flag_says(scale, human):
    write("t.csv", f"Game,Ours\nAlien,{0.3 * human}\nAssault,{1.5 * human}\nQbert,{0.4 * human}\nPong,{0.8 * human}\n")
    result = cli("report", "t.csv")
    assert result.exit_code == 2 and "ambiguous" in result.stderr and "--scale normalized" in result.stderr
    for (_, game), (score,) in finals("t.csv", scale=scale).items():
        low, high = reference_scores()[game]
        assert (score - low) / (high - low) == pytest.approx(
            {"alien": 0.3, "assault": 1.5, "qbert": 0.4, "pong": 0.8}[game]
        )
    assert finals("t.csv", scale="raw")["Ours", "alien"] == [0.3 * human]


def test_a_column_of_percentages_states_its_scale():
    write("t.csv", "Game,Ours\nPong,100%\nBreakout,0%\n")
    found = finals("t.csv")
    assert found["Ours", "pong"] == pytest.approx([14.6]) and found["Ours", "breakout"] == pytest.approx([1.7])


@pytest.mark.parametrize(
    ("folder", "game", "protocol"),
    [
        ("Breakout-v5", "breakout", None),
        ("ALE/Breakout-v5", "breakout", "sticky"),
        ("ALE-Pong-v5", "pong", "sticky"),
        ("MinAtar/Breakout-v0", "MinAtar/Breakout-v0", None),
    ],
)
def test_an_ids_namespace_decides_the_game_and_the_protocol(folder, game, protocol):
    write_events(f"runs/{folder}__ppo__1__1700000000", [(100, 3)])
    (run,) = read_sources(["runs"])
    assert (run.game, run.protocol) == (game, protocol)


def test_the_zoos_folder_of_an_ale_id_is_its_game():
    Path("logs/ppo/ALE-Pong-v5_1").mkdir(parents=True)
    np.savez("logs/ppo/ALE-Pong-v5_1/evaluations.npz", timesteps=[100], results=[[1, 3]], ep_lengths=[[9, 9]])
    assert finals("logs") == {("ppo", "pong"): [2]}


def test_a_history_that_pandas_saved_is_one_run():
    write("mine/Breakout.csv", ",global_step,charts/episodic_return,_runtime\n0,100,1.0,3\n1,200,,4\n2,3000,7.0,5\n")
    assert finals("mine/Breakout.csv") == {("mine", "breakout"): [7]}


@pytest.mark.parametrize(
    "text",
    [
        "|          | DQN |\n|:---------|----:|\n| Pong     | 19.5 |\n| Breakout | 310.2 |\n",
        ",DQN\nPong,19.5\nBreakout,310.2\n",
        "Game,Source,DQN\nPong,table 2,19.5\nBreakout,our rerun,310.2\n",
        "DQN,Game\n19.5,Pong\n310.2,Breakout\n",
    ],
    ids=["a blank corner", "one agent", "a column of text", "a moved column"],
)
def test_a_papers_table_however_it_is_laid_out(text):
    write("t.md", text)
    assert finals("t.md") == {("DQN", "pong"): [19.5], ("DQN", "breakout"): [310.2]}


@pytest.mark.parametrize(
    "text",
    [
        "global_step,a - return,b - return\n100,1,\n2000,5,7\n",
        "global_step,a - return,notes,b - return\n100,1,odd,\n2000,5,,7\n",
        "a - return,b - return,global_step\n1,,100\n5,7,2000\n",
    ],
    ids=["as exported", "an added column", "a moved column"],
)
def test_an_edited_export_from_wandb_has_the_same_scores(text):
    write("Pong.csv", text)
    assert finals("Pong.csv") == {("a", "pong"): [5], ("b", "pong"): [7]}


def test_each_games_seeds_in_json_are_reported():
    write("DER.json", json.dumps({"Pong": [1, 2, 6], "Breakout": [10, 20, 30]}))
    write("all.json", json.dumps({"A": {"Pong": [1, 2]}, "B": {"Pong": [3, 4]}}))
    assert finals("DER.json") == {("DER", "pong"): [1, 2, 6], ("DER", "breakout"): [10, 20, 30]}
    assert finals("all.json") == {("A", "pong"): [1, 2], ("B", "pong"): [3, 4]}
    assert cli("report", "all.json").exit_code == 0
    assert [float(row["score"]) for row in rows(Path("report/scores.csv"))] == [1, 2, 3, 4]


@pytest.mark.parametrize("data", [{"lr": 0.1}, [1, 2], [{"Iteration": 0}], {"Pong": ["high"]}, {"Pong": [[1]]}, 3, {}])
def test_other_json_is_refused_with_what_was_expected(data):
    write("scores.json", json.dumps(data))
    with pytest.raises(InputError, match=r'rlpipe reads {"Pong": \[a score for each seed\]'):
        read_sources(["scores.json"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ppo/Pong_1/progress.csv", progress([(100, 1), (200, 2)])),
        ("ppo/Pong_1/0.monitor.csv", '#{"t_start": 1, "env_id": "Pong-v5"}\nr,l,t\n1,4,1\n2,400,2\n'),
        ("ppo.json", '{"Pong": [2]}'),
        ("t.csv", "variant,game,seed,step,score\nppo,pong,1,10,2\n"),
        ("t.csv", "Game,ppo\nPong,2\n"),
        ("Pong.csv", "global_step,ppo - return\n100,2\n"),
    ],
)
def test_a_gzipped_file_reads_as_the_plain_one(name, text):
    write(name, text)
    Path(f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert finals(name) == finals(f"{name}.gz") == {("ppo", "pong"): [2]}
    Path(f"{name}.gz").write_bytes(gzip.compress(text.encode())[:-12])
    with pytest.raises(InputError, match="gz"):
        read_sources([f"{name}.gz"])


def test_gzipped_events_and_evaluations_are_found_in_a_folder():
    write_events("a/ppo/Pong_1", [(100, 2)])
    Path("b/ppo/Pong_1").mkdir(parents=True)
    np.savez("b/ppo/Pong_1/evaluations.npz", timesteps=[100], results=[[1, 3]])
    for file in list(Path().glob("*/ppo/Pong_1/*")):
        Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert finals("a") == finals("b") == {("ppo", "pong"): [2]}


@pytest.mark.parametrize("name", ["evaluations.npz", "events.out.tfevents.1", "pong.json", "progress.csv", "t.csv.gz"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256)), b"\x1f\x8b\x08" + b"\xff" * 40], ids=len)
def test_no_bytes_give_a_raw_exception(name, content):
    Path(name).write_bytes(content)
    result = cli("report", name)
    assert result.exit_code == 2 and name in result.stderr


def test_a_code_fence_and_the_two_encodings_of_an_accent_change_nothing():
    write("t.csv", "```csv\nvariant,game,seed,step,score\ncaf\u00e9,pong,1,10,1\ncafe\u0301,pong,2,10,2\n```\n")
    assert finals("t.csv") == {("caf\u00e9", "pong"): [1, 2]}

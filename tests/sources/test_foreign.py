"""Other programs' results. Where a program can be installed, it writes the files itself."""

import csv
import io
import json
from pathlib import Path

import gymnasium
import pytest

import rlpipe
from rlpipe import InputError
from rlpipe.comparison.study import Study
from rlpipe.config.games import find_game
from rlpipe.errors import ResultWarning
from rlpipe.reports.caveats import caveats
from rlpipe.sources.facts import assumptions
from rlpipe.sources.load import read_sources
from support import ROOT, cli, rows

FOLDER = Path("logs/ppo/run_1")


def monitor(name, games, env_id="PongNoFrameskip-v4", start=100):
    """`games` are pairs of a score and a time."""
    (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    lines = ["#" + json.dumps({"t_start": start, "env_id": env_id}), "r,l,t", *(f"{r},40,{t}" for r, t in games)]
    (FOLDER / name).write_text("\n".join(lines) + "\n")


def column(name, *sources, **facts):
    return rlpipe.load_results(*sources, **facts)[name].tolist()


@pytest.mark.parametrize(
    ("written", "game"),
    {
        "Montezuma's Revenge": "montezuma_revenge",
        "MONTEZUMA\u2019S REVENGE": "montezuma_revenge",
        "Ms. Pac-Man": "ms_pacman",
        "Q*Bert": "qbert",
        "H.E.R.O.": "hero",
        "Up and Down": "up_n_down",
        "Up'n Down": "up_n_down",
        "Yars' Revenge": "yars_revenge",
        "James Bond 007": "jamesbond",
        "Pitfall!": "pitfall",
        "atari_kung_fu_master": "kung_fu_master",
        "MinAtar/Breakout-v1": None,
    }.items(),
)
def test_a_game_is_known_as_papers_spell_it(written, game):
    assert find_game(written) == game


@pytest.mark.parametrize("other", ["eval.monitor.csv", "eval/0.monitor.csv", "monitor.csv", "test_0.monitor.csv"])
def test_only_the_training_environments_make_the_curve(other):
    monitor("0.monitor.csv", [(1, 1), (2, 3)])
    monitor(other, [(100, 2)])
    with pytest.warns(ResultWarning, match=other):
        assert column("score", "logs") == [1, 2]
    assert column("score", FOLDER / other) == [100]


def test_a_folder_may_hold_several_runs():
    monitor("seed1.monitor.csv", [(1, 1)])
    monitor("seed2.monitor.csv", [(2, 1)])
    monitor("qbert.monitor.csv", [(300, 1)], "QbertNoFrameskip-v4")
    assert (column("seed", "logs"), column("game", "logs")) == ([1, 1, 2], ["qbert", "pong", "pong"])


def test_a_file_without_rows_decides_nothing_and_an_old_one_is_named():
    monitor("0.monitor.csv", [], "Breakout-v4", start=1)
    (FOLDER / "2.monitor.csv").touch()
    monitor("1.monitor.csv", [(5, 2)])
    assert [column(name, "logs") for name in ("game", "step", "seconds")] == [["pong"], [10], [2]]
    monitor("3.monitor.csv", [(9, 2)], start=1)
    with pytest.warns(ResultWarning, match="3.monitor.csv ended before 1.monitor.csv began"):
        column("score", "logs")


def test_files_whose_clocks_restart_merge_stretch_by_stretch():
    monitor("0.monitor.csv", [(1, 1), (3, 2), (5, 3), (7, 1), (9, 2)])
    assert column("score", "logs") == [1, 3, 5, 7, 9] and column("seconds", "logs") == [1, 2, 3, 4, 5]
    monitor("1.monitor.csv", [(2, 1.5), (4, 2.5), (6, 0.5), (8, 1.5)])
    assert column("score", "logs") == list(range(1, 10))


def test_a_monitor_file_that_was_sorted_by_score_is_read_by_the_clock():
    monitor("0.monitor.csv", [(9, 4), (8, 2), (7, 5), (6, 3), (5, 1)])
    with pytest.warns(ResultWarning, match="has been sorted"):
        assert column("score", "logs") == [5, 8, 6, 9, 7]


@pytest.mark.parametrize(
    ("delimiter", "quoting"), [(",", csv.QUOTE_MINIMAL), (";", csv.QUOTE_MINIMAL), ("\t", csv.QUOTE_ALL)]
)
def test_a_resaved_monitor_file_reads_as_it_did(delimiter, quoting):
    monitor("0.monitor.csv", [(1.5, 1.25), (-2, 2)], start=100.5)
    path, before = FOLDER / "0.monitor.csv", str(rlpipe.load_results("logs"))
    header, *table = csv.reader(io.StringIO(path.read_text()))
    table = [[cell.replace(".", "," if delimiter == ";" else ".") for cell in row] for row in table]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([[*header, ""], *table])
    assert str(rlpipe.load_results("logs")) == before


def test_what_a_log_does_not_say_is_printed_and_can_be_stated():
    monitor("0.monitor.csv", [(1, 1), (2, 2)], env_id=None)
    assert assumptions(read_sources(["logs"])) == [
        "Assumed for ppo: all is of one environment, since none is named (--game NAME).",
        "Assumed for ppo: the log counts agent steps (--unit steps, frames, or a number of agent steps).",
    ]
    assert column("step", "a=logs", "b=logs", unit={"b": "frames"}) == [40, 80, 10, 20]
    result = cli("report", "mine=logs", "--game", "Ms. Pac-Man", "--unit", "mine=frames")
    assert "Assumed" not in result.stdout
    assert [(row["game"], row["step"]) for row in rows(Path("report/scores.csv"))] == [("ms_pacman", "20")]
    monitor("0.monitor.csv", [(1, 1), (2, 2)])
    assert column("step", "logs") == [10, 20] and column("step", "logs", unit="steps") == [40, 80]
    for facts in ({"game": "qbert"}, {"unit": {"other": "frames"}}, {"unit": "days"}, {"rows": "games"}):
        with pytest.raises(InputError):
            column("step", "logs", **facts)


def test_rows_that_may_be_averages_are_pointed_out():
    Path("t.csv").write_text("variant,game,seed,step,score\na,pong,1,1M,40\na,pong,1,2M,80\na,pong,1,3M,120\n")
    study = Study(read_sources(["t.csv"]))
    assert "--rows averages" in "".join(caveats(study)) and "each row is one episode" in "".join(study.assumed)
    study = Study(read_sources(["t.csv"], {"rows": {None: "averages"}}))
    assert study.raw("a", "pong") == [120] and "--rows" not in "".join(caveats(study) + study.assumed)


def test_all_that_stable_baselines3_writes_is_read():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common import callbacks, logger
    from stable_baselines3.common.monitor import Monitor

    folder = Path("logs/a2c/CartPole-v1_7")
    folder.mkdir(parents=True)
    env, other = (Monitor(gymnasium.make("CartPole-v1"), str(folder / name)) for name in ("0", "eval"))
    model = sb3.A2C("MlpPolicy", env, n_steps=50, seed=0, device="cpu")
    model.set_logger(logger.configure(str(folder), ["csv", "tensorboard"]))
    judge = callbacks.EvalCallback(other, eval_freq=100, n_eval_episodes=2, log_path=str(folder), verbose=0)
    model.learn(200, callback=judge, log_interval=1)
    model.logger.close()
    games = env.get_episode_rewards()

    def final(source):
        (run,) = read_sources([str(source)])
        assert run.name == "a2c/CartPole-v1/seed-7"
        return Study([run], last=1000).score(run)

    assert read_sources(["logs"])[0].episodes["score"].tolist() == games
    for source in ("logs", folder / "progress.csv", *folder.glob("events.*")):
        assert final(source) == pytest.approx(sum(games) / len(games))
    assert final(folder / "evaluations.npz") == judge.last_mean_reward
    assert column("step", folder / "evaluations.npz") == [100, 200]


def test_cleanrls_events_are_games_and_a_resume_takes_over():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    for suffix, steps in (("a", (100, 200, 300)), ("b", (300, 400))):
        with SummaryWriter("runs/BreakoutNoFrameskip-v4__ppo_atari__3__1700000000", filename_suffix=suffix) as writer:
            for step in steps:
                writer.add_scalar("charts/episodic_return", step / 100 + (suffix == "b"), step)
                writer.add_scalar("charts/SPS", 9, step)
    (run,) = read_sources(["runs"])
    assert (run.name, run.episodes["score"].tolist(), run.end) == ("ppo_atari/breakout/seed-3", [1, 2, 4, 5], 400)
    assert Study([run]).score(run) == 5


def test_dopamines_runs_follow_one_another():
    points = [(agent, step, value + step) for agent in "AB" for value in (0, 10) for step in range(3)]
    Path("spaceinvaders.json").write_text(json.dumps([{"Agent": a, "Iteration": i, "Value": v} for a, i, v in points]))
    study = Study(read_sources(["."]))
    assert study.raw("B", "space_invaders").tolist() == [2, 12] and {run.end for run in study.runs} == {750_000}


@pytest.mark.parametrize(("agent", "message"), [("dqn.", "one variant"), (None, "names no agent")])
def test_a_slip_in_an_agents_name_does_not_split_its_run(agent, message):
    points = [{"Agent": name, "Iteration": step, "Value": 1} for step, name in enumerate(["DQN", " DQN", agent])]
    Path("pong.json").write_text(json.dumps(points))
    assert message in cli("plot", "pong.json").stderr


def test_dopamines_published_file_has_six_agents_of_five_runs():
    if not (path := ROOT.parent / "shared/data/dopamine/Pong.json").exists():
        pytest.skip("needs Dopamine's baselines")
    study = Study(read_sources([str(path)]))
    last = [row["Value"] for row in json.loads(path.read_text()) if (row["Agent"], row["Iteration"]) == ("DQN", 19)]
    assert [len(runs) for runs in study.cells.values()] == [5] * 6 and study.raw("DQN", "pong").tolist() == last


def test_a_chart_exported_from_wandb():
    names = [f"Pong-v5__ppo__{seed}__170" for seed in (1, 2)]
    metrics = [f"{metric}{end}" for metric in ("_step", "charts/episodic_return") for end in ("", "__MIN", "__MAX")]
    table = [["global_step", *(f"{name} - {metric}" for name in names for metric in metrics)]]
    table += [[800, *[0] * 3, *[-21] * 3, *[""] * 6], [900, *[""] * 6, *[0] * 3, *[-20] * 3]]
    with Path("wandb_export.csv").open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(table)
    found = [column(name, "wandb_export.csv") for name in ("variant", "game", "seed", "step", "score")]
    assert found == [["ppo"] * 2, ["pong"] * 2, [1, 2], [800, 900], [-21, -20]]


@pytest.mark.parametrize(
    "text",
    [
        'Game,DQN,Ours\nPong,19.5,-\nMontezuma\'s Revenge,0,"2,500"\nMedian,79%,90%\n',
        "Table 3\nGAME;DQN;Ours\nPong;19,5 (1,2);N/A\nMontezuma Revenge;0;2.500 ± 12\n",
        "| Game | DQN | **Ours** |\n|--|--|--|\n| Pong | **19.5** | |\n| MontezumaRevenge | 0 | 2,500 |\n",
        ",DQN,Ours\nPong,19.5,\nmontezuma_revenge,0,2500\n",
    ],
    ids=lambda _: "",
)
def test_a_papers_table(text):
    Path("paper.csv").write_text(text)
    found = [column(name, "paper.csv") for name in ("variant", "game", "score")]
    assert found == [["DQN", "DQN", "Ours"], ["pong", *["montezuma_revenge"] * 2], [19.5, 0, 2500]]
    assert column("step", "paper.csv", budget="50M") == [50_000_000] * 3


def test_a_papers_table_is_reported_beside_logs_at_any_budget():
    monitor("0.monitor.csv", [(1, 1), (2, 2), (3, 3)])
    Path("paper.csv").write_text("Game,DQN\nPong,19.5\n")
    result = cli("report", "logs", "paper.csv", "--steps", 20)
    assert [row["score"] for row in rows(Path("logs/report/scores.csv"))] == ["2.0", "19.5"]
    assert "DQN: unknown" in result.stderr and "--budget" in result.stdout
    assert "frames, 4 to an agent step" in Path("logs/report/index.html").read_text()

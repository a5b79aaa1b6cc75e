"""The baseline's runs that come with rlpipe are used wherever they are valid, and nowhere else."""

import json
import shutil
from pathlib import Path

import pytest

import rlpipe
from rlpipe.comparison.study import read_study
from rlpipe.config.commands import StudyOptions
from rlpipe.config.experiment import read_experiment
from rlpipe.config.games import SUITES
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.config.schema import Config
from rlpipe.learners.ppo import PPO
from rlpipe.rundir.plans import read_history
from rlpipe.sources.stored import read_stored_runs
from rlpipe.studies import stored_check
from rlpipe.verdict import Look
from support import ROOT, cli, rows

PRESETS = ("screen", "confirm")
TINY = {
    "extends": "screen",
    "sweep": {"env.game": ["amidar", "qbert"]},
    "env": {"num_envs": 1, "size": 24, "max_frames": 500},
    "network": {"encoder": {"channels": [4, 4, 4], "hidden": 8}},
    "learner": {"rollout": 64, "minibatch": 64, "epochs": 1},
    "warmup_steps": 8,
    "steps": 128,
    "threads": 1,
}


@pytest.fixture(scope="module")
def tiny_table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("presets")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        patch.setattr("rlpipe.session.train_run.draw_curve", lambda folder: None)
        from store_runs import store

        rlpipe.run(TINY, overrides={"sweep.seed": [1001, 1002, 1003, 1004]}, out=folder, quiet=True)
        store([str(folder)], folder / "screen.csv", renew_checks=True)
    return folder / "screen.csv"


@pytest.fixture
def table(tiny_table, monkeypatch):
    """Stands in for the package's table."""
    Path("package").mkdir()
    monkeypatch.setattr("rlpipe.studies.stored_baseline.PRESET_FOLDER", Path("package"))
    monkeypatch.setattr("rlpipe.launch.duration.time_a_step", lambda config, cores: 1)
    return Path(shutil.copy(tiny_table, "package"))


def write_idea(**changes):
    Path("idea.yaml").write_text(json.dumps(TINY | {"variants": {"mine": {"learner": {"lr": 0.01}}}} | changes))
    return "idea.yaml"


def test_a_table_gives_back_every_episode_of_its_runs(tiny_table):
    stored = rlpipe.load_results(tiny_table)
    trained = rlpipe.load_results(tiny_table.parent / "experiment")
    assert len(stored["score"]) >= 8
    assert all(list(stored[column]) == list(trained[column]) for column in ("game", "seed", "step", "score"))


def test_only_the_idea_is_trained_and_the_study_keeps_its_own_copy_of_the_baseline(table):
    printed = cli("compare", write_idea(), "--max-seeds", 2).stdout
    assert "The baseline's 8 runs come with rlpipe, so only mine is trained." in printed
    assert "Round 1 of at most 2: 2 runs of mine." in printed and not Path("results/idea/baseline").exists()

    table.unlink()
    shutil.move("results/idea", "moved")
    (found,) = rlpipe.compare("moved")
    assert str(found) in printed and found.baseline_runs == 8
    assert "Missing seeds" not in cli("report", "moved").stderr
    assert "8 stored runs that came with rlpipe" in Path("moved/report/index.html").read_text()
    assert sum(row["variant"] == "baseline" for row in rows(Path("moved/report/scores.csv"))) == 8
    assert "baseline (stored with rlpipe, 4 seeds)" in [
        text.get_text() for text in rlpipe.plot("moved").legends[0].texts
    ]


def test_one_seed_is_a_whole_study_against_stored_runs_and_can_go_on(table):
    assert "It judges once, after 1 seed." in cli("compare", write_idea(), "--max-seeds", 1, "--dry-run").stdout
    (first,) = rlpipe.compare("idea.yaml", max_seeds=1)
    assert (first.runs, first.baseline_runs) == (2, 8)
    (entry,) = read_history(Path("results/idea")).entries
    assert entry.plan.looks == (Look(seeds=1, alpha=0.05),)

    (second,) = rlpipe.compare("idea.yaml", max_seeds=2)
    assert (first.verdict, second.runs) == ("undecided", 4)


@pytest.mark.parametrize("setting", ["learner.gamma=0.9", "env.game=qbert"])
def test_one_seed_is_refused_before_training_where_it_could_not_be_judged(table, setting):
    result = cli("compare", write_idea(), "--max-seeds", 1, "--set", setting)
    assert result.exit_code == 2 and "Raise compare.max_seeds to 2 or more." in result.stderr
    assert not Path("results").exists()


def test_the_device_the_threads_and_a_choice_among_the_games_are_no_obstacle(table):
    result = cli("compare", write_idea(threads=2, device="cpu", sweep={"env.game": ["qbert", "pong"]}), "--dry-run")
    assert "4 runs come with rlpipe. It has none on pong, and is trained there." in result.stdout


def test_a_study_of_more_seeds_than_are_stored_says_that_it_trains_the_rest(table):
    printed = cli("compare", write_idea(), "--dry-run", "--max-seeds", 6).stdout
    assert "8 runs come with rlpipe. More are trained if the study needs more seeds." in printed
    assert "At most 16 runs to train" in printed  # six seeds of the idea and two of the baseline, on two games


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--set", "learner.gamma=0.9"], "they have other settings (learner.gamma: 0.99 there, 0.9 here)"),
        (["--set", "steps=256"], "they have other settings (steps: 128 there, 256 here)"),
        (["--set", "env.game=pong"], "they are of other games"),
        (["--score", "eval"], "the score is eval"),
    ],
)
def test_a_baseline_that_differs_is_trained_and_the_command_says_why(table, flags, reason):
    result = cli("compare", write_idea(), "--dry-run", *flags)
    assert f"the baseline is trained here. Its stored runs cannot be used: {reason}" in result.stderr
    assert "come with rlpipe" not in result.stdout and "It judges after 2, then 4 seeds" in result.stdout


@pytest.mark.parametrize("damage", [lambda text: text[:-40], lambda text: text.replace("qbert,1002,", "qbert,1009,")])
def test_a_damaged_table_is_never_used(table, damage):
    table.write_text(damage(table.read_text()))
    result = cli("compare", write_idea(), "--dry-run")
    assert "screen.csv is damaged" in result.stderr and "At least 8 runs to train" in result.stdout


def test_a_table_with_the_line_ends_of_windows_is_whole(tiny_table):
    Path("screen.csv").write_bytes(tiny_table.read_bytes().replace(b"\n", b"\r\n"))
    assert read_stored_runs(Path("screen.csv")).text == read_stored_runs(tiny_table).text


def test_code_that_trains_otherwise_makes_the_table_stale(table, monkeypatch):
    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda self, rollout, step, generator: learn(self, rollout, 0, generator))
    result = cli("compare", write_idea(), "--dry-run")  # the schedules now stand still, which no first update shows
    assert "this machine does not reproduce them, since a miniature of its recipe has lr" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_the_packages_runs_serve_for_the_three_line_file(preset, monkeypatch):
    """If this fails, a change has made the stored runs stale. CONTRIBUTING.md says what to do."""
    monkeypatch.setattr("rlpipe.launch.duration.time_a_step", lambda config, cores: 1)
    Path("idea.yaml").write_text(f"extends: {preset}\nvariants:\n  mine: {{preprocessors: [..., symlog_obs]}}\n")
    result = cli("compare", "idea.yaml", "--dry-run")
    assert result.stderr == "" and "runs come with rlpipe, so only mine is trained" in result.stdout
    assert "At least 8 runs to train" in result.stdout and "At most 32 runs" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "game"), [(preset, game) for preset in PRESETS for game in SUITES[preset]])
def test_the_packages_runs_start_as_todays_code_would_on_every_game(preset, game):
    table = read_stored_runs(PRESET_FOLDER / f"{preset}.csv")
    first = next(run for run in table.runs if run.game == game)
    here = stored_check.trace_start(Config.of(first.record.settings))
    assert stored_check.first_difference(table.checks["starts"][game], here) is None


@pytest.mark.parametrize(("preset", "count"), [("screen", 32), ("confirm", 8)])
def test_the_packages_table_is_small_and_has_the_same_unbroken_row_of_seeds_on_every_game(preset, count):
    path = PRESET_FOLDER / f"{preset}.csv"
    runs = read_stored_runs(path).runs
    seeds = range(1001, 1001 + len(runs) // 8)
    assert [(run.game, run.seed) for run in runs] == [(game, seed) for game in SUITES[preset] for seed in seeds]
    assert len(seeds) >= count
    assert path.stat().st_size < 500_000


def test_the_games_of_screen_and_confirm_are_apart_and_among_those_of_atari_100k():
    assert len({*SUITES["screen"], *SUITES["confirm"]} & set(SUITES["atari100k"])) == 16


def test_confirm_is_the_whole_recipe_on_the_games_that_were_set_aside():
    configs = [spec.config for spec in read_experiment({"extends": "confirm"})]
    (usual,) = read_experiment({"extends": "sprint2", "env": {"game": configs[0].env.game}})
    assert [config.env.game for config in configs] == SUITES["confirm"]
    assert configs[0].model_copy(update={"variant": usual.config.variant}) == usual.config


@pytest.mark.parametrize(("outcome", "is_advised"), [("worse", True), ("equivalent", False)])
def test_a_screen_that_finds_a_change_points_to_confirm(table, monkeypatch, outcome, is_advised):
    monkeypatch.setattr("rlpipe.studies.rounds.verdicts", lambda study: [rlpipe.Verdict("mine", "baseline", outcome)])
    printed = cli("compare", write_idea(), "--max-seeds", 2).stdout
    assert f"mine against baseline: {outcome}" in printed and ("write `extends: confirm`" in printed) == is_advised


def test_a_published_table_gives_the_verdict_of_the_folders_that_it_replaces(table, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from publish_study import publish

    rlpipe.compare(write_idea(), overrides={"compare.max_seeds": 2})
    cli("eval", "results/idea", "--episodes", 2)
    publish(Path("results/idea"), Path("published/idea"))
    assert not list(Path("published").rglob("run.json"))
    (ours,) = rlpipe.compare("published/idea")
    (theirs,) = rlpipe.compare("results/idea")
    assert (ours.runs, ours.baseline_runs, ours.games, ours.notes) == (4, 8, theirs.games, theirs.notes)

    def evaluated(folder):
        scores = read_study([folder], StudyOptions(score="eval"))
        return {(run.game, run.seed): scores.score(run) for run in scores.runs}

    assert evaluated("published/idea") == evaluated("results/idea") != {}

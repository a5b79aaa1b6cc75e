import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.agent.conditions import under
from rlpipe.agent.play import evaluating
from support import TINY_CARTPOLE, TINY_FRAMES, assembled, cli, outcome, rows, settings, toy

# A game lasts and pays as many steps as the condition says.
STUDY = settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[8]) | {"num_envs": 4}, steps=128, sweep={"seed": [1, 2]})
SHORT = {"env": {"kwargs": {"lengths": [2]}}}
SHIFT = "import rlpipe\nclass Shift(rlpipe.Augmentation):\n    def augment(self, obs): return obs + {}\n"


def with_conditions(values, **conditions):
    return settings(values, evaluation={"episodes": 2, "conditions": conditions})


def saved(folder):
    return json.loads((folder / "eval.json").read_text())


@pytest.fixture
def played(monkeypatch):
    from rlpipe.agent import score_checkpoint as task

    calls, play = [], task.play_episodes
    monkeypatch.setattr(task, "play_episodes", lambda *args, **options: calls.append(args[1]) or play(*args, **options))
    return calls


def test_conditions_join_a_finished_study_and_nothing_is_played_twice(played, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    folders = rlpipe.run(STUDY)
    before = outcome(folders[0])
    assert "rlpipe eval" in cli("report", "results", "--score", "eval").stderr
    rlpipe.run(with_conditions(STUDY, short=SHORT), overrides={"threads": 2})
    assert outcome(folders[0]) == before and "threads: 1" in (folders[0] / "config.yaml").read_text()

    cli("eval", "results")
    assert played == [2] * 4 and [(each["condition"], each["lengths"]) for each in saved(folders[1])] == [
        ("default", [8, 8]),
        ("short", [2, 2]),
    ]
    assert cli("eval", "results").stdout.count("played before") == 4 and len(played) == 4
    for flags in (["--episodes", 1], ["--greedy"], ["--seed", 1]):
        cli("eval", folders[0], "--condition", "default", *flags)
    assert len(played) == 7

    rlpipe.run(with_conditions(STUDY, short={"env": {"kwargs": {"lengths": [4]}}}))
    cli("eval", folders[0])
    assert len(played) == 8 and "had other settings" in cli("report", "results", "--score", "eval").stderr
    cli("eval", "results")
    cli("report", "results", "--condition", "short", "-o", "out")
    assert [float(row["score"]) for row in rows(Path("out/scores.csv"))] == [4, 4]
    assert [row["value"] for row in rows(Path("out/robustness.csv")) if row["metric"] == "kept"] == ["0.5"]
    assert 'Did you mean "short"' in cli("report", "results", "--condition", "shrot").stderr
    assert 'Did you mean "short"' in cli("eval", "results", "--condition", "shrot").stderr


def test_a_perturbation_in_a_file_travels_with_the_run_and_an_edit_is_played_anew(played):
    values = with_conditions(settings(TINY_CARTPOLE, steps=64), moved={"perturb": ["shift.py:Shift"]})
    for amount in (1, 2):
        Path("shift.py").write_text(SHIFT.format(amount))
        (folder,) = rlpipe.run(values)
        Path("shift.py").unlink()
        assert cli("eval", folder).exit_code == 0
    assert len(played) == 3 and not Path("results/.trash").exists()


def test_perturbing_comes_once_a_frame_before_any_filter_and_stays_within_the_dtype():
    Path("shift.py").write_text(SHIFT.format(100.6))
    Path("halve.py").write_text(
        "import rlpipe\nclass Halve(rlpipe.FrameFilter):\n    def filter(self, x): return x // 2\n"
    )
    values = with_conditions(
        settings(TINY_FRAMES, preprocessors=["halve.py:Halve", ...]), a={"perturb": ["shift.py:Shift"]}
    )
    with evaluating(under(assembled(values), "a"), 1, seed=0) as (collector, generator):
        frames = []
        for _ in range(2):
            collector.collect(generator)
            ((key, frame),) = ((k, v) for k, v in collector._groups[0].tracker.now.items() if k != "first")
            frames.append(np.minimum(frame.astype(int) + 101, 255) // 2)
        assert collector.buffer.current([key])[key].tolist() == np.concatenate(frames, 1).tolist()


def test_a_protocol_brings_all_its_settings_and_other_keys_stay():
    values = with_conditions({"env": {"game": "pong", "size": 42}}, s={"env": {"protocol": "sticky", "noop_max": 3}})
    config = rlpipe.config.experiment.read_experiment(values)[0].config
    env = config.evaluation.conditions["s"].applied_to(config.env)
    assert (env.sticky_actions, env.fire_reset, env.noop_max, env.size) == (0.25, False, 3, 42)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"env": {"stack": 3}}, r"changes the observations from \w+ \[2, 20, 24\] of uint8 to \w+ \[3, 20, 24\]"),
        ({"env": {"kwargs": {"action": "box"}}}, "changes the actions from 3 to 3 continuous"),
        ({"env": {"game": "pong"}}, "use init_from"),
        ({"env": {"stak": 3}}, 'Did you mean "stack"'),
        ({"pertrub": []}, 'Did you mean "perturb"'),
        ({"perturb": ["scale_obs"]}, "not an Augmentation"),
        ({"perturb": [{"type": "gaussian_noise", "sd": 1}]}, 'Did you mean "std"'),
        ({}, "changes nothing"),
    ],
)
def test_a_condition_that_cannot_be_played_is_refused_before_training(condition, message):
    with pytest.raises(InputError, match=message):
        rlpipe.run(with_conditions(TINY_FRAMES, odd=condition))
    assert not Path("results").exists()


def test_a_condition_that_does_nothing_is_pointed_out_and_a_bad_one_stops_eval_before_any_game(capsys, played):
    (folder,) = rlpipe.run(
        with_conditions(
            settings(TINY_FRAMES, steps=32), faint={"perturb": ["gaussian_noise"]}, same={"env": {"stack": 2}}
        )
    )
    warned = capsys.readouterr().err
    assert '"faint" hardly perturbs' in warned and '"same" is the same as training' in warned
    before, _, after = (folder / "config.yaml").read_text().rpartition("stack: 2")
    (folder / "config.yaml").write_text(f"{before}stack: 3{after}")
    assert "changes the observations" in cli("eval", "results").stderr and not played


def test_a_milestone_is_the_run_as_it_was_then_and_can_be_reported_on(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    values = settings(TINY_CARTPOLE, learner__anneal_steps=256, checkpoint={"keep_every_steps": 100})
    (folder,), (short,) = rlpipe.run(values), rlpipe.run(settings(values, steps=128), out="short")
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["step-100.pt", "step-200.pt"]
    kept, twin = rlpipe.load_agent(folder / "checkpoints/step-100.pt"), rlpipe.load_agent(short)
    torch.testing.assert_close(kept.learner.state_dict(), twin.learner.state_dict(), rtol=0, atol=0)
    cli("eval", "results", "--steps", 100)
    cli("eval", "results", "--episodes", 11)
    cli("report", "results", "--score", "eval", "--steps", 100, "-o", "out")
    assert float(rows(Path("out/scores.csv"))[0]["score"]) == np.mean([game.score for game in twin.evaluate()])
    assert "keep_every_steps" in cli("eval", "results", "--steps", 50).stderr
    rlpipe.run(settings(values, checkpoint={}, steps=64), overwrite=True)
    assert not (folder / "checkpoints").exists() and len(list(Path("results/.trash").rglob("step-*.pt"))) == 2


@pytest.mark.slow
def test_jobs_play_the_same_games_and_a_damaged_run_stops_no_other():
    folders = rlpipe.run(settings(TINY_CARTPOLE, steps=64, sweep={"seed": [1, 2, 3]}))
    (folders[0] / "checkpoint.pt").write_text("cut")
    result = cli("eval", "results", "--jobs", 2, "--episodes", 2)
    assert result.exit_code == 1 and "seed-1" in result.stderr
    for folder in folders[1:]:
        assert saved(folder)[0]["scores"] == [game.score for game in rlpipe.load_agent(folder).evaluate(2)]


def test_eval_and_a_loaded_agent_play_as_the_evaluation_section_says(played):
    evaluation = {"every_steps": 999, "episodes": 3, "greedy": True}
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, steps=64, evaluation=evaluation))
    assert "3 episodes (greedy)" in cli("eval", folder).stdout
    agent = rlpipe.load_agent(folder)
    assert agent.evaluate() == agent.evaluate(3, greedy=True) != agent.evaluate(3, greedy=False)

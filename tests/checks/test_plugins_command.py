import re
from pathlib import Path

import pytest

import rlpipe
from rlpipe.cli.authoring import KINDS
from support import TINY_FRAMES, TINY_PONG, cli, kinds, plugins, settings

SMALL = ["--set", "env.size=20"]


@pytest.mark.parametrize(
    ("plugin", "verdict", "found", "detail"),
    [
        ("InPlace", "FAIL", "leaves its input alone", "in place"),
        ("LearnsWhileApplying", "FAIL", "changes state only in update_*", "self.mean"),
        ("Noisy", "FAIL", "draws no random numbers", "preprocess_obs"),
        ("RarelyNoisy", "FAIL", "draws no random numbers", "preprocess_rew"),
        ("BatchCentred", "FAIL", "treats each sample on its own", "preprocess_obs"),
        ("BatchScaledReward", "FAIL", "treats each sample on its own", "preprocess_rew"),
        ("NoEpsilon", "FAIL", "gives finite outputs", "constant screen"),
        ("NoRewardEpsilon", "FAIL", "gives finite outputs", "preprocess_rew"),
        ("KeepsAnObject", "FAIL", "survives a checkpoint", "self.box"),
        ("MakesCpuTensor", "FAIL", "stays on its device", "torch.ones"),
        ("ConvolvesWithCpuKernel", "FAIL", "stays on its device", "conv2d"),
        ("ReadsBack", "warn", "stays on its device", "self.top.item()"),
        ("Misspelt", "FAIL", "spells its hooks right", "Rename it to preprocess_obs"),
        ("NearMiss", "FAIL", "spells its hooks right", "process_obs"),
        ("WrongBase", "FAIL", "defines the hook of its kind", "rlpipe.Augmentation"),
        ("ShiftsWhenTraining", "FAIL", "does not wait for training mode", "rlpipe.Augmentation"),
        ("WithDropout", "FAIL", "does not wait for training mode", "rlpipe.Augmentation"),
        ("Unchanged", "FAIL", "draws anew for each sample", "as it is"),
        ("Blank", "warn", "draws anew for each sample", "the same change every time"),
        ("OneDraw", "FAIL", "draws anew for each sample", "the whole batch"),
        ("FromNumpy", "FAIL", "draws from torch's generator only", "NumPy"),
        ("CountsResets", "FAIL", "keeps reset rows out of its state", "self.mean"),
        ("ScalesInPlace", "FAIL", "leaves its input alone", "transitions.obs"),
        ("NeedsRam", "FAIL", "runs", "env.observe"),
        ("WrongOptimizer", "FAIL", "learns by its loss", "changes no parameter"),
        ("Means", "FAIL", "changes state only in update_*", "self.frames"),
    ],
)
def test_each_fault_is_found_under_its_own_property_with_a_fix(plugin, verdict, found, detail):
    result = cli("plugins", "check", f"support.{'kinds' if hasattr(kinds, plugin) else 'plugins'}:{plugin}", *SMALL)
    assert result.stdout.count("  FAIL  ") <= 1, "one cause must not fail a second property"
    first = re.search(r"  (FAIL|warn)  (.*)\n((?: {10}.*\n)+)", result.stdout)
    assert (result.exit_code, first[1], first[2]) == (int(verdict == "FAIL"), verdict, found)
    assert detail in first[3] and "Fix: " in first[3]


def test_options_come_through_set_and_a_wrong_one_is_bad_input():
    result = cli("plugins", "check", "standardize_obs", "--set", "per=channel", *SMALL)
    assert result.exit_code == 0 and re.search(
        r"cost per 1,000 frames: preprocess_obs \S+ ms, update_obs", result.stdout
    )
    result = cli("plugins", "check", "standardize_obs", "--set", "pre=channel")
    assert result.exit_code == 2 and 'Did you mean "per"' in result.stderr


def test_a_users_own_test_can_call_the_checks():
    env = {"game": "space_invaders", "size": 20}
    assert not any(
        "FAIL" in rlpipe.check_preprocessor(each, env=env) for each in (plugins.WithBatchNorm, kinds.Innocent)
    )
    with pytest.raises(AssertionError, match="FAIL  leaves its input alone"):
        rlpipe.check_preprocessor(plugins.InPlace(), env=env)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_and_its_experiment_work_as_written(kind):
    assert cli("plugins", "new", "My-Idea", "--kind", kind).exit_code == 0
    report = cli("plugins", "check", "my_idea.py:MyIdea", *SMALL).stdout
    assert report.count("\n  pass") == report.count("\n") - 1 >= 8
    frames = ["--set=env.id=support.envs:Spaces-v0", "--set=env.kwargs.observation=grey", "--set=env.stack=4"]
    if kind == "ram":
        frames = SMALL
    short = ["--set=env.num_envs=2", "--set=steps=32", "--set=learner.rollout=16", "--set=warmup_steps=32"]
    result = cli("run", "my_idea.yaml", *frames, *short)
    assert (result.exit_code, result.stderr) == (0, "")
    assert {path.parts[2] for path in Path().glob("results/my_idea/*/*/seed-1")} == {"baseline", "my_idea"}


def test_a_new_plugin_never_replaces_a_file():
    Path("my_idea.py").write_text("mine")
    assert cli("plugins", "new", "my_idea").exit_code == cli("plugins", "new", "../up").exit_code == 2
    assert Path("my_idea.py").read_text() == "mine"


def test_preview_shows_each_stage_and_a_runs_own_statistics():
    chain = [{"type": "crop", "top": 4}, "standardize_obs", "clip_reward"]
    Path("exp.yaml").write_text(str(settings(TINY_PONG, preprocessors=chain)))
    cli("run", "exp.yaml")
    for source, title in (("exp.yaml", "random play"), ("results/exp", "the agent of step 128")):
        assert cli("plugins", "preview", source, "-o", "preview.svg").exit_code == 0
        picture = Path("preview.svg").read_text()
        assert all(
            text in picture for text in (title, ">crop<", ">standardize_obs<", "4 × 20 × 24", "after clip_reward")
        )
        assert picture.count("<image") == 3 * (4 + 1)  # with a colour bar


def test_preview_shows_a_bonus_that_depends_on_reward_statistics():
    Path("exp.yaml").write_text("extends: sprint2\nenv: {game: breakout}")
    assert cli("plugins", "preview", "exp.yaml", "-o", "preview.svg").exit_code == 0
    picture = Path("preview.svg").read_text()
    assert ">adaptive_life_penalty<" in picture and "from 0 to 0<" not in picture


def test_preview_shows_each_kind_and_no_row_twice():
    chains = {"filtered": ["edges", ...], "shifted": [..., "random_shift"], "curious": [..., "count_bonus"]}
    variants = {name: {"preprocessors": chain} for name, chain in ({"baseline": [...]} | chains).items()}
    Path("exp.yaml").write_text(str(settings(TINY_FRAMES, variants=variants)).replace("Ellipsis", "..."))
    assert cli("plugins", "preview", "exp.yaml", "-o", "preview.svg").exit_code == 0
    labels = {"raw": 2, "scale_obs": 2, "edges": 1, "random_shift": 1, "draw 4": 1, "count_bonus": 1, "reward": 1}
    assert {label: Path("preview.svg").read_text().count(f">{label}<") for label in labels} == labels


@pytest.mark.parametrize(
    "plugin", [plugins.PlainAttribute, plugins.PlainCounter, plugins.KeepsCpuTensor, kinds.CountsInADict]
)
def test_state_in_plain_attributes_passes_every_check(plugin):
    report = rlpipe.check_preprocessor(plugin, env={"game": "space_invaders", "size": 20})
    assert "pass  survives a checkpoint" in report and "pass  stays on its device" in report


def test_preview_gives_each_channel_of_a_filter_a_labelled_row_of_its_frames():
    Path("mine.py").write_text(
        "import rlpipe, torch\n"
        "class Both(rlpipe.FrameFilter):\n"
        "    def filter(self, frames):\n"
        "        return torch.cat([frames, 255 - frames], 1)\n"
    )
    Path("exp.yaml").write_text(str(settings(TINY_PONG, preprocessors=["mine.py:Both"])))
    assert cli("plugins", "preview", "exp.yaml", "-o", "preview.svg").exit_code == 0
    picture = Path("preview.svg").read_text()
    assert picture.count(">channel 0<") == picture.count(">channel 1<") == 1
    assert picture.count("<image") == 3 * (4 + 1)  # with a colour bar

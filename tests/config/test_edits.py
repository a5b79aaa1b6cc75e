from pathlib import Path

import pytest

from rlpipe import InputError
from rlpipe.config.experiment import read_experiment
from rlpipe.config.merge import parse_assignment
from rlpipe.system.devices import CPU
from rlpipe.train.build import assemble
from support import TINY_FRAMES, cli, settings

SPRINT = ["life_penalty", "standardize_obs", "frame_difference", "clip_reward"]
MINE = "import rlpipe\nclass Mask(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs):\n        return obs / 2\n"


def specs(text, *assignments):
    Path("study.yaml").write_text(text)
    return read_experiment(Path("study.yaml"), map(parse_assignment, assignments))


def names(config):
    return [stage.type.rpartition(":")[2] for stage in config.preprocessors]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("..., {remove: frame_difference}", ["life_penalty", "standardize_obs", "clip_reward"]),
        ("..., {remove: [life_penalty, clip_reward]}", SPRINT[1:3]),
        ("..., {replace: clip_reward, with: squash_reward}", [*SPRINT[:3], "squash_reward"]),
        ("..., {insert: 'mine.py:Mask', before: standardize_obs}", ["life_penalty", "Mask", *SPRINT[1:]]),
        ("{insert: clip_obs, after: standardize_obs}, ..., cutout", [*SPRINT[:2], "clip_obs", *SPRINT[2:], "cutout"]),
        ("..., {remove: life_penalty}, life_penalty", [*SPRINT[1:], "life_penalty"]),
        ("..., {insert: 'mine.py:Mask', after: clip_reward}, {insert: crop, after: Mask}", [*SPRINT, "Mask", "crop"]),
    ],
)
def test_an_entry_edits_the_inherited_list(entries, expected):
    Path("mine.py").write_text(MINE)
    in_variant = specs(f"extends: sprint\nenv: {{game: pong}}\nvariants:\n  a: {{preprocessors: [{entries}]}}")
    in_sweep = specs(f"extends: sprint\nenv: {{game: pong}}\nsweep: {{preprocessors: [[{entries}]]}}")
    by_flag = specs("extends: sprint\nenv: {game: pong}", f"preprocessors=[{entries}]")
    assert [names(each[0].config) for each in (in_variant, in_sweep, by_flag)] == [expected] * 3


def test_the_other_stages_keep_their_options_and_a_new_one_has_only_its_own():
    edit = "{replace: standardize_obs, with: {type: standardize_obs, per: global}}"
    (spec,) = specs(f"extends: sprint\nenv: {{game: pong}}\npreprocessors: [..., {edit}]")
    assert spec.config.preprocessors[1].options == {"per": "global"}
    (spec,) = specs("extends: sprint\nenv: {game: pong}\npreprocessors: [..., {remove: life_penalty}]")
    assert spec.config.preprocessors[0].options == {"floor": 4, "clip": 5}


def test_a_file_in_an_edit_is_beside_the_file_that_names_it():
    Path("ideas").mkdir()
    Path("ideas/mine.py").write_text(MINE)
    Path("ideas/base.yaml").write_text(
        "extends: fast\npreprocessors: [..., {replace: clip_reward, with: mine.py:Mask}]"
    )
    (spec,) = specs("extends: ideas/base.yaml\nenv: {game: pong}")
    assert spec.config.preprocessors[1].type == f"{Path('ideas/mine.py').absolute()}:Mask"


def test_edits_reach_the_environments_default_list_through_several_layers():
    found = specs(
        "env: {game: pong, size: 20}\n"
        "preprocessors: [..., cutout, {insert: crop, before: scale_obs}]\n"
        "variants:\n"
        "  a: {}\n"
        "  b: {preprocessors: [..., {replace: clip_reward, with: squash_reward}, {remove: cutout}]}\n"
        "  c: {preprocessors: [..., {remove: scale_obs}]}\n"
    )
    assert [names(assemble(spec.config, CPU).config) for spec in found] == [
        ["crop", "scale_obs", "clip_reward", "cutout"],
        ["crop", "scale_obs", "squash_reward"],
        ["crop", "clip_reward", "cutout"],
    ]


def test_removing_a_default_that_the_environment_lacks_is_refused():
    (spec,) = read_experiment(settings(TINY_FRAMES, preprocessors=[..., {"remove": "clip_reward"}]))
    with pytest.raises(InputError, match=r'no stage "clip_reward". For this environment it is scale_obs'):
        assemble(spec.config, CPU)


def test_a_stage_that_is_there_twice_must_be_told_apart():
    base = "env: {game: pong}\npreprocessors: [{type: crop, top: 1}, {type: crop, top: 2}]\nvariants:\n  a: "
    with pytest.raises(InputError, match=r"study.yaml:4: .* crop_1 or crop_2"):
        specs(base + "{preprocessors: [..., {remove: crop}]}")
    (spec,) = specs(base + "{preprocessors: [..., {remove: crop_2}]}")
    assert [stage.options for stage in spec.config.preprocessors] == [{"top": 1}]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("..., {remove: frame_diference}", 'Did you mean "frame_difference"'),
        ("{remove: frame_difference}", "write ... where"),
        ("..., {replace: clip_reward}", "an edit of the list is"),
        ("..., {insert: crop, before: clip_reward, top: 3}", "A stage with options is a map"),
        ("..., {remove: {type: clip_reward}}", "by its name alone"),
        ("..., {replace: clip_reward, with: squish}", 'unknown preprocessor "squish"'),
    ],
)
def test_a_bad_edit_is_refused_at_its_line(entries, message):
    Path("study.yaml").write_text(f"extends: sprint\nenv: {{game: pong}}\npreprocessors: [{entries}]")
    result = cli("run", "study.yaml", "--dry-run")
    assert result.exit_code == 2 and result.stderr.startswith("study.yaml:3: ") and message in result.stderr

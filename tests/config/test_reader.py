import codecs
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlpipe import InputError
from rlpipe.config.experiment import read_experiment
from rlpipe.config.merge import parse_assignment
from rlpipe.learners.options import PPOOptions
from support import ROOT, cli

CLEAN = """\
# Caf\u00e9
steps: 400000
env:
  game: ms_pacman
  num_envs: 4
learner: {lr: 0.0001}
preprocessors:
  - scale_obs
  - {type: clip_reward, limit: 2}
"""


def read(text, *assignments, variant=None):
    Path("exp.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [spec.config for spec in read_experiment(Path("exp.yaml"), map(parse_assignment, assignments), variant)]


def meaning(text, *assignments):
    (config,) = read(text, *assignments)
    return config.model_dump() | {"learner": PPOOptions(**config.learner.options)}


@pytest.mark.parametrize(
    "text",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("  ", "\u00a0\u00a0"),
        f"%YAML 1.2\n---\n{CLEAN}...\n",
        CLEAN + "network:\ncheckpoint: {}\nevaluation: null\nsweep:\nvariants:\nseed:\n",
        CLEAN.replace("num_envs: 4", "<<: {num_envs: &four 4}\n  stack: *four"),
        *(
            CLEAN.replace("400000", steps)
            for steps in ("400k", "0.4M", "4e5", "400_000", '"400000"', "400000.0", "400 K")
        ),
        *(CLEAN.replace("0.0001", rate) for rate in ("1e-4", "1E-04", "'1e-4'", ".0001")),
        *(
            CLEAN.replace("ms_pacman", game)
            for game in ("MsPacman", "MS_PACMAN", "Ms. Pac-Man", "MsPacmanNoFrameskip-v4")
        ),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert meaning(text) == meaning(CLEAN)


PONG = "env: {game: pong}\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (PONG + "stpes: 5", 2, 'unknown key "stpes". Did you mean "steps"?'),
        (PONG + "varients: {}", 2, 'Did you mean "variants"?'),
        ("game: pong", 1, 'It belongs under "env"'),
        (PONG + "learner.lr: 1", 2, "nest it"),
        (PONG + "learner:\n  epochs: 1\n  gama: 0.9", 4, 'unknown key "learner.gama". Did you mean "gamma"?'),
        (PONG + "learner: {sampler: permutd}", 2, 'Did you mean "permuted"?'),
        (
            PONG + "preprocessors:\n- scale_obs\n- standardise_obs",
            4,
            'preprocessor "standardise_obs". Did you mean "standardize_obs"?',
        ),
        (PONG + "preprocessors: [{limit: 1}]", 2, "preprocessors.0.type is required"),
        (PONG + "preprocessors: scale_obs", 2, "preprocessors must be a list"),
        (PONG + "preprocessors: [idea.py]", 2, "names a file but no class"),
        (PONG + "preprocessors: [idea.py:Idea]", 2, "cannot read the plugin file"),
        (PONG + "network: {memory: lsmt}", 2, 'Did you mean "lstm"?'),
        (PONG + "steps: 1.5", 2, "steps must be a whole number, not 1.5"),
        (PONG + "steps: true", 2, "steps: a number is needed"),
        (PONG + "threads: many", 2, "threads must be a whole number or 'auto'"),
        (PONG + "device: gpu", 2, 'unknown device "gpu"'),
        (PONG + "learner: {lr: .nan}", 2, "learner.lr must be a finite number"),
        (PONG + "learner: {sequence: 5}", 2, "5 must divide rollout"),
        (PONG + "learner:\n  lr: 0,001", 3, "0,001 has a comma"),
        (PONG + "learner: {lr: 0,001}", 2, "0,001 has a comma"),
        (PONG + "sweep:\n  learner.lr: [0,001]", 3, "0,001 has a comma"),
        ("env: {game:pong}", 1, "with a space after the colon"),
        ("env:\n\tgame: pong", 2, "indented with a tab"),
        (PONG + "seed: 1\nseed: 2", 3, 'duplicate key "seed": it is also on line 2'),
        ("env: {game: pong\nseed: 1", 2, "not valid YAML"),
        (PONG + "seed: !!python/object/apply:os.getpid []", 2, "tag python/object"),
        ("", 1, "name one environment"),
        ("- pong", 1, "lines of key: value"),
        ("env: {game: pong, id: CartPole-v1}", 1, "name one environment"),
        ("env: {id: CartPole-v1, protocol: sticky}", 1, "applies to env.game"),
        ("env: {game: pnog}", 1, 'Did you mean "pong"?'),
        ("env: {game: Pong-v4}", 1, "skips a random number of frames"),
        ("env: {game: ALE/Pong-v5, protocol: classic}", 1, "implies sticky"),
        ("env: {game: pong, num_envs: 3, double_buffer: true}", 1, "3 is odd"),
        *((f"env: {{game: {game}}}", 1, "needs two players") for game in ("combat", "Joust", "maze_craze", "warlords")),
        *(
            (f"env:\n  game: pong\n  {key}: 0", 3, f"env.{key} must be")
            for key in ("num_envs", "stack", "size", "max_frames")
        ),
        ("env: {game: pong, size: [84, 0]}", 1, "env.size"),
        ("env: {game: pong, sticky_actions: 2.0}", 1, "less than or equal to 1"),
        ("env: {game: pong, noop_max: -1}", 1, "greater than or equal to 0"),
        (PONG + "seed: -1", 2, "greater than or equal to 0"),
        (PONG + "extends: fats", 2, 'Did you mean "fast"?'),
        (PONG + "extends: exp.yaml", 2, "cycle: exp.yaml -> exp.yaml"),
        *((PONG + f"name: '{name}'", 2, "cannot name a folder") for name in ("..", "../up", "/tmp/x", "a\\b", "")),
        (PONG + "variants:\n  ../up: {}", 3, "cannot name a folder"),
        (PONG + "variants:\n  a: {}\n  b: {seed: x}", 4, "seed must be"),
        (PONG + "sweep: {seed: 3}", 2, "must be a list"),
        (PONG + "sweep:\n  env.game:\n  - pong\n  - pnog", 5, "unknown game"),
        (
            PONG + f"sweep: {{seed: {list(range(200))}, steps: {list(range(1, 201))}}}",
            2,
            "40,000 runs, and the limit is 10,000",
        ),
        (PONG + "a: " + "[" * 5000, 2, "nested more than 20"),
        (PONG + "a: &a [*a]", 2, "alias contains itself"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1},' * 9}]\n" for k in range(1, 15)),
            1,
            "once its aliases are expanded",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_exits_2_with_the_file_the_line_and_the_fix_and_creates_nothing(text, line, message):
    Path("exp.yaml").write_text(text)
    result = cli("run", "exp.yaml")
    assert result.exit_code == 2 and result.stderr.startswith(f"exp.yaml:{line}: ") and message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["exp.yaml"]


@pytest.mark.parametrize(
    ("data", "message"), [(b"#" * 200_000, "limit of 100 kB"), (b"PK\3\4\0\0\x81", "not a text file")]
)
def test_what_is_no_experiment_file_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_numbers_are_numbers_and_names_stay_text():
    (config,) = read(PONG + "name: 007\nsteps: 1e7\nlearner: {lr: 1e-4}\nvariants: {1e-3: {}}")
    assert (config.name, config.variant, config.steps, config.learner.options) == ("007", "1e-3", 10**7, {"lr": 1e-4})
    assert isinstance(config.steps, int)


def test_the_defaults_are_the_preset_standard():
    assert meaning(PONG) == meaning(PONG + "extends: standard")


def test_a_versioned_id_implies_its_protocol():
    env = read("env: {game: ALE/Pong-v5}")[0].env
    assert (env.game, env.protocol, env.sticky_actions, env.noop_max, env.terminal_on_life_loss) == (
        "pong",
        "sticky",
        0.25,
        0,
        False,
    )


def test_maps_merge_lists_replace_and_paths_are_relative_to_the_file_that_names_them():
    Path("lab").mkdir()
    Path("lab/idea.py").touch()
    Path("lab/base.yaml").write_text(
        "extends: fast\nenv: {game: pong}\npreprocessors: [idea.py:Idea]\nlearner: {epochs: 7}"
    )
    (config,) = read("extends: lab/base.yaml\nlearner: {lr: 0.5}", "env.stack=2", "preprocessors.0.strength=3")
    assert (config.name, config.env.size, config.env.stack) == ("exp", 42, 2)
    assert config.learner.options.items() >= {"epochs": 7, "lr": 0.5, "clip": 0.2}.items()
    assert [(stage.type, stage.options) for stage in config.preprocessors] == [
        (f"{Path('lab/idea.py').absolute()}:Idea", {"strength": 3})
    ]


def test_what_a_later_layer_makes_meaningless_is_dropped():
    text = "extends: fast\nenv: {game: pong, protocol: classic, sticky_actions: 0}"
    (config,) = read(text, "learner=recurrent_q", "env.protocol=sticky")
    assert (config.learner.options, config.env.sticky_actions) == ({}, 0.25)
    assert read(PONG, "env.id=CartPole-v1")[0].env.game is None


SWEEP = (
    PONG
    + "sweep: {seed: [1, 2], env.game: [pong, qbert]}\nvariants: {a: {}, b: {sweep: {learner.lr: [1e-3, .5]}, seed: 9}}"
)


def test_a_sweep_is_a_product_for_each_variant_and_other_keys_join_the_name():
    found = [(config.variant, config.env.game, config.seed) for config in read(SWEEP)]
    plain = [("a", game, seed) for seed in (1, 2) for game in ("pong", "qbert")]
    assert found == plain + [(f"b,learner.lr={rate}", game, 9) for game in ("pong", "qbert") for rate in (0.001, 0.5)]


def test_set_and_variant_narrow_a_sweep():
    assert [config.seed for config in read(SWEEP, "env.game=pong", "sweep.seed=[4, 5, 6]", variant="a")] == [4, 5, 6]
    assert read(PONG, variant="mine")[0].variant == "mine"
    with pytest.raises(InputError, match='no variant "c"'):
        read(SWEEP, variant="c")
    Path("exp.yaml").write_text(PONG)
    assert cli("run", "exp.yaml", "--set=learner.l=1").stderr.startswith('--set learner.l=1: unknown key "learner.l"')


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").rglob("*.yaml")), ids=lambda path: path.name)
def test_every_ready_experiment_passes_a_dry_run(path, monkeypatch):
    if path.stem == "pretrained":
        pytest.skip("needs timm, and downloads its weights")
    monkeypatch.syspath_prepend(ROOT)
    result = cli("run", path, "--dry-run", "--set", "device=cpu", "--set", "env.num_envs=8")
    assert result.exit_code == 0 and "Nothing was created" in result.stdout and not list(Path().iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["run", "exp.yaml"]])
def test_help_and_an_error_in_the_files_own_keys_load_nothing_heavy(arguments):
    Path("exp.yaml").write_text(PONG + "learner: {epoks: 1}")
    log = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rlpipe", *arguments], capture_output=True, text=True
    ).stderr
    assert "rlpipe.cli.main" in log and not re.search(r"\| +(torch|numpy|matplotlib|gymnasium)$", log, re.MULTILINE)


KEYS = (
    "env game id size kwargs learner type lr sequence network memory encoder preprocessors key "
    "sweep variants extends name variant seed steps 0 env.game << a..b"
)
SCALARS = (
    "pong fast ppo recurrent_q lstm scale_obs a.py:B 0 1 -1 1e999 0x_ .inf 1,5 ~ true '' *a &a "
    r'2026-13-45 "\ud800" "\0" !!binary !!int ='
)
VALUES = st.recursive(
    st.sampled_from(SCALARS.split()),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3).map(
            lambda items: "{" + ", ".join(f"{k}: {v}" for k, v in items.items()) + "}"
        )
    ),
    max_leaves=6,
)


def ends_well(text, *assignments):
    try:
        assert all(config.env.label and config.steps >= 1 for config in read(text, *assignments))
    except InputError as error:
        assert re.match(r"exp\.yaml|--set ", str(error)), error


@settings(max_examples=400)
@given(
    st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2),
    st.lists(st.sampled_from(KEYS.split()), min_size=1, max_size=3),
    VALUES,
    st.booleans(),
)
def test_any_structure_ends_in_a_valid_config_or_a_clear_error(entries, key, value, sets):
    text = "".join(f"{name}: {item}\n" for name, item in ({"env": "{game: pong}"} | entries).items())
    ends_well(text, *[f"{'.'.join(key)}={value}"] * sets)


@settings(max_examples=400)
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 9),
    st.binary(max_size=4) | st.text("{}[]:,&*!|>'\"%@`?-#\\\n\t 0e", max_size=4).map(str.encode),
)
def test_any_damage_ends_in_a_valid_config_or_a_clear_error(position, length, junk):
    ends_well(CLEAN.encode()[:position] + junk + CLEAN.encode()[position + length :])

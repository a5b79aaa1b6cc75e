"""The manual's examples run, and its tables match the code."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

import rlpipe
from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.document import parse
from rlpipe.config.environment import EnvConfig
from rlpipe.config.numbers import parse_number
from rlpipe.config.schema import Config, NetworkConfig, SlurmConfig
from rlpipe.config.sections import CompareConfig, Tuning
from rlpipe.learners.options import PPOOptions, RecurrentQOptions
from support import ROOT, TINY_FRAMES, cli, rows, settings

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORT = ["--set=steps=32", "--set=env.num_envs=2", "--set=learner.rollout=16", "--set=warmup_steps=32"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def tables():
    """For each section of the manual: the cells after the first, by the names in the first, of its tables."""
    for section in (section for page in PAGES for section in re.split(r"\n#+ ", page.read_text())):
        lines = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| `")]
        yield {
            name: [cell.strip() for cell in cells[1:]] for cells in lines for name in re.findall("`(.+?)`", cells[0])
        }


def table_of(names):
    """The section that documents most of `names`, whatever its page and its heading."""
    return max(tables(), key=lambda table: len(table.keys() & set(names)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, monkeypatch):
    programs = blocks(page, "python")
    Path("my_idea.py").write_text("\n".join(program for program in programs if "\nclass " in program))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_idea", raising=False)
    for program in programs:
        exec(program, names := {"__name__": "example"})
        for name, value in names.items():
            if name.startswith("test_"):
                value()
            elif isinstance(value, type) and issubclass(value, rlpipe.Preprocessor) and value.__module__ == "example":
                rlpipe.check_preprocessor(value, env={"game": "space_invaders", "size": 20})
    for experiment in blocks(page, "yaml"):
        Path("example.yaml").write_text(experiment)
        result = cli("run", "example.yaml", "--dry-run")
        assert (result.exit_code, result.stderr) == (0, "")
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_the_way_from_an_idea_to_a_comparison_works():
    (commands,) = (block for block in blocks("docs/preprocessors.md", "sh") if "plugins preview" in block)
    for line in commands.splitlines():
        _, *arguments = shlex.split(line, comments=True)
        extra = {
            "compare": [*SHORT, "--max-seeds=2", "--set=env.max_frames=40"],
            "check": ["--set=env.size=20"],
            "preview": SHORT,
        }
        result = cli(*arguments, *extra.get(arguments[0], extra.get(arguments[1], [])))
        assert (result.exit_code, result.stderr) == (0, "")
    assert Path("preview.png").exists() and Path("results/my_idea/report/differences.png").exists()


@pytest.mark.parametrize("page", ["docs/kinds.md", "docs/learners.md", "docs/memory-and-time.md"])
@pytest.mark.slow
def test_each_worked_example_trains_and_changes_the_run(page):
    Path("my_idea.py").write_text("\n".join(blocks(page, "python")))
    Path("example.yaml").write_text(blocks(page, "yaml")[0])
    short = {"env": TINY_FRAMES["env"], "env.size": 20, "steps": 32, "learner.rollout": 16, "warmup_steps": 32}
    logs = [rows(folder / "metrics.csv")[0] for folder in rlpipe.run("example.yaml", overrides=short)]
    assert len({log["grad_norm"] for log in logs}) == len(logs) > 1


def test_the_example_encoder_and_learner_train_and_resume():
    Path("mine.py").write_text("\n".join(blocks("docs/architecture.md", "python")))
    values = settings(TINY_FRAMES, network={"encoder": "mine.py:Pooled"}, learner="mine.py:Reinforce")
    rlpipe.run(settings(values, steps=64))
    (folder,) = rlpipe.run(values)
    assert len(rows(folder / "metrics.csv")) == 2 and len(rlpipe.load_agent(folder).evaluate(1, greedy=True)) == 1


@pytest.mark.parametrize(
    "model", [Config, CompareConfig, EnvConfig, NetworkConfig, PPOOptions, RecurrentQOptions, SlurmConfig, Tuning]
)
def test_every_key_and_default_is_documented(model):
    documented, defaults = table_of(model.model_fields), {}
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        defaults[name] = getattr(default, "type", default)
        if isinstance(default, BaseModel) and any(key.startswith(f"{name}.") for key in documented):
            defaults |= {f"{name}.{key}": value for key, value in default if key != "type"}
            if not hasattr(default, "type"):
                del defaults[name]
    others = {*getattr(model, "other_keys", ()), *plugins.registered("encoder")}
    assert documented.keys() - others == defaults.keys()
    for name, default in defaults.items():
        if written := re.fullmatch("`([^`]+)`", documented[name][0]):
            number = parse_number(written[1])
            value = parse(written[1], "docs", Path()).value if number is None else number
            assert value == default or (name, value) == ("vector_encoder", "mlp"), name


def test_the_table_of_the_stock_has_every_plugin_and_option():
    stock = {name: plugins.find("preprocessor", name) for name in plugins.registered("preprocessor")}
    documented = {name: set(re.findall("`(.+?)`", cells[1])) for name, cells in table_of(stock).items()}
    assert documented == {
        name: set(components.options_model("preprocessor", plugin).model_fields) for name, plugin in stock.items()
    }


def test_the_public_names_are_those_in_the_manual():
    assert table_of(rlpipe.__all__).keys() == set(rlpipe.__all__)
    assert all(getattr(rlpipe, name).__doc__ for name in rlpipe.__all__)

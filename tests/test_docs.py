"""The manual's links lead somewhere, and its tables match the code. test_examples.py runs its examples."""

import json
import re
from pathlib import Path

import click
import pytest
from pydantic import BaseModel

import rlpipe
from rlpipe import plugins
from rlpipe.cli.main import main
from rlpipe.config import components
from rlpipe.config.document import parse
from rlpipe.config.environment import EnvConfig
from rlpipe.config.numbers import parse_number
from rlpipe.config.schema import Config, NetworkConfig, SlurmConfig
from rlpipe.config.sections import CompareConfig, Tuning
from rlpipe.learners.options import PPOOptions, RecurrentQOptions
from support import ROOT, TINY_FRAMES, TINY_Q, cli, rows, settings

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_in_the_plain_markdown(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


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


def test_every_built_in_preprocessor_and_option_is_documented():
    lines = (ROOT / "docs/reference/built-ins.md").read_text().splitlines()
    cells = [re.findall(r"\| ([^|]*)", line) for line in lines if line.startswith("| `")]
    documented = {name.strip("` "): set(re.findall("`(.+?)`", options)) for name, _, options, _ in cells}
    assert documented == {
        name: set(components.options_model("preprocessor", plugins.find("preprocessor", name)).model_fields)
        for name in plugins.registered("preprocessor")
    }


def test_the_public_names_are_those_in_the_manual():
    assert table_of(rlpipe.__all__).keys() == set(rlpipe.__all__)
    assert all(getattr(rlpipe, name).__doc__ for name in rlpipe.__all__)


def test_every_command_is_listed_and_every_flag_is_explained():
    commands = main.commands | main.commands["plugins"].commands
    listed = " ".join(table_of(commands)).split()
    assert set(listed) == commands.keys()
    for command in commands.values():
        for flag in command.params:
            assert not isinstance(flag, click.Option) or re.match(r"[^\[]", flag.help or ""), flag.name


def test_the_reference_is_what_make_reference_writes(monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.syspath_prepend(ROOT / "docs")
    from write_reference import pages

    for page, text in pages().items():
        assert page.read_text(encoding="utf-8") == text


def test_the_version_is_that_of_the_changelog_the_command_and_a_new_run():
    version = re.search(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1]
    (run,) = rlpipe.run(TINY_FRAMES)
    assert json.loads((run / "run.json").read_text())["versions"]["rlpipe"] == version
    assert cli("--version").stdout.split()[-1] == version
    assert f"rlpipe, version {version}" in (ROOT / "docs/start/install.md").read_text()


def test_the_logged_columns_are_those_in_the_manual():
    class Auxiliary(rlpipe.PPO):
        def auxiliary_loss(self, batch, features):
            return features.mean(-1)

    everything = {"type": Auxiliary, "inverse_weight": 1, "prediction_weight": 1, "bonus_stream": {}}
    variants = {"ppo": {"learner": everything}, "q": {"learner": TINY_Q}}
    stages = ["scale_obs", "random_shift", "count_bonus"]
    logged = set()
    for folder in rlpipe.run(settings(TINY_FRAMES, variants=variants, preprocessors=stages)):
        logged |= {*rows(folder / "metrics.csv")[0], *rows(folder / "episodes.csv")[0]}
    page = (ROOT / "docs/reference/run-folder.md").read_text().partition("## episodes.csv")[2]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\| ([^|]*)", page)))
    assert set(documented) == {name for name in logged if "/" not in name}


def test_every_message_under_troubleshooting_is_one_that_the_code_has():
    source = "".join(file.read_text() for file in (ROOT / "rlpipe").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # a long message is written in several pieces
    messages = re.findall(r"(?m)^\| `(.+?)`", (ROOT / "docs/how-to/troubleshoot.md").read_text())
    assert messages and [message for message in messages if message not in source] == []

"""Writes the commands' help and the API's docstrings into the reference, below each page's marker.

`make reference` runs this, and a test fails while the pages are out of date.
"""

import ast
import dataclasses
import inspect
import pkgutil
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rlpipe.cli.main import main

REFERENCE = Path(__file__).parent / "reference"
MARKER = "<!-- make reference writes the rest of this page -->"
WIDTH = 100

# Each name, with the members that get an entry of their own.
API = {
    "Experiments and results": {
        "run": "",
        "compare": "",
        "Verdict": "",
        "load_results": "",
        "plot": "",
        "report": "",
        "load_agent": "",
        "agent.load:Agent.evaluate": "",
        "agent.load:Agent.act": "",
    },
    "Stages": {
        "Preprocessor": "setup preprocess_obs preprocess_rew update_obs update_rew after_warmup metrics",
        "Context": "",
        "Augmentation": "augment",
        "Bonus": "bonus loss optimizer",
        "Representation": "loss optimizer",
        "Transitions": "",
        "FrameFilter": "filter",
        "RecurrentFilter": "initial_state",
        "check_preprocessor": "",
        "RunningMoments": "update",
    },
    "The chain": {
        "Chain": "obs_shape forward filter warm_up rewards update describe",
        "Clock": "fraction set",
        "sb3.PPO": "",
    },
    "The buffer": {
        "Field": "",
        "Buffer": "write advance add read current rollout",
        "SequenceReplay": "sample update_priorities",
        "permuted_batches": "",
        "random_batches": "",
        "full_batch": "",
        "gae": "",
        "discounted_returns": "",
        "n_step_returns": "",
    },
}


def commands(command: click.Command, context: click.Context) -> Iterator[str]:
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from commands(subcommand, click.Context(subcommand, context, name))
    else:
        yield f"## {context.command_path}"
        yield f"```text\n{command.get_help(context)}\n```"


def api() -> Iterator[str]:
    for title, names in API.items():
        yield f"## {title}"
        for path, members in names.items():
            value = pkgutil.resolve_name(f"rlpipe.{path}")
            name = path.rpartition(":")[2]
            yield from entry(f"### {name}", name, value)
            for member in members.split():
                yield from entry(f"#### {name}.{member}", member, getattr(value, member))


def entry(heading: str, name: str, value: Any) -> Iterator[str]:
    yield heading
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    # A dataclass's constructor has no source, and its docstring lists the fields.
    if inspect.isfunction(function) and not dataclasses.is_dataclass(value):
        yield f"```text\n{signature(name, function)}\n```"
    if docstring := inspect.getdoc(value):
        yield as_markdown(docstring)
    if function is not value and function and function.__doc__:
        yield as_markdown(inspect.cleandoc(function.__doc__))


def signature(name: str, function: Any) -> str:
    """Returns it as the source spells it, since `inspect` would give each type's whole path."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    arguments = re.sub(r"^self(, )?", "", ast.unparse(definition.args))
    source = f"def {name.rpartition('.')[2]}({arguments})"
    if definition.returns and definition.name != "__init__":
        source += f" -> {ast.unparse(definition.returns)}"
    ruff = [sys.executable, "-m", "ruff", "format", "--isolated", f"--line-length={WIDTH}", "-"]
    formatted = subprocess.run(ruff, input=f"{source}: ...", capture_output=True, text=True, check=True).stdout
    return formatted.removeprefix("def ").removesuffix(": ...\n")


def as_markdown(docstring: str) -> str:
    """Turns each section into a list. Other indented lines are formulas or code, as in Markdown."""

    def as_list(section: re.Match[str]) -> str:
        body = re.sub(r"\n {8,}", " ", section["body"])
        entries = re.sub(r"(?m)^ {4}([\w, ]+): ", r"- `\1`: ", body)
        entries = re.sub(r"(?m)^ {4}", "- ", entries)
        return f"{section['title'].replace('Args', 'Arguments')}:\n\n{entries}"

    return re.sub(r"(?m)^(?P<title>Args|Attributes|Returns|Raises):\n(?P<body>( {4}.*\n?)+)", as_list, docstring)


def pages() -> dict[Path, str]:
    """Returns the text that each page should have."""
    context = click.Context(main, info_name="rlpipe", terminal_width=WIDTH, **main.context_settings)
    generated = {REFERENCE / "commands.md": commands(main, context), REFERENCE / "api.md": api()}
    return {
        page: "\n\n".join([page.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER, *parts]) + "\n"
        for page, parts in generated.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")

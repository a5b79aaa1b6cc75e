"""Writes a new preprocessor and its experiment, for `rlpipe plugins new`."""

import keyword
import re
from pathlib import Path

from rlpipe.errors import InputError
from rlpipe.rundir.files import write_atomically

_TEMPLATES = Path(__file__).with_name("templates")

_FILTERS = ("filter", "recurrent", "ram")  # the kinds that come first in the list
_EXPERIMENT = """\
# Does {title} help? `rlpipe compare` trains it on eight games, in up to three rounds.
extends: screen
{env}variants:
  {variant}:
    preprocessors: {chain}  # ... is the baseline's list
{network}"""
_RAM = """\
# RAM needs another emulator than the stored baseline had, so the baseline is trained too.
env: {observe: [pixels, ram], hide: [ram]}
"""


def scaffold(text: str, kind: str) -> str:
    """Writes the two files into the current folder. Returns what to do next."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", text.removesuffix(".py")).lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,80}", name):
        raise InputError(f'"{text}" cannot name a plugin. Use a letter, then letters, digits and underscores: my_idea.')
    title = name.title().replace("_", "")
    if keyword.iskeyword(title):
        title += "Idea"
    experiment = _EXPERIMENT.format(
        title=title,
        env=_RAM if kind == "ram" else "",
        variant="idea" if name == "baseline" else name,
        chain=f'["{name}.py:{title}", ...]' if kind in _FILTERS else f'[..., "{name}.py:{title}"]',
        network="    network: {encoder: mlp}  # the features are a vector\n" if kind == "representation" else "",
    )
    plugin = (_TEMPLATES / f"{kind}.py").read_text(encoding="utf-8").replace("class Idea(", f"class {title}(")
    files = {Path(f"{name}.py"): plugin, Path(f"{name}.yaml"): experiment}
    if taken := next(filter(Path.exists, files), None):
        raise InputError(f"{taken} exists already. Choose another name, or move it.")
    for path, content in files.items():
        write_atomically(path, content)
    steps = f"plugins check {name}.py:{title}", f"plugins preview {name}.yaml", f"compare {name}.yaml"
    return "\n  rlpipe ".join([f"Wrote {name}.py and {name}.yaml\nNext:", *steps, f"report results/{name}"])

"""Keeps passwords and tokens out of all that rlpipe writes.

In settings, a secret becomes `<secret:NAME>`. The environment variable NAME has its value, which is put back only
when a plugin is built. Workers inherit that variable.
"""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpipe.errors import InputError

_SHORTEST = 8  # letters. A shorter value is too likely to be in a text by chance
_SECRET_NAME = re.compile(
    r"(^|[_\W])(api_?key|access_?key|key|token|secrets?|passw(or)?d|pass|credentials?|auth)($|[_\W])", re.I
)
_SECRET_OPTION = re.compile(r"(\w*_)?(api_?key|access_key|token|secret|passw(or)?d)", re.IGNORECASE)
_PLACE = re.compile(
    r"HOME|USER|LOGNAME|(OLD)?PWD|TMPDIR|TE?MP|SHELL|LANG|HOSTNAME|DISPLAY|VIRTUAL_ENV|\w*PATH|_"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|(SLURM|MASTER|XDG|CONDA)_\w+"
)
_IN_A_URL = (
    re.compile(r"://(?P<user>[^\s/:@<]*):(?P<secret>[^\s/<]+)@(?P<host>[\w.-]+)"),
    re.compile(r"://(?P<host>[\w.-]+)\S*?[?&](?P<user>\w*(token|key|secret|password|sig))=(?P<secret>[^\s&#<]+)", re.I),
)
_MARK = re.compile(r"<secret:(\w+)>")


def says_where(variable: str) -> bool:
    """Returns whether an environment variable says where a process runs, and so is neither a secret nor an input."""
    return bool(_PLACE.fullmatch(variable))


def hide(text: str, option: str = "", variables: Mapping[str, str] | None = None) -> str:
    """Returns the value of an `option` with a mark in place of each secret, which it moves into the environment.

    `variables` are the `secret_variables`, for a caller with many texts.
    """
    if len(text) < _SHORTEST:
        return text
    text = _without_variables(text, variables)
    if _SECRET_OPTION.fullmatch(option) and not _MARK.search(text):
        return _marked(f"RLPIPE_{option}", text)
    for pattern in _IN_A_URL:
        while found := pattern.search(text):
            mark = _marked(f"RLPIPE_{found['user']}_AT_{found['host']}", found["secret"])
            text = text[: found.start("secret")] + mark + text[found.end("secret") :]
    return text


def hide_all(value: Any, option: str = "", variables: Mapping[str, str] | None = None) -> Any:
    """Returns plain settings with a mark in place of each secret."""
    if isinstance(value, str):
        return hide(value, option, variables)
    if not isinstance(value, dict | list):
        return value
    variables = secret_variables() if variables is None else variables
    if isinstance(value, list):
        return [hide_all(item, option, variables) for item in value]
    holds_text = str | dict | list
    return {
        name: hide_all(item, name.rpartition(".")[2], variables) if isinstance(item, holds_text) else item
        for name, item in value.items()
    }


def secret_variables() -> dict[str, str]:
    names = filter(_is_secret_name, os.environ)
    return {name: os.environ[name] for name in names if len(os.environ[name]) >= _SHORTEST}


def redact(text: str) -> str:
    """Returns a message without the secrets in it."""
    text = _without_variables(text)
    for pattern in _IN_A_URL:
        while found := pattern.search(text):
            text = text[: found.start("secret")] + "<secret>" + text[found.end("secret") :]
    return text


def reveal(value: Any) -> Any:
    """Returns plain settings with the secrets put back."""
    if isinstance(value, dict):
        return {key: reveal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(reveal, value))
    return _MARK.sub(_value_of_mark, value) if isinstance(value, str) else value


def variable_in(value: object) -> str | None:
    """Names an environment variable whose value is in the text of `value`, if there is one."""
    text = value if isinstance(value, str) else repr(value)
    variables = (name for name, own in os.environ.items() if len(own) >= _SHORTEST and own in text)
    return next((name for name in variables if not says_where(name)), None)


def may_hold_secrets(path: Path, content: bytes) -> bool:
    """Returns whether a file looks like one of credentials, by its name or by what is in it."""
    is_hidden = any(part.startswith(".") for part in path.parts[-2:])
    text = content.decode(errors="replace")
    return is_hidden or bool(_SECRET_NAME.search(path.name)) or path.suffix in (".env", ".pem") or redact(text) != text


@functools.cache
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _without_variables(text: str, variables: Mapping[str, str] | None = None) -> str:
    for name, value in (secret_variables() if variables is None else variables).items():
        text = text.replace(value, f"<secret:{name}>")
    return text


def _marked(name: str, secret: str) -> str:
    """Two secrets for one purpose, as in two variants, get numbered variables."""
    first = re.sub(r"\W", "_", name).upper()
    name, number = first, 1
    while os.environ.setdefault(name, secret) != secret:
        number += 1
        name = f"{first}_{number}"
    return f"<secret:{name}>"


def _value_of_mark(mark: re.Match[str]) -> str:
    if mark[1] not in os.environ:
        raise InputError(f"the settings had a secret, which no run's folder keeps. Put it in the variable {mark[1]}.")
    return os.environ[mark[1]]

"""Reads the variant, the environment and the seed of another program's run from what its path states."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from rlpipe.config.games import find_game

UNKNOWN = "unknown"
_CLEANRL = re.compile(r"(.+?)__(.+)__(\d{1,18})__\d+")
_SEED = re.compile(r"(.*?)[-_ .]?(?<![a-z])(?:seed|run|trial)[-_ =]?(\d{1,18})", re.IGNORECASE)
_VERSIONED = re.compile(r".+-v\d+")
_FOLDERS_OF_A_RUN = ("tb", "tensorboard", "tb_logs", "summaries", "monitor", "eval", "history", "progress")
_LEVELS = 3  # the parts of a path that can name a run: its variant, its environment and its seed


class Name(NamedTuple):
    """Holds what the name of another program's run tells. `env_id` may be any text.

    Attributes:
        experiment: What tells this variant from one of the same name elsewhere.
        assumed: What was taken for granted in reading the name.
    """

    variant: str
    env_id: str
    seed: int | str
    experiment: str
    assumed: tuple[str, ...] = ()


def name_of(path: Path) -> Name:
    """Reads a run's folder, or its file without the suffix, and the folders above it.

    A part of the path is an environment if it is a game or has a version, and a seed if it says so or is a number. The
    nearest other part is the variant. So two runs are seeds of one variant only if they differ in their seed alone.
    """
    path = Path(os.path.normpath(path.absolute()))
    if name := cleanrl_name(path.name, path.parent.name):
        return name._replace(env_id=_with_namespace(name.env_id, path.parent))
    stem, seed, assumed = _split_seed(path.name)
    parts = [part for part in (stem, *(parent.name for parent in path.parents)) if part]
    if seed is None and len(parts) > 2 and stem.lower() in _FOLDERS_OF_A_RUN and _split_seed(parts[1])[1] is not None:
        return name_of(path.parent)
    env_id = next((part for part in parts[:_LEVELS] if is_environment(part)), None)
    variant, experiment, *_ = *(part for part in parts if part != env_id), UNKNOWN, ""
    return Name(variant, env_id or UNKNOWN, path.name if seed is None else seed, experiment, assumed)


def cleanrl_name(text: str, experiment: str) -> Name | None:
    """Reads CleanRL's ENV-ID__VARIANT__SEED__TIME."""
    found = _CLEANRL.fullmatch(text)
    return Name(found[2], found[1], int(found[3]), experiment) if found else None


def is_environment(text: str) -> bool:
    return bool(_VERSIONED.fullmatch(text) or find_game(text))


def _split_seed(part: str) -> tuple[str, int | None, tuple[str, ...]]:
    """Returns a part of a path without its seed, the seed, and what was assumed."""
    if is_environment(part):
        return part, None, ()
    if found := _SEED.fullmatch(part) or re.fullmatch(r"()(\d{1,18})", part):
        return found[1], int(found[2]), ()
    if (found := re.fullmatch(r"(.+)[-_](\d{1,18})", part)) and is_environment(found[1]):
        return found[1], int(found[2]), ()
    if found := re.fullmatch(r"(.+)_(\d{1,18})", part):  # as Stable-Baselines3 numbers its runs
        assumed = "names that differ only in their last number are seeds of one variant (if not, pass LABEL=PATH)"
        return found[1], int(found[2]), (assumed,)
    return part, None, ()


def _with_namespace(env_id: str, parent: Path) -> str:
    """Puts back the namespace of an id such as MinAtar/Breakout-v0, of which CleanRL makes a folder under runs."""
    is_plainly_atari = re.search(r"NoFrameskip|Deterministic|-v[45]$", env_id)
    if parent.name.lower() in ("ale", "minatar") or (parent.parent.name == "runs" and not is_plainly_atari):
        return f"{parent.name}/{env_id}"
    return env_id

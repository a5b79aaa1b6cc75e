"""Defines the errors that users see without a traceback of ours, and the pieces that their messages share."""

import difflib
import importlib.util
import os
import reprlib
import signal
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Key = tuple[str | int, ...]  # the path to a setting, such as ("preprocessors", 0, "limit")


class InputError(ValueError):
    """Something that the user wrote is wrong. The command exits with 2.

    `key` is the setting to blame. Whoever knows where that setting was written puts the file and line in front.
    """

    def __init__(self, message: str, key: Key | None = None) -> None:
        super().__init__(message)
        self.key = key


class RunError(RuntimeError):
    """A run could not go on. The command exits with 1."""


class PluginError(RunError):
    """A plugin's or an environment's own code raised."""


class NonFiniteError(RunError):
    """A NaN or an infinity appeared."""


class ResultWarning(UserWarning):
    """A result may not be what it seems."""


def warn(message: str) -> None:
    """Warns where there is no run's output to do so. The command prints it as one plain line."""
    warnings.warn(message, ResultWarning, stacklevel=3)


def show_result_warnings(show: Callable[[str], None]) -> None:
    """Hands each `ResultWarning` to `show` from now on. Other warnings are shown as before."""
    usual = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, ResultWarning):
            show(str(message))
        else:
            usual(message, category, *place)

    warnings.showwarning = show_warning  # type: ignore[assignment]


class Interrupted(KeyboardInterrupt):
    """A signal asked us to stop. The command exits with 128 + its number."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def require(name: str, value: object, kind: Any, wanted: str) -> None:
    """Refuses an argument of a public function that is not of its `kind`."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def require_extra(extra: str, *packages: str) -> None:
    """Refuses to go on without an extra's packages. It does not import them."""
    for package in packages or [extra]:
        if not importlib.util.find_spec(package):
            raise InputError(f'{package} is not installed. Run: pip install "rlpipe[{extra}]"')


def as_path(name: str, value: Any) -> Path:
    """Returns an argument as a path, with `~` standing for the home folder as it does in a shell."""
    require(name, value, str | os.PathLike, "a path")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - this never raises


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence with the nearest valid name, or with all of them if none is near."""
    names = {choice.lower(): choice for choice in sorted(choices)}
    if near := difflib.get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{names[near[0]]}"?'
    return f"Choose from: {', '.join(names.values())}." if names else "There are none."


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def describe_exception(error: BaseException) -> str:
    """Returns the exception, after those lines of its traceback that are neither rlpipe's, torch's nor Python's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Turns whatever the block raises into a PluginError that names `culprit` and shows the user's own lines."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise PluginError(f"{culprit} failed:\n{describe_exception(error)}") from error


@contextmanager
def about(*key: str | int) -> Iterator[None]:
    """Makes a refusal in the block, or a plugin's failure, bad input of the setting at `key`."""
    try:
        yield
    except (InputError, PluginError) as error:
        raise InputError(str(error), getattr(error, "key", None) or key) from error


def exit_status(interruption: KeyboardInterrupt) -> int:
    return 128 + (interruption.signal if isinstance(interruption, Interrupted) else signal.SIGINT)


def _is_users(filename: str) -> bool:
    path = Path(filename)
    if filename.startswith("<") or path.is_relative_to(Path(__file__).parent):
        return False
    if "site-packages" in path.parts:
        return path.parts[path.parts.index("site-packages") + 1] not in ("torch", "gymnasium")
    return not path.is_relative_to(sysconfig.get_path("stdlib"))

"""Defines the `rlpipe` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import gc
import io
import sys
import warnings
from typing import Any, NoReturn

import click

from rlpipe import __version__
from rlpipe.cli.authoring import plugins
from rlpipe.cli.checking import gpu_check
from rlpipe.cli.parameters import find_modules_here
from rlpipe.cli.playing import evaluate, export, replay
from rlpipe.cli.reporting import clean, plot, report, status
from rlpipe.cli.running import compare, run, tune
from rlpipe.errors import InputError, RunError, exit_status, show_result_warnings

# These run none of the user's code. `compare` decides for itself, once it knows its sources.
_ONLY_READ = ("clean", "compare", "plot", "report", "status")


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                show_result_warnings(lambda message: click.echo(f"Warning: {message}", err=True))
                return super().invoke(ctx)
        except InputError as error:
            _exit(2, str(error), error)
        except RunError as error:
            _exit(1, str(error), error)
        except KeyboardInterrupt as interruption:
            _exit(exit_status(interruption), "Interrupted.", interruption)


def _exit(code: int, message: str, cause: BaseException) -> NoReturn:
    click.echo("\n".join([message, *getattr(cause, "__notes__", ())]), err=True)
    sys.exit(code)


@click.group(
    cls=_CommandGroup,
    commands=[compare, run, tune, status, clean, plot, report, evaluate, replay, export, plugins, gpu_check],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="rlpipe")
def main() -> None:
    """Atari reinforcement learning with pluggable preprocessors.

    The exit status is 0 when done, 1 if a run or a check failed, 2 for bad input, and 128 plus the signal's number
    when interrupted.
    """
    gc.set_threshold(50_000)  # frequent collections take a tenth of the time of reading thousands of runs
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the locale lacks must not end a command
    if click.get_current_context().invoked_subcommand not in _ONLY_READ:
        find_modules_here()

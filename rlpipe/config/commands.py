"""Defines the options of `plot`, `report`, `compare` and `eval`.

Each is declared once, for the command and the function.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rlpipe.config.numbers import parse_number
from rlpipe.config.validation import Count, Natural, Settings
from rlpipe.errors import InputError, as_path


@dataclass(frozen=True)
class Flag:
    """Says how the command line spells and explains an option. `names` is by default the option's own name."""

    help: str
    metavar: str | None = None
    names: tuple[str, ...] = ()
    repeatable: bool = False
    values: int = 1


def _as_size(value: Any) -> Any:
    """Reads a size such as 3.3x2.5."""
    if not isinstance(value, str | int | float):
        return value
    sides = [parse_number(side.strip()) for side in re.split("[xX,\N{MULTIPLICATION SIGN}]", str(value))]
    if len(sides) != 2 or None in sides:
        raise InputError(f"{value} is not a width and a height in inches, such as 3.3x2.5.")
    return sides


def _as_limit(value: Any) -> Any:
    """Reads one end of an axis, such as 200k or auto."""
    if not isinstance(value, str):
        return value
    number = parse_number(value)
    if number is None and value != "auto":
        raise InputError(f"{value} is neither a number nor auto.")
    return number


def _as_list(value: Any) -> Any:
    """Takes one name for a list of them, and a dict for NAME=LABEL."""
    if isinstance(value, Mapping):
        return [f"{name}={label}" for name, label in value.items()]
    return [value] if isinstance(value, str) else value


def as_fraction(percentage: str) -> float:
    """Reads a margin such as `10%`."""
    return float(percentage.removesuffix("%")) / 100


def _as_margin(value: Any) -> str:
    text = "".join(str(value).split())
    if not re.fullmatch(r"(\d\d?(\.\d*)?|\.\d+)%", text):
        meaning = "It is a share of the baseline's score above random play, and not a human-normalised difference."
        raise InputError(f"write a percentage below 100, such as 10%, and not {value}. {meaning}")
    return text


Margin = Annotated[str, BeforeValidator(_as_margin)]
ScoreName = Literal["train", "last_half", "eval", "auc"]
Inches = Annotated[float, Field(ge=0.5, le=100)]
Limit = Annotated[Annotated[float, Field(gt=-1e300, lt=1e300)] | None, BeforeValidator(_as_limit)]
Statements = Mapping[str, Mapping[str | None, str]]  # by fact, then by the source that it is about, or None for all
Captions = Annotated[bool, Flag("Say in each figure what it shows.", names=("--captions/--no-captions",))]


def _fact(help_text: str, value: str) -> Flag:
    return Flag(help_text, f"[SOURCE=]{value}", repeatable=True)


class SourceOptions(Settings):
    """States what a source leaves open.

    Each is a value for all sources, a dict by source, or texts such as SOURCE=VALUE.
    """

    game: Annotated[Any, _fact("The game of a log that does not say. SOURCE is a label or a PATH.", "NAME")] = None
    unit: Annotated[Any, _fact("What a log counts. N is the agent steps in one unit.", "steps|frames|N")] = None
    rows: Annotated[Any, _fact("What a table's rows are.", "episodes|averages")] = None
    budget: Annotated[Any, _fact("How many steps the agents in a paper's table were trained for.", "STEPS")] = None
    scale: Annotated[
        Any,
        _fact(
            "The scale of a table's scores. A human has 1 if normalized, and 100 if percent.", "raw|normalized|percent"
        ),
    ] = None

    def statements(self) -> Statements:
        stated: dict[str, dict[str | None, str]] = {}
        for fact in SourceOptions.model_fields:
            given = getattr(self, fact)
            if isinstance(given, Mapping):
                stated[fact] = {str(source): str(value) for source, value in given.items()}
            elif isinstance(given, list | tuple):
                stated[fact] = {}
                for text in given:
                    source, _, value = str(text).rpartition("=")
                    if stated[fact].setdefault(source or None, value) != value:
                        advice = f"Say which source each is for, as in --{fact} LABEL={value}."
                        raise InputError(f"--{fact} is given twice. {advice}")
            elif given is not None:
                stated[fact] = {None: str(given)}
        return stated


class PlotOptions(SourceOptions):
    x: Annotated[Literal["steps", "frames", "time"], Flag("What the x axis counts.", names=("-x", "--x"))] = "steps"
    y: Annotated[
        list[str],
        Field(min_length=1),
        Flag("score, length, eval_score or a column of metrics.csv.", "METRIC", ("-y", "--metric"), repeatable=True),
    ] = ["score"]  # noqa: RUF012 - pydantic copies it
    window: Annotated[
        Count | None, Flag("Average the last N episodes or updates.  [default: a tenth of the run]", "N")
    ] = None
    band: Annotated[
        Literal["ci", "std", "sem", "range"], Flag("The band over the seeds. ci is the 95% interval of their mean.")
    ] = "ci"
    normalize: Annotated[bool, Flag("Draw human-normalised scores.")] = False
    references: Annotated[
        Literal["near", "always", "never"],
        Flag("Lines for random and human play. near leaves out those that would flatten the curves."),
    ] = "near"
    variants: Annotated[
        list[str], Flag("Draw only these variants, in this order.", "NAME[=LABEL]", ("--variant",), repeatable=True)
    ] = []  # noqa: RUF012
    columns: Annotated[Count | None, Flag("How many panels stand side by side.", "N")] = None
    xlim: Annotated[
        tuple[Limit, Limit] | None, Flag("The ends of the x axis. Either may be auto.", "LOW HIGH", values=2)
    ] = None
    ylim: Annotated[
        tuple[Limit, Limit] | None, Flag("The ends of the y axis. Either may be auto.", "LOW HIGH", values=2)
    ] = None
    size: Annotated[
        tuple[Inches, Inches] | None,
        BeforeValidator(_as_size),
        Flag("The figure's size in inches.  [default: as wide as a paper's column or page]", "WxH"),
    ] = None
    font_size: Annotated[
        Annotated[float, Field(ge=1, le=100)] | None,
        Flag("The size of the text.  [default: 8, or 6 with many games]", "POINTS"),
    ] = None
    title: Annotated[str | None, Flag("A title above the panels.")] = None
    style: Annotated[str | Path | None, Flag("A matplotlib style. Its colours replace rlpipe's.", "NAME|FILE")] = None
    captions: Captions = True

    _as_lists = field_validator("y", "variants", mode="before")(_as_list)


class StudyOptions(SourceOptions):
    """Holds the options of `report` and `compare` that decide what is compared. What is None follows the experiment."""

    baseline: Annotated[
        str | None, Flag("The variant to judge against.  [default: the experiment's, else the first]", "VARIANT")
    ] = None
    margin: Annotated[
        Margin | None, Flag("The smallest change that matters.  [default: the experiment's, else 10%]", "X%")
    ] = None
    score: Annotated[
        ScoreName | None,
        Flag(
            "The episodes of a run's last tenth or last half, what rlpipe eval played, or the area under the curve.  "
            "[default: the experiment's, else train]"
        ),
    ] = None
    steps: Annotated[Count | None, Flag("Compare all runs after this many steps.  [default: at their ends]", "N")] = (
        None
    )
    last: Annotated[
        Count | None, Flag("Score a run by its last N episodes.  [default: those of its last tenth]", "N")
    ] = None
    condition: Annotated[str | None, Flag("The condition of evaluation to compare under.", "NAME")] = None
    without: Annotated[
        list[str], Flag("Leave out these games, such as those that you tuned on.", "GAME[,GAME...]", repeatable=True)
    ] = []  # noqa: RUF012

    @property
    def chosen_score(self) -> str | None:
        """Returns the score that these options name or imply, if any."""
        if self.score:
            return self.score
        if self.condition:
            return "eval"
        return "train" if self.last else None

    @field_validator("without", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        texts = [value] if isinstance(value, str) else value
        if not isinstance(texts, list | tuple | set):
            return value
        return [name.strip() for text in texts for name in str(text).split(",") if name.strip()]


class ReportOptions(StudyOptions):
    variants: Annotated[
        list[str],
        Flag("Report only these variants and their baseline.", "NAME[=LABEL]", ("--variant",), repeatable=True),
    ] = []  # noqa: RUF012
    captions: Captions = True

    _as_lists = field_validator("variants", mode="before")(_as_list)


class EvalOptions(Settings):
    """Holds the options of `eval`. Where `episodes` or `greedy` is None, each run's `evaluation` section decides."""

    condition: Annotated[
        list[str],
        Flag("Play under this condition. default is training's own.  [default: all]", "NAME", repeatable=True),
    ] = []  # noqa: RUF012
    episodes: Annotated[Count | None, Flag("How many episodes to play.  [default: evaluation.episodes, 10]", "N")] = (
        None
    )
    greedy: Annotated[
        bool | None,
        Flag("Take the best action, or draw one.  [default: evaluation.greedy]", names=("--greedy/--sample",)),
    ] = None
    protocol: Annotated[
        Literal["classic", "sticky"] | None, Flag("Play under this protocol.  [default: the run's own]")
    ] = None
    seed: Annotated[Natural, Flag("Another seed plays other episodes.", "N")] = 0
    steps: Annotated[Count | None, Flag("Play each run's milestone of this many steps.", "N")] = None
    jobs: Annotated[Count | None, Flag("How many evaluations run at once.  [default: 1 locally, else all]", "N")] = None
    engine: Annotated[Literal["local", "ray", "slurm"], Flag("Where the evaluations run.")] = "local"
    device: Annotated[str, Flag("cpu, cuda or cuda:N.")] = "auto"
    video: Annotated[Path | None, Flag("Also record one episode, as .webm (for browsers) or .mp4.", "FILE")] = None
    show_input: Annotated[bool, Flag("In the video, show what the network sees beside the game.")] = False
    saliency: Annotated[bool, Flag("In the video, colour the places that change the policy's output.")] = False

    @model_validator(mode="after")
    def _check_video(self) -> Self:
        if self.video:
            self.video = as_path("video", self.video)
        elif self.show_input:
            raise InputError("--show-input needs --video FILE.")
        elif self.saliency:
            raise InputError("--saliency needs --video FILE.")
        return self


Overwrite = bool | Literal["changed"]


class LaunchOptions(NamedTuple):
    out: Path
    overwrite: Overwrite
    jobs: int | None
    engine: str
    dry_run: bool = False
    quiet: bool = False

"""Defines the settings of one run. The defaults are CleanRL's PPO recipe for Atari."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, PrivateAttr, model_validator

from rlpipe.config.defaults import DEFAULT_LEARNER
from rlpipe.config.environment import PROTOCOLS, EnvConfig
from rlpipe.config.validation import INHERITED, Component, Count, Natural, Positive, Settings, validate
from rlpipe.errors import InputError, Key, dotted
from rlpipe.formatting import folder_name
from rlpipe.plugins import KINDS

MAX_NAME_BYTES = 200
DEFAULT_CONDITION = "default"

_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


def _check_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise InputError(f"{name!r} cannot name a folder. Use no slash or control character, and not only dots.")
    if name in (".trash", ".tune", "experiment.files", "experiment.json", "experiment.yaml"):
        raise InputError(f"{name} is a name of rlpipe's own, which readers skip. Choose another name.")
    if sys.platform == "win32" and _NOT_ON_WINDOWS.search(name):
        raise InputError(f'Windows cannot name a folder {name!r}. Use none of <>:"|?*, and end in no dot or space.')
    try:
        size = len(os.fsencode(name))
    except UnicodeEncodeError:
        raise InputError(f"this locale cannot name a folder {name!a}. Use a UTF-8 locale, or plain letters.") from None
    if size > MAX_NAME_BYTES:
        raise InputError(f"a folder's name can be at most {MAX_NAME_BYTES} bytes long.")
    return name


def check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", name.lower()):
        raise InputError(f'unknown device "{name}". Choose from: auto, cpu, cuda, cuda:N, mps.')
    return name.lower()


Name = Annotated[str, AfterValidator(_check_name)]


class PreprocessorConfig(Component):
    """Holds an entry of `preprocessors`. `key` picks the observation that it applies to."""

    key: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None


class LearnerConfig(Component):
    """Holds the `learner` section.

    Two options are part of every learner's contract, since the chain is built before the learner and needs them:
    `gamma` is the discount, and `anneal_steps` is the length of the schedules.

    `replaced` holds the learners that earlier layers named, oldest first, until its options are completed.
    """

    type: str = DEFAULT_LEARNER
    _replaced: list[Component] = PrivateAttr(default_factory=list)

    @property
    def replaced(self) -> list[Component]:
        return self._replaced

    @property
    def takes_anneal_steps(self) -> bool:
        return "anneal_steps" in self.options

    @property
    def anneal_steps(self) -> int | None:
        """Returns the length of the learner's schedules, if it has that option and it is set."""
        steps = self.options.get("anneal_steps")
        return steps if isinstance(steps, int) else None

    @property
    def discount(self) -> float:
        """Returns the learner's option `gamma`, or the usual value if it has none."""
        return float(self.options.get("gamma", 0.99))

    def change(self, values: Mapping[str, Any]) -> None:
        """Sets those of the options that this learner takes. A subclass need not take all of its parent's."""
        for name in values.keys() & self.options.keys():
            setattr(self, name, values[name])


class MemoryConfig(Settings):
    type: Literal["none", "lstm", "gru"]
    size: Annotated[int, Field(ge=1, le=16_384)] = 128
    layers: Annotated[int, Field(ge=1, le=16)] = 1


class NetworkConfig(Settings):
    encoder: Component | None = None
    vector_encoder: Component | None = None
    memory: MemoryConfig = Field(default_factory=lambda: MemoryConfig(type="none"))
    share: Literal["all", "encoder", "none"] | None = None


class CheckpointConfig(Settings):
    every_minutes: Positive = 5
    every_steps: Count | None = None
    keep_every_steps: Count | None = None


class EnvChanges(Settings):
    """Holds any keys of `env`."""

    model_config = ConfigDict(extra="allow")

    wrappers: list[Component] = Field(default_factory=lambda: [Component(type=INHERITED)])


class Condition(Settings):
    """Says how some episodes of evaluation differ from training's."""

    other_keys: ClassVar = ("strengths",)  # is gone by the time of validation

    env: EnvChanges = Field(default_factory=EnvChanges)
    perturb: list[PreprocessorConfig] = Field(default_factory=list)

    def applied_to(self, env: EnvConfig, key: Key = ()) -> EnvConfig:
        """Returns `env` under this condition.

        `key` is where this condition stands. Another protocol brings all its settings, and `kwargs` merge.
        """
        changes = dict(self.env.model_extra or {})
        for name in changes.keys() & {"game", "id", "num_envs", "double_buffer"}:
            advice = "To go on to another game, use init_from." if name in ("game", "id") else "Remove it."
            raise InputError(
                f"{dotted((*key, 'env', name))}: a condition cannot change this. {advice}", (*key, "env", name)
            )
        stale = PROTOCOLS["classic"] if changes.get("protocol", env.protocol) != env.protocol else ()
        kept = {name: value for name, value in env.model_dump().items() if name not in stale}
        if isinstance(changes.get("kwargs"), dict):
            changes["kwargs"] = (env.kwargs or {}) | changes["kwargs"]
        lists = (env.wrappers or () if each.type == INHERITED else [each] for each in self.env.wrappers)
        wrappers = [wrapper.model_dump() for each in lists for wrapper in each]
        return validate(EnvConfig, kept | changes | {"wrappers": wrappers}, (*key, "env"))


class EvaluationConfig(Settings):
    every_steps: Count | None = None
    episodes: Annotated[int, Field(ge=1, le=100_000)] = 10
    greedy: bool = False
    conditions: dict[Name, Condition] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        for name, condition in self.conditions.items():
            if name == DEFAULT_CONDITION:
                raise InputError("this is what training's own conditions are called. Rename it.", ("conditions", name))
            if condition.model_dump() == Condition().model_dump():
                raise InputError("this changes nothing. Give it env or perturb.", ("conditions", name))
        return self


class SlurmConfig(Settings):
    partition: str | None = None
    account: str | None = None
    minutes: Count = 24 * 60
    cpus: Count = 4
    gpus: Natural = 0
    memory_gb: Positive | None = None
    sbatch: dict[str, str | int | bool] = Field(default_factory=dict)


class Reference(NamedTuple):
    """Points to a setting that can name code: a plugin's `type`, or `env.id`."""

    kind: str
    key: Key
    owner: Component | EnvConfig

    @property
    def name(self) -> str:
        return self.owner.type if isinstance(self.owner, Component) else str(self.owner.id)

    @property
    def options(self) -> dict[str, Any]:
        return self.owner.options if isinstance(self.owner, Component) else self.owner.kwargs or {}

    def rename(self, name: str) -> None:
        setattr(self.owner, "type" if isinstance(self.owner, Component) else "id", name)


class Config(Settings):
    """Holds all the settings of one run.

    None means "whatever suits the environment" until the assembly has looked at it. So does `...` in a list.
    """

    # These are gone by the time of validation.
    other_keys: ClassVar = ("extends", "sweep", "variants", "tune", "compare", "description")

    name: Name
    variant: Name = "default"
    seed: Natural = 1
    steps: Count = 10_000_000
    device: Annotated[str, AfterValidator(check_device)] = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = "auto"
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    compile: bool = False
    deterministic: bool = True
    env: EnvConfig
    preprocessors: list[PreprocessorConfig] | None = None
    warmup_steps: Count = 2048
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    learner: LearnerConfig = Field(default_factory=LearnerConfig)
    init_from: Annotated[str, Field(min_length=1)] | None = None
    allow_other_inputs: bool = False
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    loggers: list[Component] = Field(default_factory=list)
    slurm: SlurmConfig = Field(default_factory=SlurmConfig)

    def components(self) -> Iterator[tuple[str, Key, Component]]:
        """Yields every plugin that is named: its kind, its place in the settings, and its entry."""
        for name, kind in KINDS.items():
            for place in kind.places:
                for key, value in _at(self, place.split(".")):
                    if isinstance(value, Component) and value.type != INHERITED:
                        yield name, key, value

    def references(self) -> list[Reference]:
        environment = [Reference("environment", ("env", "id"), self.env)] if self.env.id else []
        return [*environment, *(Reference(*each) for each in self.components())]

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        return validate(cls, {"env": {}} | values)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.loggers = [logger for logger in self.loggers if logger.type != INHERITED]
        if self.init_from:
            places = {"{game}": folder_name(self.env.label), "{seed}": str(self.seed)}
            self.init_from = re.sub(r"{game}|{seed}", lambda found: places[found[0]], self.init_from)
        for name, condition in self.evaluation.conditions.items():
            try:
                condition.applied_to(self.env, ("evaluation", "conditions", name))
            except InputError as error:
                raise InputError(str(error).removeprefix(f"{dotted(error.key or ())}: "), error.key) from None
        return self

    @model_validator(mode="before")
    @classmethod
    def _drop_null_sections(cls, values: Any) -> Any:
        sections = ("network", "learner", "checkpoint", "evaluation", "loggers", "slurm")
        return {key: value for key, value in values.items() if value is not None or key not in sections}


def _at(value: Any, place: list[str], key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yields each setting at one of the `places` of a plugin's kind."""
    if not place:
        yield key, value
    elif value is not None:
        if place[0] == "*":
            items = dict(enumerate(value))
        elif place[0] == "?":
            items = value
        else:
            items = {place[0]: getattr(value, place[0], None)}  # type: ignore[dict-item]
        for part, item in items.items():
            yield from _at(item, place[1:], (*key, part))

"""Defines the `env` section. Its bounds also keep out every value on which the emulator hangs or crashes."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rlpipe.config.games import FRAME_SKIP, frame_skip_of_id, game_of_id, parse_game
from rlpipe.config.validation import INHERITED, Component, Settings, Share
from rlpipe.errors import InputError
from rlpipe.plugins import split_file_name

PROTOCOLS: dict[str, dict[str, Any]] = {
    "classic": {"sticky_actions": 0.0, "noop_max": 30, "fire_reset": True, "terminal_on_life_loss": True},
    "sticky": {"sticky_actions": 0.25, "noop_max": 0, "fire_reset": False, "terminal_on_life_loss": False},
}
_ATARI_ONLY = {
    "protocol": "classic",
    "noops_first": True,
    "observe": ["pixels"],
    "color": False,
    "full_action_space": False,
    "max_frames": 108_000,
    "frame_skip": FRAME_SKIP,
    "max_pool": True,
    "mode": None,
    "difficulty": None,
}

Side = Annotated[int, Field(ge=1, le=1024)]


class EnvConfig(Settings):
    """Holds the `env` section.

    After validation no setting that applies is None: the protocol, or the kind of environment, fills it in.
    """

    game: str | None = None
    id: str | None = None
    kwargs: dict[str, Any] | None = None
    num_envs: Annotated[int, Field(ge=1, le=16_384)] = 8
    size: Side | Annotated[list[Side], Field(min_length=2, max_length=2)] | None = None
    stack: Annotated[int, Field(ge=1, le=64)] | None = None
    previous_action: bool = False
    previous_reward: bool = False
    double_buffer: bool = False
    subprocesses: bool = False
    hide: list[Annotated[str, Field(coerce_numbers_to_str=True)]] | None = None
    wrappers: list[Component] | None = None

    protocol: Literal["classic", "sticky"] | None = None
    sticky_actions: Share | None = None
    noop_max: Annotated[int, Field(ge=0, le=1000)] | None = None
    fire_reset: bool | None = None
    noops_first: bool | None = None
    terminal_on_life_loss: bool | None = None
    full_action_space: bool | None = None
    max_frames: Annotated[int, Field(ge=1, le=10**9)] | None = None
    observe: Annotated[list[Literal["pixels", "ram", "lives"]], Field(min_length=1)] | None = None
    color: bool | None = None
    frame_skip: Annotated[int, Field(ge=1, le=1000)] | None = None
    max_pool: bool | None = None
    mode: Annotated[int, Field(ge=0, le=10**6)] | None = None
    difficulty: Annotated[int, Field(ge=0, le=10**6)] | None = None

    @property
    def label(self) -> str:
        parts = split_file_name(self.id or "")
        return f"{Path(parts[0]).name}:{parts[1]}" if parts else self.game or str(self.id)

    @property
    def rated_as(self) -> str:
        """Returns the name that its results go by, which for a game under `id` is that game's."""
        return game_of_id(self.label) or self.label

    @property
    def frames_per_step(self) -> float | None:
        """Returns the frames in one agent step of a game. Under `id`, wrappers may skip frames as well."""
        skip = self.frame_skip or (frame_skip_of_id(str(self.id)) if game_of_id(self.label) else None)
        if skip is None:
            return None
        given = (self.kwargs or {}).get("frameskip", skip)
        skip = (given[0] + given[1] - 1) / 2 if isinstance(given, list) else given  # ale-py draws it from a range
        skips = (each.options.get("frame_skip", each.options.get("skip")) for each in self.wrappers or ())
        return float(skip * math.prod(each for each in skips if isinstance(each, int)))

    @property
    def height_width(self) -> tuple[int, int] | None:
        if isinstance(self.size, list):
            return self.size[0], self.size[1]
        return None if self.size is None else (self.size, self.size)

    @property
    def protocol_label(self) -> str | None:
        """Returns the protocol, with any departure from it that makes scores incomparable."""
        if self.protocol is None:
            return self._protocol_of_id() if game_of_id(self.label) else None
        usual = _ATARI_ONLY | PROTOCOLS[self.protocol]
        keys: tuple[str, ...] = ("sticky_actions", "noop_max", "fire_reset", "full_action_space", "max_frames")
        keys += ("frame_skip", "mode", "difficulty")
        if self.fire_reset:
            keys += ("noops_first",)
        changed = [f"{key}={getattr(self, key)}".lower() for key in keys if getattr(self, key) != usual[key]]
        return f"{self.protocol} with {', '.join(changed)}" if changed else self.protocol

    @property
    def needs_single_emulators(self) -> bool:
        """Returns whether a game asks for what ale-py's vector environment lacks."""
        return "ram" in (self.observe or ()) or bool(self.wrappers) or (self.mode, self.difficulty) != (None, None)

    def under(self, protocol: str) -> "EnvConfig":
        """Returns the same game under another protocol."""
        return self.model_copy(update={"protocol": protocol, **PROTOCOLS[protocol]})

    def _protocol_of_id(self) -> str:
        base = self.label.rpartition("-")[2]
        if base == "v5":
            base = "sticky"
        elif "NoFrameskip" in self.label:
            base = f"NoFrameskip-{base}"
        changes = [f"{key}={value}" for key, value in (self.kwargs or {}).items()]
        return f"{base} with {', '.join(changes)}" if changes else base

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.game is None) == (self.id is None):
            raise InputError("name one environment: game for Atari, such as {game: pong}, or id for Gymnasium.")
        if self.double_buffer and self.num_envs % 2:
            raise InputError(f"it splits num_envs in two, but {self.num_envs} is odd.", ("double_buffer",))
        self.hide = self.hide or None
        self.wrappers = [wrapper for wrapper in self.wrappers or () if wrapper.type != INHERITED] or None
        if self.game is None:
            for key in (*_ATARI_ONLY, *PROTOCOLS["classic"]):
                if getattr(self, key) is not None:
                    raise InputError("this applies to env.game, not to env.id. Remove it.", (key,))
            self._fill({"stack": 1, "kwargs": {}})
        else:
            self._complete_atari(self.game)
        return self

    def _complete_atari(self, name: str) -> None:
        try:
            self.game, implied = parse_game(name)
        except InputError as error:
            raise InputError(str(error), ("game",)) from None
        if self.kwargs:
            raise InputError("this applies to env.id, not to env.game. Remove it.", ("kwargs",))
        if implied and self.protocol not in (None, implied):
            message = f'"{name}" implies {implied}, not {self.protocol}. Write game: {self.game}.'
            raise InputError(message, ("protocol",))
        self._fill({"protocol": implied})
        self._fill({"size": 84, "stack": 4, **_ATARI_ONLY})
        self._fill(PROTOCOLS[str(self.protocol)])
        self.observe = list(dict.fromkeys(self.observe or ()))
        if not self.max_pool and self.frame_skip != 1 and self.needs_single_emulators:
            message = "with ram, a mode, a difficulty or wrappers, the emulator always max-pools. Remove one of them."
            raise InputError(message, ("max_pool",))
        if (self.max_frames or 0) <= (self.noop_max or 0):
            raise InputError(f"episodes would end during their {self.noop_max} no-ops. Raise it.", ("max_frames",))

    def _fill(self, defaults: dict[str, Any]) -> None:
        for key, value in defaults.items():
            if getattr(self, key) is None:
                setattr(self, key, value)

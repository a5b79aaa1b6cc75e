"""Recording a game."""

import itertools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch

from rlpipe.envs.episodes import Episode, EpisodeTracker
from rlpipe.envs.gym import GymEnvs
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, RunError
from rlpipe.evaluation.play import TIME_LIMIT, evaluating, evaluation_games
from rlpipe.store.files import writing
from rlpipe.training.assemble import Assembly
from rlpipe.training.collector import Collector

# OpenCV's wheels cannot write H.264, and take three times as long over VP9.
_CODECS = {".webm": "VP80", ".mp4": "mp4v"}
_HEIGHT = 420


def check_video(parts: Assembly, path: Path, show_input: bool) -> None:
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"{path}: a video's name must end in .webm (which browsers play) or .mp4.")
    if show_input and not parts.chain.images:
        raise InputError("--show-input shows images, and this agent's network receives none.")


def record_video(parts: Assembly, path: Path, *, greedy: bool, seed: int, show_input: bool) -> Episode:
    """Plays one game. A second environment, with the same seed and actions, keeps step and gives the pictures."""
    env = parts.config.env
    full = {} if env.needs_single_emulators else {"size": [210, 160], "color": True, "observe": ["pixels"]}
    shown = env.model_copy(update=full if env.game else {"kwargs": (env.kwargs or {}) | {"render_mode": "rgb_array"}})
    with (
        evaluating(parts, 1, seed) as (collector, generator),
        closing(make_envs(shown, 1, 1, TIME_LIMIT)) as envs,
    ):
        twin = EpisodeTracker(envs, shown, evaluation_games(parts, seed), range(1))
        twin.start()

        def pictures() -> Iterator[np.ndarray]:
            while True:
                picture = _picture(twin)
                yield np.hstack([picture, _network_input(collector)]) if show_input else picture
                if collector.episodes:
                    return
                twin.send(collector.collect(generator, greedy=greedy).read(["action"])["action"][0].cpu().numpy())
                twin.recv()

        _encode(pictures(), path, 60 / env.frame_skip if env.frame_skip else 30)
        return collector.episodes[0][1]


def _picture(twin: EpisodeTracker) -> np.ndarray:
    if not isinstance(twin.envs, GymEnvs):
        return _enlarge(twin.now["obs/pixels"][0].transpose(1, 2, 0))
    picture = twin.envs.render()
    if not isinstance(picture, np.ndarray):
        raise InputError("this environment draws no pictures: it has no render mode rgb_array.")
    return _enlarge(_as_rgb_bytes(picture))


def _as_rgb_bytes(picture: np.ndarray) -> np.ndarray:
    """From [H, W], [H, W, C] or [C, H, W], grey or in colour, with values up to 1 (floats, flags) or up to 255."""
    picture = np.atleast_3d(picture)
    picture = picture.transpose(1, 2, 0) if picture.shape[-1] > 4 >= picture.shape[0] else picture
    picture = picture[..., :3] if picture.shape[-1] >= 3 else picture[..., [0, 0, 0]]
    scale = 255.0 if picture.dtype.kind in "fb" and picture.max() < 2 else 1
    return picture if picture.dtype == np.uint8 else (picture * scale).round().clip(0, 255).astype(np.uint8)


@torch.no_grad()
def _network_input(collector: Collector) -> np.ndarray:
    """The first image's last channel. Grey is 0 where values have both signs; the scale is the frame's own."""
    chain = collector.chain
    image = chain.preprocess_obs(collector.buffer.current(chain.keys))[chain.images[0]]
    plane = image.reshape(-1, *image.shape[-2:])[-1].cpu().numpy()
    plane = plane / max(np.abs(plane).max(), 1e-12)
    shades = 255 * ((plane + 1) / 2 if plane.min() < 0 else plane)
    return _enlarge(np.repeat(shades.astype(np.uint8)[..., None], 3, axis=2))


def _enlarge(picture: np.ndarray) -> np.ndarray:
    width = 2 * max(1, round(_HEIGHT * picture.shape[1] / picture.shape[0] / 2))  # codecs want even sides
    return cv2.resize(np.ascontiguousarray(picture), (width, _HEIGHT), interpolation=cv2.INTER_NEAREST_EXACT)


def _encode(pictures: Iterator[np.ndarray], path: Path, rate: float) -> None:
    first = next(pictures)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*_CODECS[path.suffix.lower()])
    with _muted():  # OpenCV calls the codec of every WebM file unsupported, and then writes it
        writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, codec, rate, first.shape[1::-1])
    if not writer.isOpened():
        raise RunError(f"OpenCV cannot write {path}. Check the folder, or try another of {', '.join(_CODECS)}.")
    try:
        for picture in itertools.chain([first], pictures):
            writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()


@contextmanager
def _muted() -> Iterator[None]:
    """Discards what C code writes to stderr."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)

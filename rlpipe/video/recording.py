"""Makes videos of an agent at play."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from rlpipe.agent.play import TIME_LIMIT, evaluating, evaluation_entropy
from rlpipe.buffer.batch import Batch
from rlpipe.config.commands import EvalOptions
from rlpipe.config.environment import EnvConfig
from rlpipe.envs.episodes import Episode, EpisodeTracker
from rlpipe.envs.gym import GymEnvs
from rlpipe.envs.interface import VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, RunError
from rlpipe.preprocess.perturbation import Disturb, undisturbed
from rlpipe.rundir.eval_json import EvaluationRequest
from rlpipe.rundir.files import writing
from rlpipe.train.build import Assembly
from rlpipe.train.collector import Collector
from rlpipe.video.saliency import Saliency, raw_image

_BACKGROUND_STEPS = 500


def check_video(parts: Assembly, options: EvalOptions) -> None:
    assert options.video
    check_name(options.video)
    if options.show_input and not parts.chain.images:
        raise InputError("--show-input shows images, and this agent's network receives none.")
    if options.saliency:
        raw_image(parts.learner)


def record_video(parts: Assembly, request: EvaluationRequest, options: EvalOptions) -> Episode:
    """Plays one episode. A second environment, with the same seed and actions, keeps step and gives the pictures.

    Saliency colours those only where they show the same view as the raw frame. Otherwise it colours that frame.
    """
    assert options.video
    env, seed = parts.config.env, request.seed
    saliency = Saliency(parts.learner, _background(parts, request)) if options.saliency else None
    shows_raw_frame = saliency and (env.game is None or env.wrappers or parts.perturb is not undisturbed)
    shown = env if shows_raw_frame else for_viewing(env)
    if saliency:
        parts = replace(parts, perturb=partial(_followed_by, saliency.see, parts.perturb))
    with evaluating(parts, 1, seed) as (collector, generator), closing(make_envs(shown, 1, 1, TIME_LIMIT)) as envs:
        twin = EpisodeTracker(envs, shown, evaluation_entropy(parts, seed), range(1))
        twin.start()

        def pictures() -> Iterator[np.ndarray]:
            while True:
                if saliency and shows_raw_frame:
                    frame = enlarge(_as_rgb_bytes(saliency.frame))
                else:
                    frame = picture(envs, twin.now.get("obs/pixels"))
                if saliency:
                    frame = saliency.colour(frame)
                yield np.hstack([frame, _network_input(collector)]) if options.show_input else frame
                if collector.episodes:
                    return
                step = collector.collect(generator, greedy=request.greedy)
                twin.send(step.read(["action"])["action"][0].cpu().numpy())
                twin.recv()

        encode(pictures(), options.video, shown)
        return collector.episodes[0][1]


def _background(parts: Assembly, request: EvaluationRequest) -> torch.Tensor:
    """Returns each pixel's median [C, H, W] over the raw frames of the agent's first steps of play."""
    key, seen = raw_image(parts.learner), []

    def keep(frames: Batch) -> None:
        seen.append(frames[key].clone())

    watched = replace(parts, perturb=partial(_followed_by, keep, parts.perturb))
    with evaluating(watched, 1, request.seed) as (collector, generator):
        for _ in range(_BACKGROUND_STEPS):
            collector.collect(generator, greedy=request.greedy)
    return torch.cat(seen).cpu().median(0).values.to(parts.device)


def _followed_by(see: Callable[[Batch], None], perturb: Callable[[int], Disturb], count: int) -> Disturb:
    """Returns a perturbation that also shows its result to `see`, which so gets the frames that the agent gets."""
    disturb = perturb(count)

    def follow(frames: Batch, lanes: slice) -> Batch:
        frames = disturb(frames, lanes)
        see(frames)
        return frames

    return follow


@torch.no_grad()
def _network_input(collector: Collector) -> np.ndarray:
    """Returns the first image's last channel. Grey is 0 where values have both signs; the scale is the frame's own."""
    chain = collector.chain
    image = chain.preprocess_obs(collector.buffer.current(chain.keys))[chain.images[0]]
    plane = image.reshape(-1, *image.shape[-2:])[-1].cpu().numpy()
    plane = plane / max(np.abs(plane).max(), 1e-12)
    shades = 255 * ((plane + 1) / 2 if plane.min() < 0 else plane)
    return enlarge(np.repeat(shades.astype(np.uint8)[..., None], 3, axis=2))


# OpenCV's wheels cannot write H.264, and take three times as long over VP9.
_CODECS = {".webm": "VP80", ".mp4": "mp4v"}
_HEIGHT = 420


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"{path}: a video's name must end in .webm (which browsers play) or .mp4.")


def for_viewing(env: EnvConfig) -> EnvConfig:
    """Returns the settings of an environment that plays the same episodes, and gives full pictures."""
    full = {} if env.needs_single_emulators else {"size": [210, 160], "color": True, "observe": ["pixels"]}
    return env.model_copy(update=full if env.game else {"kwargs": (env.kwargs or {}) | {"render_mode": "rgb_array"}})


def picture(envs: VectorEnv, pixels: np.ndarray | None) -> np.ndarray:
    """Returns the first lane's picture. `pixels` is the observation of that name, if there is one."""
    if pixels is not None and not isinstance(envs, GymEnvs):
        return enlarge(pixels[0].transpose(1, 2, 0))
    drawn = envs.render() if isinstance(envs, GymEnvs) else None
    if not isinstance(drawn, np.ndarray):
        raise InputError("this environment draws no pictures: it has no render mode rgb_array.")
    return enlarge(_as_rgb_bytes(drawn))


def enlarge(picture: np.ndarray) -> np.ndarray:
    width = 2 * max(1, round(_HEIGHT * picture.shape[1] / picture.shape[0] / 2))  # codecs want even sides
    return cv2.resize(np.ascontiguousarray(picture), (width, _HEIGHT), interpolation=cv2.INTER_NEAREST_EXACT)


def encode(pictures: Iterator[np.ndarray], path: Path, env: EnvConfig) -> None:
    rate = 60 / env.frame_skip if env.frame_skip else 30
    first = next(pictures)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*_CODECS[path.suffix.lower()])
    with _muted():  # OpenCV calls the codec of every WebM file unsupported, and then writes it
        writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, codec, rate, first.shape[1::-1])
    if not writer.isOpened():
        raise RunError(f"OpenCV cannot write {path}. Check the folder, or try another of {', '.join(_CODECS)}.")
    try:
        for each in itertools.chain([first], pictures):
            writer.write(cv2.cvtColor(each, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()


def _as_rgb_bytes(picture: np.ndarray) -> np.ndarray:
    """Returns RGB bytes from [H, W], [H, W, C] or [C, H, W], grey or in colour, with values up to 1 (floats, flags) or
    up to 255.
    """
    picture = np.atleast_3d(picture)
    picture = picture.transpose(1, 2, 0) if picture.shape[-1] > 4 >= picture.shape[0] else picture
    picture = picture[..., :3] if picture.shape[-1] >= 3 else picture[..., [0, 0, 0]]
    scale = 255.0 if picture.dtype.kind in "fb" and picture.max() < 2 else 1
    return picture if picture.dtype == np.uint8 else (picture * scale).round().clip(0, 255).astype(np.uint8)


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

"""Recording a game of an agent's."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from rlpipe.envs.episodes import Episode, EpisodeTracker
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError
from rlpipe.evaluation import film
from rlpipe.evaluation.play import TIME_LIMIT, evaluating, evaluation_games
from rlpipe.training.assemble import Assembly
from rlpipe.training.collector import Collector


def check_video(parts: Assembly, path: Path, show_input: bool) -> None:
    film.check_name(path)
    if show_input and not parts.chain.images:
        raise InputError("--show-input shows images, and this agent's network receives none.")


def record_video(parts: Assembly, path: Path, *, greedy: bool, seed: int, show_input: bool) -> Episode:
    """Plays one game. A second environment, with the same seed and actions, keeps step and gives the pictures."""
    shown = film.for_viewing(parts.config.env)
    with evaluating(parts, 1, seed) as (collector, generator), closing(make_envs(shown, 1, 1, TIME_LIMIT)) as envs:
        twin = EpisodeTracker(envs, shown, evaluation_games(parts, seed), range(1))
        twin.start()

        def pictures() -> Iterator[np.ndarray]:
            while True:
                picture = film.picture(envs, twin.now.get("obs/pixels"))
                yield np.hstack([picture, _network_input(collector)]) if show_input else picture
                if collector.episodes:
                    return
                twin.send(collector.collect(generator, greedy=greedy).read(["action"])["action"][0].cpu().numpy())
                twin.recv()

        film.encode(pictures(), path, shown)
        return collector.episodes[0][1]


@torch.no_grad()
def _network_input(collector: Collector) -> np.ndarray:
    """The first image's last channel. Grey is 0 where values have both signs; the scale is the frame's own."""
    chain = collector.chain
    image = chain.preprocess_obs(collector.buffer.current(chain.keys))[chain.images[0]]
    plane = image.reshape(-1, *image.shape[-2:])[-1].cpu().numpy()
    plane = plane / max(np.abs(plane).max(), 1e-12)
    shades = 255 * ((plane + 1) / 2 if plane.min() < 0 else plane)
    return film.enlarge(np.repeat(shades.astype(np.uint8)[..., None], 3, axis=2))

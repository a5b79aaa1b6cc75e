"""Plays an episode of training again, from its seed and actions."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, RunError
from rlpipe.rundir.actions import ActionLog
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import EPISODE_COLUMNS, Columns, read_log
from rlpipe.rundir.snapshot import read_stored
from rlpipe.video import recording as video


def replay(folder: RunFolder, which: str, path: Path) -> str:
    """Writes the video, and returns what to say of it. Raises, after writing it, if it is not the logged episode."""
    video.check_name(path)
    episodes, (config, code) = read_log(folder.episodes), read_stored(folder)
    env = config.env
    if not folder.actions.exists():
        raise InputError(
            f"{folder.path} has no log of its actions: it is from before rlpipe kept one, or has not begun."
        )
    row = _pick(episodes, which, folder)
    step, logged, length, lane = (episodes[key][row] for key in ("step", "score", "length", "env"))
    end, before = int(step) // env.num_envs, episodes["step"][:row][episodes["env"][:row] == lane]
    name = f"episode {row + 1:,} of {len(episodes['step']):,}, which ended at step {step:,.0f}"
    with code.in_use(), closing(make_envs(video.for_viewing(env), 1, 1)) as envs:
        if not (found := ActionLog(folder, envs.actions, env.num_envs).leading_to(int(lane), end)):
            raise InputError(f"{folder.actions} does not reach back to {name}. Pick a later episode.")
        seed, actions = found
        if not envs.actions.allows(actions):
            raise InputError(f"{folder.actions} is damaged: it holds actions that this environment lacks.")
        # The environment resets in the row after its last episode's end, or it was seeded later than that.
        hidden = max(0, len(actions) - (end - int(before[-1]) // env.num_envs - 1)) if len(before) else 0
        score, ended = 0.0, []

        def pictures() -> Iterator[np.ndarray]:
            nonlocal score
            obs = envs.reset(np.array([seed]))
            for action in actions[:hidden]:
                obs = envs.step(action[None]).obs
            yield video.picture(envs, obs.get("pixels"))
            for action in actions[hidden:]:
                outcome = envs.step(action[None])
                score += float(outcome.events.points[0])
                ended.append(bool(outcome.events.ended[0]))
                yield video.picture(envs, outcome.obs.get("pixels"))

        video.encode(pictures(), path, env)
    if float(f"{score:.10g}") != logged or not ended[-1]:
        ending = "" if ended[-1] else " without ending"
        raise RunError(
            f"{path} is not {name}: the replay reached {score:.10g}{ending}, and the log has {logged:.10g}. "
            "The environment is not determined by its seed and actions, or it or the log has changed since."
        )
    return f"Wrote {path}: {name}, {length:,.0f} steps long. The replay reached the logged score of {score:.10g}."


def _pick(episodes: Columns, which: str, folder: RunFolder) -> int:
    if not (count := len(episodes.get("step", ()))) or not set(EPISODE_COLUMNS[:5]) <= episodes.keys():
        raise InputError(f"{folder.episodes} holds no whole episode yet.")
    named = {"best": int(episodes["score"].argmax()), "worst": int(episodes["score"].argmin()), "last": count - 1}
    row = int(which) - 1 if which.isdecimal() and len(which) < 19 else named.get(which.lower(), -1)
    if not 0 <= row < count:
        raise InputError(
            f'--episode must be best, worst, last, or a row of episodes.csv from 1 to {count}, not "{which}".'
        )
    return row

"""Loads a trained agent from its run folder."""

import os
import textwrap
import zipfile
from collections.abc import Mapping
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlpipe.agent.acting import Acting
from rlpipe.agent.conditions import under
from rlpipe.agent.play import play_episodes
from rlpipe.buffer.upload import stored_dtype, torch_dtype
from rlpipe.config.components import settings_at_default
from rlpipe.config.schema import DEFAULT_CONDITION, check_device
from rlpipe.envs.episodes import Episode
from rlpipe.envs.make import make_one
from rlpipe.envs.wrapped import known_statistics
from rlpipe.errors import InputError, NonFiniteError, as_path, require, warn
from rlpipe.preprocess.stage import PREFIX
from rlpipe.preprocess.state import find_helpers, load_helpers
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import INSTALLED, Identity
from rlpipe.rundir.kept_inputs import with_inputs_of
from rlpipe.rundir.record import RunRecord
from rlpipe.rundir.snapshot import Snapshot, read_stored, trained_record
from rlpipe.system.devices import kernel_settings, pick_device
from rlpipe.train.build import Assembly, assemble
from rlpipe.train.checkpoint import Checkpoint, load_checkpoint, read_checkpoint, weights_digest


class Agent:
    """Plays a policy with its preprocessors, whose statistics stay as they were saved.

    Attributes:
        step: How many steps it was trained for.
        code: The run's copy of the user's code, which must be in use while `parts` are.
        weights: The digest of its checkpoint.
        identity: That of the settings and code that it plays with.
        is_the_runs: Whether its weights, settings and code are all as its run trained them.
    """

    def __init__(
        self,
        folder: RunFolder,
        parts: Assembly,
        code: RunCode,
        step: int,
        weights: str,
        identity: Identity,
        is_the_runs: bool,
    ) -> None:
        self.folder, self.parts, self.code, self.step = folder, parts, code, step
        self.weights, self.identity, self.is_the_runs = weights, identity, is_the_runs
        self.learner, self.spaces = parts.learner, parts.spaces
        self.acting = Acting(self.learner)
        self._generator = torch.Generator().manual_seed(parts.config.seed)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        greedy: bool | None = None,
        protocol: str | None = None,
        seed: int = 0,
        condition: str = DEFAULT_CONDITION,
    ) -> list[Episode]:
        """Plays whole episodes that training never saw. Each has a `score`, a `length` and `truncated`.

        `episodes` and `greedy` are by default as the run's `evaluation` section says.
        """
        settings = self.parts.config.evaluation
        episodes = settings.episodes if episodes is None else episodes
        greedy = settings.greedy if greedy is None else greedy
        require("episodes", episodes, Integral, "a whole number")
        require("seed", seed, Integral, "a whole number")
        require("protocol", protocol, str | None, "text")
        require("condition", condition, str, "a name")
        if episodes < 1 or seed < 0:
            raise InputError("episodes must be at least 1, and seed at least 0.")
        with self.code.in_use():
            return play_episodes(under(self.parts, condition, protocol), episodes, greedy=greedy, seed=seed)

    @torch.no_grad()
    def act(
        self, obs: Any, state: torch.Tensor | None = None, *, first: Any = None, greedy: bool = False
    ) -> tuple[np.ndarray, torch.Tensor]:
        """Returns actions for a batch of N environments, ready for their `step`, and the state to pass next time.

        Args:
            obs: Raw observations as the environment gives them: an array [N, ...], or a dict of them by name.
                Images are [N, stack * C, H, W]. Of the hidden ones, it needs those that a filter `reads`.
            state: What the last call returned, which holds the network's memory and the filters'.
            first: [N], true where an episode has just begun, to reset the memory there.
        """
        device, hidden = self.parts.device, self.parts.config.env.hide or ()
        expected = {key.removeprefix(PREFIX): self.parts.chain.observations[key] for key in self.acting.keys}
        named = dict(obs) if isinstance(obs, Mapping) else dict.fromkeys(list(expected)[:1], obs)
        if expected.keys() - named.keys() or named.keys() - expected.keys() - set(hidden):
            raise ValueError(f"the agent needs the observations {sorted(expected)}, not {sorted(named)}")
        batch = {}
        for name, each in expected.items():
            value = torch.as_tensor(named[name])
            value = value.unsqueeze(1) if value.ndim == 1 and each.stacked_shape == (1,) else value
            if value.shape[1:] != each.stacked_shape:
                wanted = ", ".join(map(str, each.stacked_shape))
                raise ValueError(f"{name} must have shape [N, {wanted}], not {list(value.shape)}")
            if value.is_floating_point() and each.dtype.kind != "f":
                raise TypeError(f"{name} must be raw {each.dtype}, not {value.dtype}: the agent does its own scaling")
            batch[PREFIX + name] = value.to(device, torch_dtype(stored_dtype(each.dtype, device)))
        starts = torch.as_tensor([False] * len(value) if first is None else first, device=device).bool()
        state = self.acting.initial_state(len(value)) if state is None else state
        self.learner.eval()
        config = self.parts.config
        with self.code.in_use(), kernel_settings(config.precision, config.deterministic, device):
            decision, state = self.acting.act(batch, state, starts, self._generator, greedy)
        actions = decision["action"].cpu().numpy()
        if not self.spaces.actions.allows(actions):
            raise NonFiniteError("the network's output holds a NaN or an infinity.")
        return self.spaces.decode(actions) if self.spaces.decode else actions[:, 0], state


def load_agent(run: str | os.PathLike[str], device: str = "auto") -> Agent:
    """Returns the agent of a run's last checkpoint, or of the checkpoint file that `run` is.

    This runs the run's plugins.
    """
    path = as_path("run", run)
    require("device", device, str, "text")
    folder = RunFolder.find_one(path)
    config, code = read_stored(folder)
    checkpoint, is_the_runs = find_checkpoint(path)
    with code.in_use():
        parts = assemble(config.model_copy(update={"compile": False}), pick_device(check_device(device)))
        trained = trained_record(folder)
        identity = _identity_now(parts, code, trained)
        differences = Identity.of(trained).differences(identity)
        edits = "".join(f"\n  {each.describe()}" for each in differences)
        try:
            _load_state(parts, checkpoint)
        except RuntimeError as error:
            cause = edits or f"\n  {textwrap.shorten(str(error), 300)}"
            raise InputError(f"the checkpoint does not fit {folder.config}. Undo any edit to that:{cause}") from None
        if config.env.wrappers:
            with closing(make_one(config.env)) as env:
                if problem := known_statistics(env):
                    warn(f"{folder.path} cannot be played as it was trained: {problem}")
    if edits:
        warn(f"{folder.path} is played with other settings than it was trained with:{edits}")
    step, weights = checkpoint["step"], weights_digest(checkpoint)
    if step in trained.weights:
        is_the_runs = trained.weights[step] == weights
    # Another version of a library is as close as today's machine can come to the run.
    edited = any(not each.key.startswith(INSTALLED) for each in differences)
    return Agent(folder, parts, code, step, weights, identity, is_the_runs and not edited)


def _identity_now(parts: Assembly, code: RunCode, trained: RunRecord) -> Identity:
    """Returns the identity of the `trained` run with the settings, the code and the inputs that it is played with."""
    snapshot = Snapshot(parts.config, code, list(parts.spaces.observations), settings_at_default(parts.config))
    record = snapshot.added_to(trained.model_copy(update={"inputs": {}, "variables": {}}))
    return Identity.of(with_inputs_of(trained, record, code))


def find_checkpoint(path: Path) -> tuple[Checkpoint, bool]:
    """Reads the file `path`, or else its run's last checkpoint. Also says whether that has a name of the run's own."""
    folder = RunFolder.find_one(path)
    if path.is_file() and (path.suffix == ".pt" or zipfile.is_zipfile(path)):
        own = [folder.checkpoint, folder.previous_checkpoint, *map(folder.milestone, folder.kept_steps())]
        return read_checkpoint(path), path in own
    if folder.cleaned.exists() and not folder.has_checkpoint():
        advice = "To train it again, give its folder to rlpipe run with --overwrite."
        raise InputError(f"{folder.path} cannot play, since rlpipe clean has deleted its checkpoint. {advice}")
    if checkpoint := load_checkpoint(folder, warn):
        return checkpoint, True
    raise InputError(f"{folder.path} has no checkpoint yet.")


def _load_state(parts: Assembly, checkpoint: Checkpoint) -> None:
    parts.learner.load_state_dict(checkpoint["learner"])
    parts.chain.set_extra_state(checkpoint["chain"])
    parts.attributes.load_state_dict(checkpoint["attributes"])
    load_helpers(find_helpers(parts.learner, {}, without=parts.chain), checkpoint["helpers"])

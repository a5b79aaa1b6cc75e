"""A new preprocessor and its experiment, for `rlpipe plugins new`."""

import keyword
import re
from pathlib import Path

from rlpipe.errors import InputError
from rlpipe.store.files import write_atomically

_PLUGIN = '''\
import torch

import rlpipe


class {title}(rlpipe.Preprocessor):
    """Subtracts a share of the mean observation. Replace it with your idea: every method is optional."""

    def __init__(self, strength: float = 1.0):  # keyword arguments are the options in YAML
        super().__init__()
        self.strength = strength

    def setup(self, context):  # once, with obs_shape, num_envs, gamma, device and stack
        # State belongs in buffers, parameters and submodules, which rlpipe moves and checkpoints.
        self.moments = rlpipe.RunningMoments(context.obs_shape)

    def update_obs(self, obs: torch.Tensor):  # only update_obs and update_rew may change state
        self.moments.update(obs)

    def preprocess_obs(self, obs: torch.Tensor) -> torch.Tensor:  # float32 [B, C, H, W]
        return obs - self.strength * self.moments.mean

    # For rewards: update_rew(self, reward, nonterminal, valid) and preprocess_rew(self, reward).
'''
_EXPERIMENT = """\
# Does {title} help? Each run takes a few minutes. Add seeds and games before you trust the answer.
extends: fast
env: {{game: pong}}
sweep:
  seed: [1]
variants:
  baseline:
    preprocessors: [scale_obs, clip_reward]
  {variant}:
    preprocessors:
      - {{type: "{name}.py:{title}", strength: 1.0}}
      - scale_obs
      - clip_reward
"""


def scaffold(text: str) -> str:
    """Writes the two files into the current folder. Returns what to do next."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- ]", "_", text.removesuffix(".py")).lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,80}", name):
        raise InputError(f'"{text}" cannot name a plugin. Use a letter, then letters, digits and underscores: my_idea.')
    title = name.title().replace("_", "")
    title += "Idea" * keyword.iskeyword(title)
    values = {"name": name, "title": title, "variant": "idea" if name == "baseline" else name}
    files = {Path(f"{name}.py"): _PLUGIN, Path(f"{name}.yaml"): _EXPERIMENT}
    if taken := next(filter(Path.exists, files), None):
        raise InputError(f"{taken} exists already. Choose another name, or move it.")
    for path, template in files.items():
        write_atomically(path, template.format(**values))
    steps = f"plugins check {name}.py:{title}", f"plugins preview {name}.yaml", f"run {name}.yaml"
    return "\n  rlpipe ".join([f"Wrote {name}.py and {name}.yaml\nNext:", *steps, f"plot results/{name}"])

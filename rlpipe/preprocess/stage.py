"""One preprocessor in a chain."""

from typing import Any

import torch
from torch import Tensor

from rlpipe.errors import PluginError, blame
from rlpipe.preprocess.kinds import Preprocessor


class Stage:
    """A plugin bound to one observation. Whatever the plugin raises or returns amiss is reported by its name."""

    def __init__(self, name: str, plugin: Preprocessor, key: str, *, rewards: bool) -> None:
        self.name, self.plugin, self.key = name, plugin, key
        self.updates_obs, self.changes_obs = overrides(plugin, "update_obs"), overrides(plugin, "preprocess_obs")
        self.updates_rew = rewards and overrides(plugin, "update_rew")
        self.changes_rew = rewards and overrides(plugin, "preprocess_rew")

    def call(self, method: str, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return getattr(self.plugin, method)(*arguments)
        with blame(f'{method} of the preprocessor "{self.name}"'):
            return getattr(self.plugin, method)(*arguments)

    def transform(self, method: str, value: Tensor) -> Tensor:
        result = self.call(method, value)
        axes = None if method == "preprocess_rew" else 1
        if not isinstance(result, Tensor):
            problem = f"{type(result).__name__}, not a tensor"
        elif result.dtype != torch.float32:
            problem = f"{result.dtype}, not float32. End it with .float()"
        elif result.shape[:axes] != value.shape[:axes] or (axes and result.ndim < 2):
            problem = f"the shape {list(result.shape)} for an input of {list(value.shape)}"
        else:
            return result
        raise PluginError(f'{method} of the preprocessor "{self.name}" returned {problem}.')

    @torch.no_grad()
    def update(self, method: str, *arguments: Tensor) -> None:
        """Only here is a plugin in training mode, so that layers such as BatchNorm keep the contract too."""
        self.plugin.train()
        self.call(method, *arguments)
        self.plugin.eval()


def overrides(plugin: Preprocessor, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Preprocessor, method)

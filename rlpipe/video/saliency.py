"""Finds the places in a raw frame that change the policy's output, by hiding each in turn (Greydanus et al. 2018).

No gradient is needed, and the changed frames go through all the filters and preprocessors. A place is hidden behind
the background, and not blurred as in that paper. A blur smears walls into empty space, where an agent that
standardises its pixels takes the smear for an object.
"""

import math

import cv2
import numpy as np
import torch
from torch import Generator, Tensor

from rlpipe.agent.acting import Acting, FrameStacks
from rlpipe.buffer.batch import Batch
from rlpipe.errors import InputError
from rlpipe.learners.base import BuiltInLearner, Learner
from rlpipe.networks.trunk import Trunk

_CELLS = 14  # along the frame's longer side
_ROUNDING = 2e-6  # a change of the output that is smaller than this is none
_FADING = 0.98  # of the largest change so far, at each step. That change gets the full colour
_COLOUR = np.array([255, 0, 200])


def raw_image(learner: Learner) -> str:
    """Returns the key of the first image from the environment that the agent acts on."""
    chain = learner.chain
    for key in Acting(learner).keys:
        if chain.observations[key].kind == "image":
            return key
    raise InputError("--saliency colours an image, and this agent's environment gives it none.")


class Saliency:
    """Follows one lane through an episode, whose `background` [C, H, W] has each pixel's usual value.

    Attributes:
        frame: The newest raw frame [C, H, W].
        changes: [H, W]. How far the policy's output moves when the cell around each pixel shows the background.
    """

    def __init__(self, learner: Learner, background: Tensor) -> None:
        self._learner, self._acting, self._key = learner, Acting(learner), raw_image(learner)
        self._stacks, self._state = FrameStacks(learner, self._acting.keys), self._acting.initial_state(1)
        height, width = learner.chain.observations[self._key].shape[1:]
        side = math.ceil(max(height, width) / _CELLS)
        rows, columns = torch.arange(height) // side, torch.arange(width) // side
        self._cell = (rows[:, None] * math.ceil(width / side) + columns).to(learner.chain.device)  # of each pixel
        self._background = torch.cat([background] * learner.chain.fields[self._key].stack)
        self._largest = 0.0

    @torch.no_grad()
    def see(self, frames: Batch) -> None:
        """Takes the lane's next observations [1, ...] with `first`, and works out their `changes`."""
        obs, first = self._stacks.add(frames), frames["first"]
        stack = obs[self._key]
        cells = self._cell[(stack[0] != self._background).any(0)].unique()  # the others have nothing to hide
        masks = self._cell == torch.cat([cells.new_tensor([-1]), cells]).view(-1, 1, 1, 1)  # the first hides nothing
        copies = {key: _repeated(value, len(masks)) for key, value in obs.items()}
        copies[self._key] = torch.where(masks, self._background, stack)
        outputs = self._outputs(copies, _repeated(self._state, len(masks)), _repeated(first, len(masks)))
        by_cell = outputs.new_zeros(int(self._cell.max()) + 1)
        by_cell[cells] = (outputs[1:] - outputs[0]).norm(dim=1)
        self.changes = by_cell.where(by_cell > _ROUNDING, 0)[self._cell].cpu().numpy()
        self.frame = frames[self._key][0].cpu().numpy().copy()
        self._largest = max(_FADING * self._largest, float(self.changes.max()))
        _, self._state = self._acting.act(obs, self._state, first, Generator(), greedy=True)

    def colour(self, picture: np.ndarray) -> np.ndarray:
        """Colours a picture [H, W, 3] of any size that shows the same view as the raw frame."""
        heat = (self.changes / max(self._largest, _ROUNDING)) ** 2
        opacity = 0.7 * cv2.resize(heat, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)[..., None]
        return (picture * (1 - opacity) + _COLOUR * opacity).round().astype(np.uint8)

    def _outputs(self, obs: Batch, state: Tensor, first: Tensor) -> Tensor:
        """Returns the policy's output [N, A]. For a learner of the user's, its trunk's features stand in for that."""
        learner, (batch, _) = self._learner.eval(), self._acting.prepare(obs, state, first)
        if isinstance(learner, BuiltInLearner):
            return learner.action_scores(batch)
        features: list[Tensor] = []
        trunks = [module for module in learner.modules() if isinstance(module, Trunk)]
        hooks = [trunk.register_forward_hook(lambda _, __, output: features.append(output[0][0])) for trunk in trunks]
        action = learner.act(batch, Generator(), greedy=True)["action"]
        for hook in hooks:
            hook.remove()
        return features[0] if features else action.float()


def _repeated(row: Tensor, count: int) -> Tensor:
    return row.repeat_interleave(count, dim=0)

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from rlpipe import Bonus, Context, Transitions
from rlpipe_preprocessors._networks import Deviation, Inputs, encoder


class RE3(Bonus):
    """Pays for being far from recent states, in the features of a frozen random encoder (Seo et al. 2021).

    weight * log(1 + the distance to the k-th nearest other state), over its running standard deviation if `normalize`

    The neighbours are the last `memory` next observations, those of the same call included. With fewer than k, it is 0.
    """

    channels_last = True
    states: Tensor
    seen: Tensor

    def __init__(
        self, weight: float = 0.01, k: int = 3, memory: int = 10_000, features: int = 50, normalize: bool = True
    ) -> None:
        super().__init__()
        if not 1 <= k < memory or features < 1:
            raise ValueError("k and features must be at least 1, and memory more than k")
        self.weight, self.k, self.memory, self.features = weight, k, memory, features
        self.register_buffer("states", torch.zeros(memory + 1, features))  # a ring, and a row for what is not kept
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.deviation = Deviation() if normalize else None

    def setup(self, context: Context) -> None:
        self.inputs = Inputs(context, freeze_after=2000)  # moving statistics would outdate the stored features
        self.encoder = encoder(self.inputs.shape, self.features).requires_grad_(False)

    def update_obs(self, obs: Tensor) -> None:
        self.inputs.update_obs(obs)

    def embed(self, obs: Tensor) -> Tensor:
        return layer_norm(self.encoder(self.inputs(obs)), [self.features]).tanh()

    def bonus(self, transitions: Transitions) -> Tensor:
        features, valid = self.embed(transitions.next_obs.flatten(0, 1)), transitions.valid.flatten()
        number = self.seen + valid.cumsum(0) - 1
        self.seen += valid.sum()
        kept = valid & (number >= self.seen - self.memory)
        slot = (number % self.memory).where(kept, self.memory)
        self.states[slot] = features.where(kept.unsqueeze(1), 0)

        slots = torch.arange(self.memory, device=slot.device)
        excluded = (slots >= self.seen) | (slots == slot.unsqueeze(1))
        nearest = torch.cdist(features, self.states[:-1]).masked_fill_(excluded, torch.inf).topk(self.k, largest=False)
        distance = (features - self.states[nearest.indices[:, -1]]).norm(dim=1)  # cdist is rough near 0
        bonus = distance.where(nearest.values[:, -1].isfinite(), 0).log1p().view(transitions.valid.shape)
        return self.weight * (bonus if self.deviation is None else self.deviation(bonus, transitions.valid))

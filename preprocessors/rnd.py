import torch
from torch import Tensor

from rlpipe import Bonus, Context, RunningMoments, Transitions
from rlpipe_preprocessors._networks import Inputs, encoder


class RND(Bonus):
    """Pays where a trained network fails to predict a frozen random one (Burda et al. 2019).

    weight * e / std(G), where e = mean((predictor(x) - target(x)) ** 2) and G[t] = e[t] + gamma * G[t-1]

    x is the next observation's newest frame, standardised and clipped to ±5. No episode's end resets G. `gamma` is
    by default the learner's.
    """

    channels_last = True
    rows_at_once = 64
    carry: Tensor

    def __init__(self, weight: float = 1.0, features: int = 128, gamma: float | None = None, lr: float = 1e-4) -> None:
        super().__init__()
        if features < 1 or lr <= 0 or not 0 <= (gamma or 0) <= 1:
            raise ValueError("features and lr must be positive, and gamma from 0 to 1")
        self.weight, self.features, self.gamma, self.lr = weight, features, gamma, lr
        self.sums = RunningMoments()

    def setup(self, context: Context) -> None:
        self.discount = context.gamma if self.gamma is None else self.gamma
        self.inputs = Inputs(context, newest=True)
        self.target = encoder(self.inputs.shape, self.features).requires_grad_(False)
        self.predictor = encoder(self.inputs.shape, self.features)
        self.register_buffer("carry", torch.zeros(context.num_envs))  # each lane's last G

    def update_obs(self, obs: Tensor) -> None:
        self.inputs.update_obs(obs)

    def error(self, obs: Tensor) -> Tensor:
        inputs = self.inputs(obs)
        return (self.predictor(inputs) - self.target(inputs)).square().mean(1)

    def bonus(self, transitions: Transitions) -> Tensor:
        parts = transitions.next_obs.flatten(0, 1).split(self.rows_at_once)
        errors = torch.cat([self.error(part) for part in parts]).view(transitions.valid.shape)
        sums = []
        for error, valid in zip(errors, transitions.valid, strict=True):
            sums.append((error + self.discount * self.carry).where(valid, self.carry))
            self.carry.copy_(sums[-1])
        self.sums.update(torch.stack(sums), transitions.valid)
        mean, std = self.sums.mean, self.sums.std
        return self.weight * errors / (std.where(std > mean / 100, mean) + 1e-8)  # the first sums may all be alike

    def loss(self, transitions: Transitions) -> Tensor:
        return self.error(transitions.next_obs)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.predictor.parameters(), self.lr)

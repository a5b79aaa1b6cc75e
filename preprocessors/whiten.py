from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, unfold

from rlpipe import Context, Preprocessor
from rlpipe_preprocessors._padding import repeat_edges


class Whiten(Preprocessor):
    """Removes correlations by ZCA whitening (Bell and Sejnowski 1997), which is fitted once, on the warm-up.

        U (S + epsilon * mean(S)) ** -0.5 U' (x - mean), where U S U' is the covariance of x

    For an image, x is the `patch` x `patch` pixels of all channels around a place, and their centre is kept.
    """

    channels_last = True
    count: Tensor
    sums: Tensor
    products: Tensor
    weight: Tensor
    mean: Tensor

    def __init__(self, patch: int = 3, epsilon: float = 0.1) -> None:
        super().__init__()
        if patch < 1 or patch % 2 == 0 or epsilon <= 0:
            raise ValueError("patch must be odd and positive, and epsilon positive")
        self.patch, self.epsilon, self.is_fitted = patch, epsilon, False

    def setup(self, context: Context) -> None:
        shape = context.obs_shape
        self.channels, self.side = (shape[0], self.patch) if len(shape) == 3 else (torch.Size(shape).numel(), 1)
        size = self.channels * self.side**2
        for name, sizes in (("count", ()), ("sums", (size,)), ("products", (size, size))):
            self.register_buffer(name, torch.zeros(sizes, dtype=torch.float64))
        self.register_buffer("weight", self.centres(torch.eye(size)))
        self.register_buffer("mean", torch.zeros(size))

    def update_obs(self, obs: Tensor) -> None:
        if self.is_fitted:
            return
        for images in self.padded(obs).split(32):  # all patches at once would take nine times the batch's memory
            patches = unfold(images, self.side).mT.flatten(0, 1).to(self.sums)
            self.count += len(patches)
            self.sums += patches.sum(0)
            self.products += patches.T @ patches

    def after_warmup(self) -> None:
        if self.is_fitted:  # by the run that this one starts from
            return
        mean = self.sums / self.count
        covariance = self.products / self.count - torch.outer(mean, mean)
        values, vectors = torch.linalg.eigh(covariance.cpu() if covariance.is_mps else covariance)  # MPS lacks it
        values = values.clamp(min=0)
        scales = (values + self.epsilon * values.mean()).rsqrt().where(values.mean() > 1e-10, 1)  # 1 if nothing varied
        self.weight.copy_(self.centres(vectors * scales @ vectors.T))
        self.mean.copy_(mean)
        self.is_fitted = True

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return conv2d(self.padded(obs), self.weight, -self.weight.flatten(1) @ self.mean).reshape(obs.shape)

    def padded(self, obs: Tensor) -> Tensor:
        """Returns images with their edges repeated. Any other observation becomes an image of one pixel."""
        if obs.ndim != 4:
            return obs.reshape(-1, self.channels, 1, 1)
        return repeat_edges(obs, self.side // 2)

    def centres(self, matrix: Tensor) -> Tensor:
        """Returns the rows of a matrix over patches that give each channel's centre, as a convolution's weight."""
        rows = matrix.view(self.channels, self.side**2, -1)[:, self.side**2 // 2]
        return rows.reshape(self.channels, self.channels, self.side, self.side).contiguous()

    def get_extra_state(self) -> bool:
        return self.is_fitted

    def set_extra_state(self, state: Any) -> None:
        self.is_fitted = state

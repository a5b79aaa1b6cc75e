"""What the stock learners share, and what a subclass of one can override."""

from torch import Generator, Tensor

from rlpipe.data.batch import Batch
from rlpipe.data.masked import masked_mean
from rlpipe.errors import PluginError
from rlpipe.learners.contract import Learner

HOOKS = ("auxiliary_loss", "after_step")


class StockLearner(Learner):
    augments = True
    takes_bonuses = True

    def act(self, batch: Batch, generator: Generator, greedy: bool = False) -> Batch:
        return self.decide(batch, self.draw_noise(len(batch["first"]), generator, greedy))

    def draw_noise(self, count: int, generator: Generator, greedy: bool) -> Tensor | None:
        """The half of `act` that stays outside a graph, which cannot draw from a generator."""
        raise NotImplementedError

    def decide(self, batch: Batch, noise: Tensor | None) -> Batch:
        raise NotImplementedError

    def auxiliary_loss(self, batch: Batch, features: Tensor) -> Tensor | None:
        """A loss [T, B], whose mean over the valid rows is added to the learner's, and logged.

        Args:
            batch: The trained rows' raw `obs/...`, `action`, `first` and `valid` [T, B, ...], and `state` [B, S].
            features: The trunk's output for the policy [T, B, F], with its gradient.
        """
        return None

    def after_step(self) -> None:
        """Follows each gradient step, without gradients."""

    def extra_losses(self, batch: Batch, features: Tensor) -> Batch:
        """The mean of `auxiliary_loss` under that name, or nothing if it is not overridden."""
        if type(self).auxiliary_loss is StockLearner.auxiliary_loss:
            return {}
        losses, valid = self.auxiliary_loss(dict(batch), features), batch["valid"]
        if not isinstance(losses, Tensor) or losses.shape != valid.shape:
            found = f"the shape {list(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
            raise PluginError(f"auxiliary_loss returned {found}, not a loss for each row, {list(valid.shape)}.")
        return {"auxiliary_loss": masked_mean(losses, valid)}

from .analysis.sources.load import load_results as load_results
from .data import batch as batch
from .data.buffer import Buffer as Buffer
from .data.buffer import Field as Field
from .data.moments import RunningMoments as RunningMoments
from .data.replay import SequenceReplay as SequenceReplay
from .data.returns import discounted_returns as discounted_returns
from .data.returns import gae as gae
from .data.returns import n_step_returns as n_step_returns
from .data.samplers import full_batch as full_batch
from .data.samplers import permuted_batches as permuted_batches
from .data.samplers import random_batches as random_batches
from .errors import InputError as InputError
from .errors import RunError as RunError
from .evaluation.agent import load_agent as load_agent
from .experiment.api import run as run
from .lab.checks import check_preprocessor as check_preprocessor
from .learners.contract import Learner as Learner
from .preprocess.kinds import Context as Context
from .preprocess.kinds import Preprocessor as Preprocessor

__version__: str

"""Augmentations from image libraries train, resume exactly, and export."""

from pathlib import Path

import pytest

import rlpipe
from support import TINY_FRAMES, cli, outcome, settings

WRAPPER = """\
import rlpipe
import {module} as library

class Borrowed(rlpipe.Augmentation):
    def __init__(self):
        super().__init__()
        self.transform = library.{call}
    def augment(self, obs):
        return self.transform(obs)
"""
CALLS = {
    "kornia.augmentation": [
        "RandomCrop((20, 24), padding=2, padding_mode='replicate')",
        "RandomAffine(10, translate=(0.1, 0.1), p=1.0)",
        "RandomErasing(p=0.7)",
        "RandomGaussianNoise(std=0.1, p=1.0)",
        "RandomHorizontalFlip()",
        "RandomResizedCrop((20, 24), scale=(0.7, 1.0))",
        "RandomBrightness((0.7, 1.3))",
        "AugmentationSequential(library.RandomRotation(10.0), library.RandomGaussianBlur(3, (0.1, 2.0)))",
    ],
    "torchvision.transforms.v2": ["GaussianNoise()", "RandomCrop((20, 24), padding=2)", "RandomErasing(p=1)"],
}
CASES = [pytest.param(module, call, id=f"{module}.{call.split('(')[0]}") for module in CALLS for call in CALLS[module]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # the libraries' own
@pytest.mark.parametrize(("module", "call"), CASES)
def test_a_librarys_augmentation_trains_resumes_exactly_and_exports(module, call):
    pytest.importorskip(module)
    Path("mine.py").write_text(WRAPPER.format(module=module, call=call))
    plain = settings(TINY_FRAMES, preprocessors=["scale_obs"], learner__anneal_steps=128)
    values = settings(plain, preprocessors=["scale_obs", "mine.py:Borrowed"])
    rlpipe.run(settings(values, steps=64))
    (resumed,) = rlpipe.run(values)
    assert outcome(resumed) == outcome(*rlpipe.run(values, out="twin"))
    assert outcome(resumed)["learner"] != outcome(*rlpipe.run(plain, out="plain"))["learner"]
    assert cli("export", resumed, "-o", "agent.pt2").exit_code == 0

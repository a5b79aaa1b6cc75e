import pytest

from rlpipe.rundir.fingerprint import meaning_of

SOURCE = """\
import torch
import rlpipe

GAIN = 2

def helper(x):
    return torch.tanh(x) * GAIN

class Idea(rlpipe.Preprocessor):
    def preprocess_obs(self, obs: torch.Tensor):
        return helper(obs) + len("a")
"""


def digest(source):
    return meaning_of(source if isinstance(source, bytes) else source.encode(), frozenset(["Idea"])).digest


@pytest.mark.parametrize(
    "edited",
    [
        f'"""About."""\n# é\n{SOURCE}  # more\n\n',
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        SOURCE.replace("    ", "\t").replace('"a"', "'a'").replace("(obs)", "(\n(obs),\n)"),
        SOURCE.replace("(x):", '(x):\n    """Why."""\n    pass'),
        SOURCE.replace("import torch\nimport rlpipe", "import math, rlpipe, torch"),
        SOURCE
        + "OTHER = 3\n@dataclass\nclass Other(Idea):\n    size = OTHER\nif __name__ == '__main__':\n    Other()\n",
    ],
    ids=lambda _: "",
)
def test_an_edit_that_cannot_change_a_run_leaves_the_fingerprint(edited):
    assert digest(edited) == digest(SOURCE)


@pytest.mark.parametrize(
    "edited",
    [
        SOURCE.replace("2", "2.0"),
        SOURCE.replace("tanh", "sin"),
        SOURCE.replace('"a"', '"a "'),
        SOURCE.replace("import torch", "import numpy as torch"),
        SOURCE + "GAIN = 3\n",
        SOURCE + "Idea.preprocess_obs = helper\n",
        SOURCE + "import my_patches\n",
        SOURCE + "unused = torch.manual_seed(0)\n",
        SOURCE + "@register\nclass Other: ...\n",
        SOURCE + "def (",
    ],
    ids=lambda _: "",
)
def test_any_other_edit_changes_it(edited):
    assert digest(edited) != digest(SOURCE)


@pytest.mark.parametrize("lookup", ["globals()['sq' + 'uash']", "getattr(this, 'squash')"])
def test_code_that_is_looked_up_by_name_counts(lookup):
    source = SOURCE.replace("helper(obs)", f"{lookup}(obs)") + "def squash(x):\n    return 1\n"
    assert digest(source) != digest(source.replace("return 1", "return 2"))

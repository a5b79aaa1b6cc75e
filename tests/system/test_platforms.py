"""Imitates what other devices and systems do, since none of them is at hand."""

import errno
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import SoftFileLock
from torch.nn.functional import adaptive_avg_pool2d, pad

import rlpipe
from rlpipe import plugins
from rlpipe.checks.monitor import _ratio_errors
from rlpipe.errors import RunError
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import Log, read_log
from rlpipe.system import machine
from rlpipe.system.devices import kernel_settings
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.diagnostics import effective_rank
from rlpipe_preprocessors._padding import repeat_edges
from support import TINY_CARTPOLE, cli, context, settings

POISONED = """
import os, rlpipe

class Asserts(rlpipe.Preprocessor):
    def __init__(self, fails: bool = False):
        super().__init__()
        self.fails = fails
    def preprocess_obs(self, obs):
        return obs * 2
    def metrics(self):
        if self.fails and os.getppid() == PARENT:
            rlpipe.spoilt = True
        if hasattr(rlpipe, "spoilt"):
            raise RuntimeError("device-side assert triggered")
        return {}
"""


@pytest.mark.slow
def test_a_failure_that_spoils_its_worker_fails_no_other_run():
    Path("poisoned.py").write_text(POISONED.replace("PARENT", str(os.getpid())))
    stage = {"type": "poisoned.py:Asserts"}
    variants = {
        name: {"preprocessors": [stage | {"fails": name.startswith("bad")}]} for name in ("bad1", "bad2", "a", "b")
    }
    with pytest.raises(rlpipe.RunError, match="2 of 4 runs failed"):
        rlpipe.run(settings(TINY_CARTPOLE, variants=variants), jobs=2, quiet=True)


def test_determinism_reaches_the_compiler_and_is_put_back():
    from torch._inductor import config

    with kernel_settings("float32", True, torch.device("cuda")):
        assert config.deterministic and torch.is_deterministic_algorithms_warn_only_enabled()
    assert not config.deterministic and not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("width", [0, 1, 3])
def test_edges_are_repeated_as_torch_repeats_them(width):
    images = torch.rand(2, 3, 2, 5)
    assert repeat_edges(images, width).equal(pad(images, [width] * 4, mode="replicate"))


@pytest.mark.parametrize(("precision", "warns"), [("float32", True), ("tf32", False), ("bf16", False)])
def test_the_bound_on_the_ratios_error_follows_the_precision_on_cuda_too(precision, warns):
    parts = mock.Mock(device=torch.device("cuda"), config=mock.Mock(precision=precision))
    assert bool(list(_ratio_errors(parts, mock.Mock(metrics={"ratio_error": 0.01})))) == warns


def test_an_agent_acts_in_the_precision_that_it_was_trained_in():
    agent = rlpipe.load_agent(rlpipe.run(TINY_CARTPOLE, quiet=True)[0])
    seen = []
    agent.learner.trunk.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.conv.fp32_precision))
    agent.act(torch.zeros(1, 4))
    assert seen == ["ieee"]


class OnMps(torch.Tensor):
    """Lacks the kernels that MPS lacks."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function in (torch.linalg.svdvals, torch.linalg.eigh, adaptive_avg_pool2d):
            raise NotImplementedError(function.__name__)
        if function is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        return super().__torch_function__(function, types, args, kwargs)


def test_what_mps_lacks_runs_on_the_cpu():
    with pytest.raises(NotImplementedError):
        torch.linalg.svdvals(torch.eye(3).as_subclass(OnMps))
    assert effective_rank(torch.eye(3).as_subclass(OnMps)) == 3

    images = torch.rand(4, 1, 25, 25)
    count_bonus = plugins.find("preprocessor", "count_bonus")(size=11)
    count_bonus.setup(context((1, 25, 25)))
    assert count_bonus.bucket(images.as_subclass(OnMps)).equal(count_bonus.bucket(images))

    whiten = plugins.find("preprocessor", "whiten")()
    whiten.setup(context((1, 25, 25)))
    whiten.update_obs(images)
    whiten.products = whiten.products.as_subclass(OnMps)
    whiten.after_warmup()
    assert whiten.is_fitted


def test_the_generator_of_mps_is_seeded_and_put_back():
    with mock.patch.object(torch, "mps") as mps, seeded(Stream.UPDATE, 1, device=torch.device("mps")):
        mps.manual_seed.assert_called_once_with(torch.initial_seed())
    mps.set_rng_state.assert_called_once_with(mps.get_rng_state())


@pytest.mark.parametrize(("variable", "cores", "threads"), [("", 128, 8), ("", 2, 2), ("3", 128, 3), ("32,2", 16, 16)])
def test_automatic_threads_obey_the_variable_and_have_a_cap(variable, cores, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert machine.automatic_threads(cores) == threads


def test_the_memory_limit_of_a_slurm_job_under_cgroup_v1_is_seen(tmp_path, monkeypatch):
    job = tmp_path / "memory/slurm/uid_1/job_7"
    (job / "step_0").mkdir(parents=True)
    (job / "memory.limit_in_bytes").write_text("5000\n")
    (job / "memory.stat").write_text("rss 0\ntotal_rss 2000\n")
    Path("cgroup").write_text("5:cpu,cpuacct:/\n4:memory:/slurm/uid_1/job_7/step_0\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("cgroup"))
    assert (machine.usable_memory(), machine.free_memory()) == (5000, 3000)


@pytest.fixture
def open_in_a_spreadsheet(monkeypatch):
    """Returns the names of files that, as on Windows, can be neither written nor replaced."""
    names = set()
    open_file, replace = Path.open, Path.replace

    def refuse(*paths):
        if any(Path(path).name in names for path in paths):
            raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "replace", lambda path, target: refuse(path, target) or replace(path, target))
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *a, **k: ("r" not in mode and refuse(path)) or open_file(path, mode, *a, **k),
    )
    return names


def test_rows_wait_while_a_log_cannot_be_written(open_in_a_spreadsheet):
    path = Path("metrics.csv")
    log = Log(path, ["step", "seconds"], 0)
    log.append([{"step": 1, "seconds": 1}])
    open_in_a_spreadsheet.add(path.name)
    log.append([{"step": 2, "seconds": 2}])
    log.append([{"step": 3, "seconds": 3, "loss": 0.5}])
    log.sync()
    assert read_log(path)["step"].tolist() == [1, 2, 3] and path.read_text() == "step,seconds\n1,1\n"
    open_in_a_spreadsheet.clear()
    log.append([{"step": 4, "seconds": 4, "loss": 1}])
    assert path.read_text() == "step,seconds,loss\n1,1,\n2,2,\n3,3,0.5\n4,4,1\n"
    assert list(Path().iterdir()) == [path]


def test_a_run_whose_log_stays_open_to_its_end_loses_no_row(open_in_a_spreadsheet):
    values = settings(TINY_CARTPOLE, learner__lr_schedule="constant")
    (whole,) = rlpipe.run(values, out="whole", quiet=True)
    rlpipe.run(settings(values, steps=64), quiet=True)
    open_in_a_spreadsheet.add("episodes.csv")
    rlpipe.run(settings(values, steps=128), quiet=True)
    (folder,) = rlpipe.run(values, quiet=True)
    assert read_log(folder / "episodes.csv")["score"].tolist() == read_log(whole / "episodes.csv")["score"].tolist()


@pytest.mark.parametrize("name", ["a:b", "why?", "nul", "end."])
def test_a_name_that_windows_cannot_give_a_folder_is_refused_there(name, monkeypatch):
    monkeypatch.setattr("rlpipe.config.schema.sys", mock.Mock(platform="win32"))
    with pytest.raises(rlpipe.InputError, match="Windows cannot name a folder"):
        rlpipe.run(TINY_CARTPOLE, variant=name)


def test_a_lock_that_a_kill_has_left_behind_is_named(monkeypatch):
    (folder,) = rlpipe.run(TINY_CARTPOLE, quiet=True)
    monkeypatch.setattr("filelock.FileLock", SoftFileLock)
    (folder / ".lock").unlink(missing_ok=True)
    RunFolder(folder).update_record(state="running")
    with SoftFileLock(folder / ".lock"):
        assert f"delete {folder / '.lock'}" in cli("run", folder).stderr


def test_a_waiting_copy_that_cannot_be_deleted_is_named_in_a_clear_error(tmp_path):
    failing = mock.patch.object(Path, "unlink", side_effect=OSError(errno.EIO, "Input/output error"))
    with failing, pytest.raises(RunError, match=r"cannot write .*episodes.*: Input/output error"):
        Log(tmp_path / "episodes.csv", ["step", "score"], 0)

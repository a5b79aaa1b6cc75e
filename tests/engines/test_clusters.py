"""What the engines ask of other programs, held to those programs' documentation."""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.config.experiment import read_experiment
from rlpipe.engines import local
from rlpipe.engines.jobs import Training
from rlpipe.engines.ray import resources
from rlpipe.planning.planner import Planner
from rlpipe.planning.prepare import prepare
from rlpipe.progress.output import Output
from rlpipe.rundir.code import CodeReader
from rlpipe.system import devices
from rlpipe.system.ranks import ALONE, Ranks
from rlpipe.train.memory_estimate import MemoryEstimate
from support import TINY_CARTPOLE, settings, trainer_for


def planned(**changes):
    return Planner(CodeReader(), 0, ALONE).plan(read_experiment(settings(TINY_CARTPOLE, **changes)), Path("results"))


def test_on_ray_the_runs_on_a_gpu_node_share_its_cores_by_its_gpus():
    config, nodes = planned(threads="auto", device="auto")[0].config, [{"CPU": 4}, {"CPU": 32, "GPU": 4}]
    assert resources(config, nodes, jobs=100) == (8, 1) and resources(config, nodes[:1], jobs=2) == (2, 0)
    with pytest.raises(InputError, match="no node of the Ray cluster has a GPU"):
        resources(config.model_copy(update={"device": "cuda"}), nodes[:1], jobs=1)


def test_slurm_gets_short_arrays_and_the_cores_and_gpu_that_a_run_needs(monkeypatch, tmp_path):
    pytest.importorskip("submitit")
    from rlpipe.engines.slurm import Slurm

    scripts = {
        "sbatch": 'cat "$1" >>submitted; echo Submitted batch job 7$$',
        "scontrol": "echo MaxArraySize = 2",
        "srun": "",
    }
    for name, script in scripts.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    jobs = prepare(planned(device="cuda", sweep={"seed": [1, 2, 3, 4]}), Path(), Output())
    assert len(Slurm(Output(), 1, ALONE).submit([Training(run.folder, run.config) for run in jobs])) == 4
    submitted = Path("submitted").read_text()
    assert submitted.count("--array=0-1%1") == submitted.count("--gpus-per-node=1") == 2
    assert submitted.count("--dependency=afterany:7") == 1
    assert [line.count("--cpus-per-task=4") for line in submitted.splitlines() if line.startswith("srun")] == [1, 1]


@pytest.mark.parametrize(
    ("device", "visible"), [("cuda", ["0,1", "1,0"]), ("auto", ["0,1", "1,0"]), ("cuda:1", [None, None])]
)
def test_jobs_share_the_gpus_out_unless_one_is_named(device, visible, monkeypatch):
    (run,) = planned(device=device)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with mock.patch("rlpipe.engines.worker_process.Popen") as popen:
        popen.return_value.wait.return_value = 1
        list(local.Local(Output(), 2, ALONE).run([Training(run.folder, run.config)] * 2))
    assert [call.kwargs["env"].get("CUDA_VISIBLE_DEVICES") for call in popen.call_args_list] == visible


def test_jobs_are_refused_on_windows(monkeypatch):
    monkeypatch.setattr(local, "sys", mock.Mock(sys, platform="win32"))
    with pytest.raises(InputError, match="Windows"):
        rlpipe.run(settings(TINY_CARTPOLE, sweep={"seed": [1, 2]}), jobs=2)
    assert not Path("results").exists()


def test_auto_does_not_take_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (devices.pick_device("auto").type, devices.pick_device("mps").type) == ("cpu", "mps")


def test_a_device_without_float64_is_given_none(monkeypatch):
    for module in ("system.devices", "buffer.upload"):
        monkeypatch.setattr(f"rlpipe.{module}.has_float64", lambda device: False)
    Path("wide.py").write_text(
        "import gymnasium\n"
        "def make():\n"
        "    return gymnasium.wrappers.DtypeObservation(gymnasium.make('CartPole-v1'), float)\n"
    )
    values = settings(TINY_CARTPOLE, env__id="wide.py:make", preprocessors=["standardize_obs", "scale_reward"])
    with trainer_for(settings(values, learner__normalize_values=True)) as trainer:
        trainer.update()
        assert trainer.parts.spaces.observations["state"].dtype == np.float64
        kept = [*trainer.learner.state_dict().values(), *trainer.collector.buffer.dump(0, 1).values()]
    assert torch.float64 not in {tensor.dtype for tensor in kept}


@pytest.mark.slow
def test_every_compiled_run_of_a_sweep_is_compiled(monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, inputs):
        graphs.append(sum(path.exists() for path in Path().rglob("checkpoint.pt")))
        return graph

    def only_acting(function, **options):
        return compile(function, backend=backend, **options) if function.__name__ == "store_and_decide" else function

    monkeypatch.setattr(torch, "compile", only_acting)
    values = settings(TINY_CARTPOLE, compile=True, steps=64, sweep={"env.num_envs": [4, 8]})
    monkeypatch.setattr("rlpipe.train.compiled._VERSIONS", 1)
    rlpipe.run(values)
    assert set(graphs) == {0, 1}


def test_a_run_in_slurms_queue_is_not_given_other_settings(monkeypatch):
    pytest.importorskip("submitit")
    (run,) = prepare(planned(), Path(), Output())
    run.folder.slurm_job.write_text("7_0")
    monkeypatch.setattr("rlpipe.engines.slurm._queued_jobs", lambda: {"7_0"})
    monkeypatch.setattr("shutil.which", lambda program: program)
    rlpipe.run(TINY_CARTPOLE, engine="slurm")  # which submits nothing
    with pytest.raises(InputError, match="in the queue with other settings"):
        rlpipe.run(settings(TINY_CARTPOLE, learner__lr=0.5), engine="slurm")


def test_a_percent_sign_in_a_name_is_no_pattern_to_slurm(monkeypatch, tmp_path):
    pytest.importorskip("submitit")
    from rlpipe.engines.slurm import Slurm

    for name, script in {"sbatch": 'cat "$1" >>submitted; echo Submitted batch job 77', "srun": ""}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (run,) = prepare(planned(name="top 5%j"), Path(), Output())
    Slurm(Output(), None, ALONE).submit([Training(run.folder, run.config)])
    outputs = [line for line in Path("submitted").read_text().splitlines() if line.startswith("#SBATCH --output")]
    assert len(outputs) == 1 and "top 5percent-j/%j_" in outputs[0]
    assert {path.name for path in Path("results").iterdir()} == {"top 5%j", "slurm"}


@pytest.mark.parametrize(
    ("device", "processes", "message"),
    [
        ("cuda:0", 2, "all processes would share cuda:0"),
        ("auto", 3, "--nproc-per-node 2"),
        ("cuda", 2, None),
        ("cpu", 3, None),
    ],
)
def test_under_torchrun_no_two_processes_share_a_gpu(device, processes, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match=message) if message else nullcontext():
        Ranks(0, processes).require_own_gpus(device)


def test_jobs_that_share_a_card_must_fit_into_it_together(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: mock.Mock(total_memory=8e9))
    needs = MemoryEstimate(buffer=3_000_000_000, learning=0, host=0, disk=0, drivers="learner.capacity")
    needs.require_room(torch.device("cuda"), jobs=4, gpus=2)
    with pytest.raises(InputError, match=r"3 such runs at once need about 10\.5 GB of memory, but the GPU has 8"):
        needs.require_room(torch.device("cuda"), jobs=3, gpus=1)

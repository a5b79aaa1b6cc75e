import json
import os
import pty
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.envs.episodes import EpisodeTracker
from rlpipe.system import machine
from support import RLPIPE, TINY_CARTPOLE, TINY_PONG, cli, outcome, rows, settings, trainer_for


@pytest.mark.curve
def test_the_run_folder_is_as_documented():
    Path("pong.yaml").write_text(str(TINY_PONG))
    result = cli("run", "pong.yaml")
    folder = Path("results/pong/default/pong/seed-1")
    assert result.exit_code == 0 and "\x1b" not in result.stdout
    assert result.stdout.endswith(
        f"Results are in {folder}\nNext:\n  rlpipe plot results/pong\n  rlpipe eval {folder}\n"
    )
    files = {"config.yaml", "run.json", "episodes.csv", "metrics.csv", "checkpoint.pt", "curve.png"}
    assert {path.name for path in folder.glob("[!.]*")} == files | {"actions.bin", "seeds.bin"}
    record, episodes = json.loads((folder / "run.json").read_text()), rows(folder / "episodes.csv")
    assert (record["format"], record["state"], record["versions"]["torch"]) == (3, "finished", version("torch"))
    assert record.keys() >= {"hardware", "git_commit", "files"}
    assert list(episodes[0]) == ["step", "score", "length", "truncated", "env", "seconds"]
    assert all(int(row["step"]) == 2 * int(row["length"]) and row["truncated"] == "1" for row in episodes[:2])
    columns = (
        "step seconds lr policy_loss value_loss entropy kl clip_fraction explained_variance value_mean ratio_error"
    )
    assert rows(folder / "metrics.csv")[0].keys() >= {*columns.split(), "collect_seconds", "learn_seconds"}
    before = (folder / "checkpoint.pt").stat().st_mtime_ns
    assert "Already finished" in cli("run", folder / "config.yaml").stdout
    assert (folder / "checkpoint.pt").stat().st_mtime_ns == before


@pytest.mark.parametrize("double_buffer", [False, True])
def test_the_seed_alone_decides_the_run_and_global_random_state_is_untouched(double_buffer):
    values, before = settings(TINY_PONG, env__double_buffer=double_buffer), torch.get_rng_state()
    first = outcome(rlpipe.run(values, out="a")[0])
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert first == outcome(rlpipe.run(values, out="b")[0]) != outcome(rlpipe.run(settings(values, seed=2))[0])


def test_one_group_is_emulated_while_the_policy_acts_for_the_other(monkeypatch):
    with trainer_for(settings(TINY_CARTPOLE, env__double_buffer=True, learner__rollout=2)) as trainer:
        events = []
        for name in ("send", "recv"):
            method = getattr(EpisodeTracker, name)
            monkeypatch.setattr(
                EpisodeTracker,
                name,
                lambda self, *a, n=name, m=method: events.append(f"{n} {self.lanes[0]}") or m(self, *a),
            )
        trainer.update()
    assert events == ["send 0", "send 2", "recv 0", "send 0", "recv 2", "send 2", "recv 0", "recv 2"]


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar():
    Path("exp.yaml").write_text(str(TINY_CARTPOLE))
    ours, theirs = pty.openpty()
    subprocess.run(
        [*RLPIPE, "run", "exp.yaml"], stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True, timeout=120
    )
    shown = os.read(ours, 100_000).decode()
    assert "━" in shown and "256/256 steps" in shown and "/s" in shown and " left  score " in shown


def test_a_buffer_that_cannot_fit_is_refused_with_its_size_and_what_drives_it():
    with pytest.raises(InputError, match=r"buffer takes 7\d{3} GB.*learner\.capacity \(1000000000\).*env\.size \(84\)"):
        rlpipe.run({"env": {"game": "pong"}, "learner": {"type": "recurrent_q", "capacity": "1e9"}, "device": "cpu"})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "changes",
    [
        {"preprocessors": ["standardize_obs"], "warmup_steps": "1e9"},
        {"env": {"game": "pong", "size": 1024}, "network": {"encoder": {"type": "mlp", "hidden": [16384]}}},
    ],
)
def test_a_warm_up_or_a_network_that_cannot_fit_is_refused_without_being_allocated(changes):
    with pytest.raises(InputError, match=r"this run needs about \d+ GB"):
        rlpipe.run({"env": {"game": "pong"}, "device": "cpu"} | changes)


def test_cgroup_limits_bound_the_cores_and_the_memory(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("123456\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 123456)


def test_tensorboard_gets_the_scores_and_the_metrics():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, loggers=["tensorboard"]))
    board = events.EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("game/score")] == [
        float(row["score"]) for row in rows(folder / "episodes.csv")
    ]
    assert [event.step for event in board.Scalars("update/entropy")] == [64, 128, 192, 256]


@pytest.mark.slow
def test_two_ranks_keep_identical_weights_and_statistics_and_resume_exactly():
    """Each rank is made to see its own number twice over: [0, 0] and [2, 2] must merge to mean 1 and variance 1."""
    Path("ranked.py").write_text(
        "import os, gymnasium, numpy\n"
        "from gymnasium.wrappers import TransformObservation\n"
        "def make():\n"
        "    shown = lambda obs: numpy.float32([2 * int(os.environ['RANK']), *obs[1:]])\n"
        "    return TransformObservation(gymnasium.make('CartPole-v1'), shown, None)\n"
        "gymnasium.register('Ranked-v0', make)\n"
    )
    values = settings(TINY_CARTPOLE, env__id="ranked:Ranked-v0", preprocessors=["standardize_obs", "scale_reward"])
    values["preprocessors"] += ["gaussian_noise", "support.kinds:Dice", "rnd", "autoencoder", "support.kinds:Constant"]
    values["preprocessors"] = ["support.ideas:Smoothed", "delay_reward", *values["preprocessors"], "whiten"]
    values["preprocessors"] += ["support.ideas:Fading", "adaptive_life_penalty"]
    values["learner"]["bonus_stream"] = {}
    values = settings(values, learner__anneal_steps=256, learner__normalize_values=True, learner__target_kl=1)
    Path("script.py").write_text(
        "import atexit, os, pathlib, torch, rlpipe\n"
        "threads = lambda: [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "atexit.register(lambda: print('Threads at the exit:', threads()))\n"
        "from rlpipe.train.loop import Trainer\n"
        "state_dict = Trainer.state_dict\n"
        "def spy(trainer):\n"
        "    torch.save(trainer.learner.state_dict(), f'rank{os.environ[\"RANK\"]}.pt')\n"
        "    return state_dict(trainer)\n"
        "Trainer.state_dict = spy\n"
        f"for out, steps in (('whole', 256), ('parts', 128), ('parts', 256)):\n"
        f"    rlpipe.run({values}, overrides={{'steps': steps}}, out=out)\n"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    result = subprocess.run(
        [*torchrun, "script.py"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Results are in") == 3
    # A thread of gloo's that is still running can abort the process.
    assert result.stdout.count("Threads at the exit") == 2 and "pt_gloo" not in result.stdout
    states = [torch.load(f"rank{rank}.pt") for rank in (0, 1)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    moments = [
        states[0][f"chain.plugins.2.moments.{name}"].flatten()[0].item()
        for name in ("precise_mean", "precise_var", "count")
    ]
    assert moments == pytest.approx([1, 1, 64 + 256])
    whole, parts = (next(Path(out).rglob("run.json")).parent for out in ("whole", "parts"))
    assert outcome(whole) == outcome(parts) and {row["env"] for row in rows(whole / "episodes.csv")} == set("0123")


@pytest.mark.parametrize(("hidden", "threads"), [([64], 1), ([2048, 2048], 3)])
def test_only_a_network_that_can_use_them_gets_all_cores(hidden, threads, monkeypatch):
    monkeypatch.setattr("rlpipe.system.machine.usable_cores", lambda: 3)
    network = {"encoder": {"type": "mlp", "hidden": hidden}, "share": "all"}
    monkeypatch.setattr(torch.nn.init, "orthogonal_", lambda *arguments: None)
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, steps=64, threads="auto", network=network))
    assert f'"threads": {threads}' in (folder / "run.json").read_text()

"""The GPU path. The meta device refuses to read back, and `OneDevice` to mix devices, so this needs no GPU."""

import pytest
import torch

import rlpipe
from rlpipe import Buffer, plugins
from rlpipe.buffer.upload import torch_dtype
from rlpipe.envs.episodes import OUTCOME
from rlpipe.system.devices import OneDevice, kernel_settings
from support import KINDS, TINY_CARTPOLE, TINY_FRAMES, TINY_Q, assembled, learn, rows, settings, toy, trainer_for

CHAIN = ["frame_difference", "standardize_obs", "affine_obs", "center_reward", "scale_reward"]
FRAMES = settings(TINY_FRAMES, preprocessors=CHAIN)
CASES = {
    "ppo": settings(FRAMES, learner__normalize_values=True),
    "lstm": settings(
        FRAMES, network__memory={"type": "lstm", "size": 8}, learner__sampler="random", learner__sequence=4
    ),
    "nested": settings(TINY_CARTPOLE, env=toy("Spaces", observation="nested", action="box")),
    "dqn": settings(FRAMES, learner=TINY_Q),
    "r2d2": settings(
        FRAMES, network__memory={"type": "gru", "size": 8}, learner=TINY_Q | {"sequence": 4, "sampler": "prioritized"}
    ),
    "kinds": settings(
        TINY_FRAMES, preprocessors=KINDS, network={"memory": "gru"}, learner__bonus_stream={}, learner__sequence=2
    ),
    "direct": settings(FRAMES, preprocessors=[*CHAIN, "random_shift", "count_bonus"], learner__augmentation="direct"),
    "replayed_kinds": settings(TINY_FRAMES, preprocessors=KINDS, network={}, learner=TINY_Q),
}
OPTIONS = {"crop": {"top": 2}, "resize": {"size": 16}, "count_bonus": {"buckets": 999}, "re3": {"memory": 50}}
COLOR = toy("Spaces", observation="image_first") | {"num_envs": 2, "stack": 2}
SHORT = settings(TINY_FRAMES, env=COLOR, network={}, learner={"rollout": 4, "minibatch": 8, "epochs": 1})
ON_META = CASES | {"sprint2": {"extends": "sprint2"} | SHORT}
for name in plugins.registered("preprocessor"):
    ON_META[name] = settings(SHORT, preprocessors=[{"type": name, **OPTIONS.get(name, {})}, "standardize_obs"])
REPEATABLE = [case for case in CASES if case not in ("kinds", "direct", "replayed_kinds")]  # across devices' generators


@pytest.mark.parametrize("case", ON_META)
def test_acting_and_the_whole_update_read_nothing_back_and_mix_no_devices(case):
    with trainer_for(ON_META[case], device="meta", start=False) as trainer, OneDevice():
        collector, generator = trainer.collector, torch.Generator()
        trainer.chain.is_warm = True  # random play would need real frames
        buffer, steps = collector.buffer, trainer.learner.rollout
        first = {"first": torch.zeros(buffer.lanes, dtype=torch.bool, device="meta")}
        for key, each in trainer.chain.observations.items():
            first[key] = torch.zeros(buffer.lanes, *each.shape, dtype=torch_dtype(each.dtype), device="meta")
        arrived = first | {
            key: torch.zeros(buffer.lanes, dtype=buffer.fields[key].dtype, device="meta") for key in OUTCOME
        }
        for step in range(steps):
            assert collector.act(slice(None), arrived if step else first, generator, False).is_meta
        collector.store(slice(None), arrived)
        metrics = learn(trainer, buffer.rollout(steps), generator)
    tensors = [value for value in metrics.values() if isinstance(value, torch.Tensor)]
    assert metrics["grad_norm"].is_meta and all(tensor.is_meta for tensor in tensors)


@pytest.mark.parametrize(
    "mix",
    [
        lambda meta, cpu: torch.nn.functional.conv2d(meta[None, None], cpu[None, None]),
        torch.matmul,
        torch.nn.functional.linear,
        lambda meta, cpu: torch.einsum("ij,jk->ik", meta, cpu),
        lambda meta, cpu: meta.gather(0, cpu.long()),
        lambda meta, cpu: cpu[meta.long()],
    ],
)
def test_the_strict_mode_refuses_each_mix_that_a_gpu_refuses(mix):
    meta, cpu = torch.ones(2, 2, device="meta"), torch.ones(2, 2)
    with OneDevice():
        assert mix(meta, meta).is_meta and (meta * cpu.sum()).is_meta and meta[cpu.long()].is_meta
        with pytest.raises(RuntimeError, match="same device"):
            mix(meta, cpu)


def test_a_step_uploads_once_and_downloads_once(monkeypatch):
    with trainer_for(CASES["nested"]) as trainer:
        trainer.update()
        calls, upload, download = [], rlpipe.buffer.upload.Uploader.__call__, torch.Tensor.cpu
        monkeypatch.setattr("rlpipe.buffer.upload.Uploader.__call__", lambda *args: calls.append("up") or upload(*args))
        monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: calls.append("down") or download(tensor))
        trainer.collector.collect(torch.Generator())
    assert calls == ["down", "up"] * 16


@pytest.mark.parametrize(
    ("values", "limit"), [({}, 8e6), ({"learner": {"type": "recurrent_q", "capacity": "1M"}}, 7.1e9)]
)
def test_each_frame_is_stored_once(values, limit):
    parts = assembled({"env": {"game": "pong"}} | values)
    assert 0.9 * limit < Buffer(*parts.buffer_layout(), lanes=8, device="meta").nbytes < limit


def first_metrics(values, **changes):
    (folder,) = rlpipe.run(settings(values, steps=64, **changes), overwrite=True)
    row = rows(folder / "metrics.csv")[-1]
    return {
        key: float(row[key])
        for key in row.keys() & {"value_loss", "entropy", "q_loss", "value_mean", "obs_std", "grad_norm"}
    }


@pytest.mark.parametrize("case", ["ppo", "lstm", "r2d2"])
def test_bf16_stays_near_float32_and_keeps_all_state_in_float32_or_better(case):
    exact, rough = first_metrics(CASES[case]), first_metrics(CASES[case], precision="bf16")
    assert rough != exact and rough == pytest.approx(exact, rel=0.15, abs=0.02)
    state = torch.load(next(rlpipe.run(settings(CASES[case], steps=64, precision="bf16"))[0].glob("checkpoint.pt")))[
        "learner"
    ]
    assert torch.bfloat16 not in {value.dtype for value in state.values() if isinstance(value, torch.Tensor)}


def test_tf32_holds_for_the_run_alone_and_says_where_it_does_nothing(capsys, monkeypatch):
    seen = []
    monkeypatch.setattr(rlpipe.PPO, "after_step", lambda self: seen.append(torch.backends.cuda.matmul.allow_tf32))
    rlpipe.run(settings(TINY_CARTPOLE, steps=64, precision="tf32"))
    assert set(seen) == {True} and not torch.backends.cuda.matmul.allow_tf32
    assert "tf32 needs CUDA" in capsys.readouterr().err


def switches():
    cudnn = torch.backends.cudnn
    return torch.backends.cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.deterministic


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("chosen", ["none", "tf32", "ieee"])
def test_float32_means_float32_and_the_callers_switches_come_back(chosen, deterministic, monkeypatch, request):
    seen = set()
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = chosen
    monkeypatch.setattr(rlpipe.PPO, "after_step", lambda self: seen.add(switches()))
    before = switches()
    rlpipe.run(settings(TINY_CARTPOLE, steps=64) | ({} if deterministic else {"deterministic": False}))
    assert seen == {("ieee", "ieee", deterministic)} and switches() == before


@pytest.mark.parametrize("deterministic", [True, False])
def test_cuda_is_asked_for_deterministic_kernels(deterministic):
    with kernel_settings("float32", deterministic, torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled() == deterministic
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.gpu
@pytest.mark.parametrize("case", REPEATABLE)
def test_cuda_learns_what_the_cpu_learns_from_the_same_rollout(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    found = []
    for device in ("cpu", "cuda"):
        with trainer_for(CASES[case], device=device, start=False) as trainer:
            generator = torch.Generator().manual_seed(0)  # on the CPU, so that both draw the same numbers
            trainer.chain.is_warm = True
            rollout = trainer.collector.start().collect(generator)
            found.append({key: float(value) for key, value in learn(trainer, rollout, generator).items()})
    assert found[1] == pytest.approx(found[0], rel=1e-2, abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("changes", [{}, {"compile": True}, {"precision": "bf16"}])
@pytest.mark.parametrize("case", ["lstm", "kinds"])
def test_a_run_moves_from_cuda_to_the_cpu(case, changes):
    rlpipe.run(settings(CASES[case], device="cuda", **changes))
    (folder,) = rlpipe.run(settings(CASES[case], device="cpu", steps=256, **changes))
    assert [int(row["step"]) for row in rows(folder / "metrics.csv")] == list(range(32, 257, 32))

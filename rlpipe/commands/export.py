"""Exports an agent as one graph, from raw observations to greedy actions."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from rlpipe import plugins
from rlpipe.agent.acting import FrameStacks
from rlpipe.agent.load import Agent, load_agent
from rlpipe.agent.play import TIME_LIMIT, evaluation_entropy
from rlpipe.buffer.upload import torch_dtype
from rlpipe.envs.episodes import EpisodeTracker
from rlpipe.envs.make import make_envs
from rlpipe.errors import InputError, RunError, require_extra
from rlpipe.networks.trunk import Trunk
from rlpipe.preprocess.stage import PREFIX
from rlpipe.rundir.files import write_atomically
from rlpipe.train.compiled import CompileError

_LANES, _STEPS = 3, 60  # of the play that an export is checked on
_TIES = 0.01  # the share of actions in which rounding may decide otherwise

Inputs = tuple[Any, ...]


class Policy(nn.Module):
    """Does what `agent.act(..., greedy=True)` does."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.learner, self.acting, decode = agent.learner, agent.acting, agent.spaces.decode
        self.dtype = torch_dtype(decode.space.dtype) if decode else torch.int64  # type: ignore[arg-type]
        self.register_buffer("mapping", torch.tensor(np.stack(decode.mapping)) if decode else None)

    def forward(self, obs: Tensor | dict[str, Tensor], state: Tensor | None = None, first: Tensor | None = None) -> Any:
        batch = {key: obs[key.removeprefix(PREFIX)] if isinstance(obs, dict) else obs for key in self.acting.keys}
        count = batch[self.acting.keys[0]].shape[0]
        starts = torch.zeros(count, dtype=torch.bool) if first is None else first
        before = torch.zeros(count, 0) if state is None else state
        decision, after = self.acting.act(batch, before, starts, None, greedy=True)  # type: ignore[arg-type]
        actions = decision["action"][:, 0] if self.mapping is None else self._decode(decision["action"])
        return actions if state is None else (actions, after)

    def _decode(self, actions: Tensor) -> Tensor:
        offset, scale, low, high = self.get_buffer("mapping").unbind()
        values = (offset + actions.reshape(-1, *offset.shape) * scale).maximum(low).minimum(high)
        return (values.round() if values.is_floating_point() and not self.dtype.is_floating_point else values).to(
            self.dtype
        )


def export(run: Path, path: Path) -> str:
    """Writes the file only if it does what the agent does. Returns what to say of it."""
    if (kind := path.suffix.lower()) not in (".onnx", ".pt2"):
        raise InputError(f"{path}: an export's name must end in .onnx or .pt2.")
    if kind == ".onnx":
        require_extra("export", "onnx", "onnxscript", "onnxruntime")
    agent = load_agent(run, "cpu")
    with agent.code.in_use():
        return "\n".join([_write(agent, path, kind), *_left_out(agent)])


def _left_out(agent: Agent) -> Iterator[str]:
    """Yields a sentence for each thing that stands between the environment and the agent, and is not in the file."""
    env = agent.parts.config.env
    if env.wrappers:
        names = ", ".join(plugins.short_name(wrapper.type) for wrapper in env.wrappers)
        yield f"It lacks the run's wrappers: {names}. Put the environment under them, since it expects what they give."
    if env.id and env.height_width and agent.parts.chain.images:
        yield f"It lacks the resizing that env.size asks for, and expects images of {list(env.height_width)}."


def _write(agent: Agent, path: Path, kind: str) -> str:
    for module in agent.learner.modules():
        if isinstance(module, Trunk):
            module.bf16 = False
    steps = list(_play(agent))
    example, batch = steps[0][0], torch.export.Dim("batch")
    observations = list(example[0]) if isinstance(example[0], dict) else ["obs"]
    names = [*observations, *["state", "first"][: len(example) - 1]], ["action", "next_state"][: len(steps[0][1])]
    with _quietly(), torch.no_grad():
        try:
            shapes = tree_map(lambda _: {0: batch}, example)
            program = torch.export.export(Policy(agent).eval(), example, dynamic_shapes=shapes, strict=True)
            data, call = _as_onnx(program, *names, shapes) if kind == ".onnx" else _as_pt2(program)
        except Exception as error:
            raise _export_error(error, agent, kind) from None
        _check(call, steps)
    write_atomically(path, data)
    shown = (
        f"{name} {str(each.dtype)[6:]} [{', '.join(['N', *map(str, each.shape[1:])])}]"
        for name, each in zip(names[0], tree_leaves(example), strict=True)
    )
    checked = f"It did what the agent does on {_LANES * _STEPS} real observations."
    return f"Wrote {path}, from {', '.join(shown)} to {' and '.join(names[1])}.\n{checked}"


def _export_error(error: BaseException, agent: Agent, kind: str) -> RunError:
    while type(error).__name__ == "ConversionError" and error.__cause__:
        error = error.__cause__  # which names the operation that ONNX lacks
    _, reason, frames = CompileError.of("an export", error)
    blamed = f", because of {agent.parts.blamed_for(frames)}" if frames else ""
    return RunError(f"this agent cannot be exported as {kind}{blamed}: {reason}")


def _play(agent: Agent) -> Iterator[tuple[Inputs, list[np.ndarray]]]:
    """Yields the export's inputs in random play, and what the agent makes of them."""
    parts, rng, state = agent.parts, np.random.default_rng(0), agent.acting.initial_state(_LANES)
    with closing(make_envs(parts.config.env, _LANES, 1, TIME_LIMIT)) as envs:
        tracker = EpisodeTracker(envs, parts.config.env, evaluation_entropy(parts, 0), range(_LANES))
        tracker.start()
        stacking = FrameStacks(agent.learner, agent.acting.keys)
        for _ in range(_STEPS):
            frames = {key: torch.tensor(value.copy()) for key, value in tracker.now.items()}
            first, stacks = (
                frames["first"],
                {key.removeprefix(PREFIX): each for key, each in stacking.add(frames).items()},
            )
            obs = dict(stacks) if len(stacks) > 1 else next(iter(stacks.values()))
            actions, after = agent.act(obs, state, first=first, greedy=True)
            yield ((obs, state, first), [actions, after.numpy()]) if state.numel() else ((obs,), [actions])
            state, uniform = after, rng.random((_LANES, envs.actions.size))
            tracker.send(
                (uniform * envs.actions.classes if envs.actions.classes else 2 * uniform - 1).astype(envs.actions.dtype)
            )
            tracker.recv()


def _check(call: Callable[[Inputs], list[np.ndarray]], steps: list[tuple[Inputs, list[np.ndarray]]]) -> None:
    """Raises unless the export does what the agent did.

    Every other step has one observation alone, to show that the size of the batch is free.
    """
    wrong = []
    for number, (inputs, expected) in enumerate(steps):
        parts = [slice(lane, lane + 1) for lane in range(_LANES)] if number % 2 else [slice(None)]
        for part in parts:
            found = call(tree_map(lambda value, part=part: value[part], inputs))
            close = [
                np.isclose(one, other[part], rtol=1e-3, atol=1e-3) for one, other in zip(found, expected, strict=True)
            ]
            wrong += (~np.all([each.reshape(len(each), -1).all(1) for each in close], axis=0)).tolist()
    if np.mean(wrong) > _TIES:
        raise RunError(
            f"the export differs from the agent on {sum(wrong)} of {len(wrong)} real observations, so it was not "
            "written. A plugin may be random, keep state or use its whole batch: try rlpipe plugins check."
        )


def _as_pt2(program: torch.export.ExportedProgram) -> tuple[bytes, Callable[[Inputs], list[np.ndarray]]]:
    torch.export.save(program, file := io.BytesIO())
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: [each.numpy() for each in tree_leaves(module(*inputs))]


def _as_onnx(
    program: torch.export.ExportedProgram, inputs: list[str], outputs: list[str], shapes: Any
) -> tuple[bytes, Callable[[Inputs], list[np.ndarray]]]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    model = torch.onnx.export(program, input_names=inputs, output_names=outputs, dynamic_shapes=shapes, verbose=False)
    data = model.model_proto.SerializeToString()  # type: ignore[union-attr]
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda given: session.run(
        None, dict(zip(inputs, (each.numpy() for each in tree_leaves(given)), strict=True))
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences torch's exporters, which warn of their own affairs."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)

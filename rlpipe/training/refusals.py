"""Naming the plugin that keeps some work from being one graph."""

import inspect
import re
from collections.abc import Iterator
from traceback import FrameSummary

from rlpipe.system.graphs import Refusal
from rlpipe.training.assemble import Assembly


def explain(refusal: Refusal, parts: Assembly) -> str:
    return (
        f"compile: {refusal.work} runs uncompiled, because of {culprit(refusal, parts)}: {refusal.reason.rstrip('.')}."
    )


def culprit(refusal: Refusal, parts: Assembly) -> str:
    return next(_culprits(refusal, parts), parts.culprit)


def _culprits(refusal: Refusal, parts: Assembly) -> Iterator[str]:
    stages: dict[object, str] = {stage.plugin: f'the preprocessor "{stage.name}"' for stage in parts.chain.stages}
    for position, attribute in re.findall(
        r"(?:stages\[|plugins\._modules\[')(\d+)'?\](?:\.plugin)?\.(\w+)", refusal.changed
    ):
        yield f"{attribute} of {stages[parts.chain.plugins[int(position)]]}"
    modules = [each for each in parts.learner.modules() if not type(each).__module__.startswith(("torch.", "rlpipe."))]
    for frame in reversed(refusal.frames):
        for module in modules:
            if _is_method(frame, type(module)):
                yield f"{frame.name} of {stages.get(module, type(module).__name__)} (line {frame.lineno})"


def _is_method(frame: FrameSummary, owner: type) -> bool:
    code = getattr(inspect.unwrap(getattr(owner, frame.name, len)), "__code__", None)
    return (
        code is not None
        and code.co_filename == frame.filename
        and frame.lineno in {each[2] for each in code.co_lines()}
    )

"""Saves and loads checkpoints, which hold tensors and plain values only."""

import hashlib
import io
import shlex
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rlpipe.errors import PluginError, RunError
from rlpipe.rundir.files import write_atomically, writing
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.migrate import migrate_checkpoint
from rlpipe.rundir.record import FORMAT, require_known_format

Checkpoint = dict[str, Any]


class DamagedError(RunError):
    """A file of tensors is missing, cut short or altered."""


def save_tensors(path: Path, value: Any, keep_as: Path | None = None) -> None:
    # Serialised first, so that a full disk shows as an OSError and not as an assertion inside torch.
    data = io.BytesIO()
    torch.save(portable(value, path.name), data)
    write_atomically(path, data.getbuffer(), keep_as)


def load_tensors(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if member := zipfile.ZipFile(file).testzip():  # torch.load itself ignores the checksums
                raise ValueError(f"wrong checksum for {member}")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        cause = str(error).partition("\n")[0] or repr(error)
        raise DamagedError(f"{path} is damaged ({cause})") from error


def save_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    save_tensors(folder.checkpoint, {"format": FORMAT} | checkpoint, keep_as=folder.previous_checkpoint)
    record_checkpoint(folder, checkpoint)


def save_milestone(folder: RunFolder, name: int, checkpoint: Checkpoint) -> None:
    """Saves all that playing needs. `name` is the round number of steps that the last update has reached."""
    kept: Checkpoint = {key: checkpoint[key] for key in ("step", "learner", "attributes")}
    kept["chain"] = checkpoint["chain"] | {"helpers": _needed_to_play(checkpoint["chain"]["helpers"])}
    kept["helpers"] = _needed_to_play(checkpoint["helpers"])
    save_tensors(folder.milestone(name), {"format": FORMAT} | kept)
    folder.update_record(weights=folder.read_record().weights | {checkpoint["step"]: weights_digest(checkpoint)})


def record_checkpoint(folder: RunFolder, checkpoint: Checkpoint) -> None:
    """Tells readers, who load no tensors, how far the run has come and how long its logs must be."""
    step = checkpoint["step"]
    weights = {earlier: digest for earlier, digest in folder.read_record().weights.items() if earlier < step}
    weights[step] = weights_digest(checkpoint)
    folder.update_record(checkpoint_step=step, weights=weights, rows=checkpoint.get("rows"))


def weights_digest(checkpoint: Checkpoint) -> str:
    """Returns a digest of the weights, the statistics and the plain attributes, which is the same on any device."""
    digest = hashlib.sha256()
    of_chain = {f"chain.{name}": value for name, value in checkpoint["chain"]["attributes"].items()}
    for leaf in tree_leaves([dict(checkpoint["learner"]), checkpoint["attributes"] | of_chain]):
        if isinstance(leaf, torch.Tensor):
            digest.update(leaf.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(repr(leaf).encode())
    return digest.hexdigest()[:16]


def read_checkpoint(path: Path) -> Checkpoint:
    checkpoint = load_tensors(path)
    if not isinstance(checkpoint, dict) or not {"format", "step", "learner"} <= checkpoint.keys():
        raise DamagedError(f"{path} is not one of rlpipe's checkpoints")
    require_known_format(path, checkpoint["format"])
    return migrate_checkpoint(checkpoint)


def load_checkpoint(folder: RunFolder, warn: Callable[[str], None], *, repair: bool = False) -> Checkpoint | None:
    """Returns the newest checkpoint that is whole, or None if the run has never saved one.

    With `repair`, a damaged one is set aside, so that the next save cannot keep it in place of the good one.
    """
    problems = []
    for path in filter(Path.exists, (folder.checkpoint, folder.previous_checkpoint)):
        try:
            checkpoint = read_checkpoint(path)
        except DamagedError as error:
            problems.append(str(error))
            continue
        if problems:
            warn(f"{problems[0]}. Falling back to the previous checkpoint, from step {checkpoint['step']:,}.")
            if repair:
                with writing(folder.damaged_checkpoint):
                    folder.checkpoint.replace(folder.damaged_checkpoint)
        return checkpoint
    if problems or folder.read_record().checkpoint_step:
        cause = "; ".join(problems) or f"{folder.checkpoint} is missing"
        afresh = f"rlpipe run {shlex.quote(str(folder.path))} --overwrite"
        raise RunError(f"{cause}. Restore a checkpoint from a backup, or start this run afresh with: {afresh}")
    return None


def _needed_to_play(helpers: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the state of the optimisers and of replay."""
    return {name: state for name, state in helpers.items() if name != "replay" and not _is_optimizer(state)}


def _is_optimizer(state: Any) -> bool:
    return isinstance(state, dict) and "param_groups" in state


def portable(value: Any, where: str) -> Any:
    """Returns `value` on the CPU. Anything that `weights_only=True` would not load is refused now, not on resuming."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, dict):
        return {key: portable(item, f"{where}/{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [portable(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) in (bool, int, float, str, bytes, type(None), torch.dtype):
        return value
    raise PluginError(f"a checkpoint holds tensors and plain values only, but {where} is a {type(value).__name__}.")

"""A run's settings in its folder: config.yaml, the copies of its plugin files, and what may change on resuming."""

import copy
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.compare import differences
from rlpipe.config.document import as_yaml
from rlpipe.config.schema import Config, Reference
from rlpipe.config.sweep import read_experiment
from rlpipe.errors import InputError, dotted
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.fingerprint import fingerprint
from rlpipe.rundir.folder import RunFolder

# These change where and how a run is carried out, not what it is. `steps` has a rule of its own.
FREE: tuple[str, ...] = (
    "name",
    "variant",
    "steps",
    "device",
    "threads",
    "compile",
    "checkpoint",
    "evaluation",
    "slurm",
)
FREE += ("loggers", "tensorboard")


class Snapshot:
    """Resolved settings in the form that a run folder keeps: each `file.py` becomes a copy under `plugins/`."""

    def __init__(self, config: Config) -> None:
        self.config = config.model_copy(deep=True)
        self.sources: dict[str, bytes] = {}
        names: dict[Path, str] = {}
        for reference in self.config.references():
            if parts := plugins.split_file_name(reference.name):
                path = Path(parts[0]).resolve()
                if path not in names:
                    name = Path(parts[0]).name
                    names[path] = name if name not in self.sources else f"{len(names)}_{name}"
                    self.sources[names[path]] = plugins.read_source(path)
                reference.rename(f"plugins/{names[path]}:{parts[1]}")

    def record(self) -> dict[str, Any]:
        """For run.json: what the run is trained with, whatever later happens to config.yaml and the copies."""
        files = [(reference, _file(reference)) for reference in self.config.references()]
        return {
            "plugins": {name: hashlib.sha256(source).hexdigest() for name, source in self.sources.items()},
            "code": {dotted(each.key): _meaning(each, self.sources[file]) for each, file in files if file},
            "settings": self.config.model_dump(mode="json"),
        }

    def write(self, folder: RunFolder) -> None:
        for name, source in self.sources.items():
            write_atomically(folder.plugins / name, source)
        values = self.config.model_dump(mode="json")
        values["env"] = {key: value for key, value in values["env"].items() if value is not None}
        write_atomically(folder.config, as_yaml(values))

    def amend_evaluation(self, folder: RunFolder) -> bool:
        """Gives a finished run of these settings their `evaluation` section. Returns whether that was news to it."""

        def section(record: dict[str, Any], config: Config) -> tuple[Any, ...]:
            code = {key: digest for key, digest in record.get("code", {}).items() if key.startswith("evaluation.")}
            return config.evaluation.model_dump(mode="json"), code

        record = folder.read_record()
        stored = Config.of(record["settings"]) if "settings" in record else read_settings(folder)
        if section(record, stored) == section(self.record(), self.config):
            return False
        amended = copy.copy(self)
        amended.config = self.config.model_copy(
            update={key: getattr(stored, key) for key in FREE if key != "evaluation"}
        )
        with folder.locked():
            amended.write(folder)
            folder.update_record(**amended.record())  # last, so that after a crash this is done again
        return True

    def differences(self, folder: RunFolder, observations: Sequence[str] = ()) -> list[str]:
        """Why the run in `folder` is not this run, a line for each setting or plugin file."""
        record = folder.read_record()
        try:
            stored = _trained_settings(folder, record)
        except InputError as error:
            return [f"what it was trained with cannot be told: {error}"]
        ours, edited = {reference.key: reference for reference in self.config.references()}, {}
        for theirs in (each for each in stored.references() if each.key[0] not in FREE):
            own = ours.get(theirs.key)
            if own and _file(own) and _file(theirs) and plugins.short_name(own.name) == plugins.short_name(theirs.name):
                if not _same_code(self.sources[_file(own)], theirs, folder, record):
                    edited[_file(own)] = folder.plugins / _file(theirs)
                theirs.rename(own.name)
            elif own and _same_class(own, theirs):
                theirs.rename(own.name)
        found = differences(_comparable(stored, observations), _comparable(self.config, observations))
        lines = [f"{key}: {there} there, {here} here" for key, there, here in found]
        return lines + [f"the plugin file {name} has changed since it was copied to {edited[name]}" for name in edited]


def read_settings(folder: RunFolder) -> Config:
    """A run's config.yaml. Reading it runs no plugin."""
    folder.read_record()  # refuses a newer format before its keys can puzzle us
    drafts = read_experiment(folder.config)
    if len(drafts) != 1:
        raise InputError(f"{folder.config} must describe one run, not {len(drafts)}.")
    return drafts[0].config


def _trained_settings(folder: RunFolder, record: dict[str, Any]) -> Config:
    stored = Config.of(record["settings"]) if "settings" in record else read_settings(folder)
    files = [(each, f"{_file(each)}:{plugins.short_name(each.name)}") for each in stored.references() if _file(each)]
    for reference, name in files:
        reference.rename(str(folder.plugins / name))
    with suppress(InputError):  # an option that a later version added was, in effect, at its default
        components.complete(stored)
    for reference, name in files:
        reference.rename(f"plugins/{name}")
    return stored


def _file(reference: Reference) -> str:
    """The name of its `file.py`, or nothing."""
    parts = plugins.split_file_name(reference.name)
    return Path(parts[0]).name if parts else ""


def _meaning(reference: Reference, source: bytes) -> str:
    return fingerprint(source, [plugins.short_name(reference.name), json.dumps(reference.options, default=str)])


def _same_code(source: bytes, theirs: Reference, folder: RunFolder, record: dict[str, Any]) -> bool:
    """The record decides. The copy does where that is silent, or where another Python would print code otherwise."""
    meaning, recorded = _meaning(theirs, source), record.get("plugins", {}).get(_file(theirs))
    if hashlib.sha256(source).hexdigest() == recorded or meaning == record.get("code", {}).get(dotted(theirs.key)):
        return True
    try:
        kept = (folder.plugins / _file(theirs)).read_bytes()
    except OSError:
        return False
    return recorded in (None, hashlib.sha256(kept).hexdigest()) and meaning == _meaning(theirs, kept)


def _same_class(one: Reference, other: Reference) -> bool:
    """Whether two names, such as `ppo` and `rlpipe:PPO`, lead to one installed class."""
    with suppress(InputError):
        installed = one.name != other.name and one.kind in plugins.KINDS and not _file(one) and not _file(other)
        return installed and plugins.find(one.kind, one.name) is plugins.find(other.kind, other.name)
    return False


def _comparable(config: Config, observations: Sequence[str]) -> dict[str, Any]:
    """The settings that make a run what it is, each in one of its spellings."""
    values = config.model_dump(mode="json", exclude={**dict.fromkeys(FREE, True), "env": {"subprocesses"}})
    env, size = values["env"], config.env.height_width
    env["size"], env["hide"] = size and (size[0] if size[0] == size[1] else list(size)), sorted({*(env["hide"] or ())})
    if config.network.memory.type == "none":
        values["network"]["memory"] = {"type": "none"}
    for stage in values["preprocessors"] or ():
        key = stage["key"] and stage["key"].removeprefix("obs/")
        stage["key"] = None if [key] == list(observations) else key
    return values

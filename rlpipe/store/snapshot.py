"""A run's settings in its folder: config.yaml, the copies of its plugin files, and what may change on resuming."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.compare import differences
from rlpipe.config.schema import Config
from rlpipe.config.sweep import read_experiment
from rlpipe.errors import InputError
from rlpipe.store.files import write_atomically
from rlpipe.store.folder import RunFolder

# These change where and how a run is carried out, not what it is. `steps` has a rule of its own.
_FREE = ("name", "variant", "steps", "device", "threads", "compile", "checkpoint", "evaluation", "tensorboard", "slurm")


class Snapshot:
    """Resolved settings in the form that a run folder keeps: each `file.py` becomes a copy under `plugins/`."""

    def __init__(self, config: Config) -> None:
        self.config = config.model_copy(deep=True)
        self.sources: dict[str, bytes] = {}
        names: dict[Path, str] = {}
        for _, _, component in self.config.components():
            if parts := plugins.split_file_name(component.type):
                path = Path(parts[0]).resolve()
                if path not in names:
                    name = Path(parts[0]).name
                    names[path] = name if name not in self.sources else f"{len(names)}_{name}"
                    self.sources[names[path]] = plugins.read_source(path)
                component.type = f"plugins/{names[path]}:{parts[1]}"

    @property
    def hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(source).hexdigest() for name, source in self.sources.items()}

    def write(self, folder: RunFolder) -> None:
        for name, source in self.sources.items():
            write_atomically(folder.plugins / name, source)
        values = self.config.model_dump(mode="json")
        values["env"] = {key: value for key, value in values["env"].items() if value is not None}
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.default_flow_style, yaml.width = False, 10_000
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(values, text)
        write_atomically(folder.config, text.getvalue())

    def differences(self, folder: RunFolder) -> list[str]:
        """Why the run in `folder` is not this run, a line for each setting or plugin file."""
        settings = read_settings(folder)
        with suppress(InputError):  # an option that a later version added was, in effect, at its default
            components.complete(settings)
        stored = Snapshot(settings).config
        found = differences(_comparable(stored), _comparable(self.config))
        lines = [f"{key}: {there} there, {here} here" for key, there, here in found]
        if self.config.steps < stored.steps:
            lines.append(f"steps: {stored.steps} there, {self.config.steps} here; it can only be raised")
        hashes = folder.read_record().get("plugins", {})
        changed = [name for name, digest in self.hashes.items() if hashes.get(name, digest) != digest]
        copies = (f"{name} has changed; the run's own copy is {folder.plugins / name}" for name in changed)
        return lines + [f"the plugin file {line}" for line in copies]


def read_settings(folder: RunFolder) -> Config:
    """A run's config.yaml. Reading it runs no plugin."""
    folder.read_record()  # refuses a newer format before its keys can puzzle us
    drafts = read_experiment(folder.config)
    if len(drafts) != 1:
        raise InputError(f"{folder.config} must describe one run, not {len(drafts)}.")
    return drafts[0].config


def _comparable(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude={**dict.fromkeys(_FREE, True), "env": {"subprocesses"}})

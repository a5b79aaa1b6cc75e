"""Reads and writes a run's settings and code as its folder keeps them: config.yaml, and the copies under `plugins/`."""

import hashlib
import platform
from collections.abc import Sequence
from typing import Any

from rlpipe import plugins
from rlpipe.config.document import Node, as_yaml
from rlpipe.config.experiment import read_experiment
from rlpipe.config.layers import load
from rlpipe.config.schema import Config
from rlpipe.errors import InputError
from rlpipe.rundir.code import CodeReader, RunCode
from rlpipe.rundir.copies import CodeCopies
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import FREE
from rlpipe.rundir.kept_inputs import with_inputs, write_copies
from rlpipe.rundir.migrate import migrate_config
from rlpipe.rundir.record import OWN_FILE, RunRecord


class Snapshot:
    """Holds resolved settings, in which each `file.py` is named by its copy, and all the code that they import."""

    def __init__(
        self, config: Config, code: RunCode, observations: Sequence[str] = (), defaults: Sequence[str] = ()
    ) -> None:
        self._defaults = list(defaults)
        self.config, self.code, self.observations = config.model_copy(deep=True), code, list(observations)
        self._copies = CodeCopies()
        self._copies.add_modules(code)
        for reference in self.config.references():
            if parts := plugins.split_file_name(reference.name):
                reference.rename(f"plugins/{self._copies.add_file(code, parts[0])}:{parts[1]}")

    def added_to(self, record: RunRecord) -> RunRecord:
        """Returns `record` as that of a run with these settings and this code."""
        config = self.config
        facts: dict[str, Any] = {
            "name": config.name,
            "variant": config.variant,
            "game": config.env.label,
            "seed": config.seed,
            "protocol": config.env.protocol_label,
            "frame_skip": config.env.frame_skip,
            "steps": config.steps,
            "budgets": record.budgets_for(config.steps),
            "settings": config.model_dump(mode="json"),
            "observations": self.observations,
            "code": self.code.digests,
            "files": self._copies.describe(),
            "defaults": self._defaults,
        }
        return with_inputs(record.model_copy(update=facts), self.code)

    def write(self, folder: RunFolder) -> None:
        self._copies.write(folder.plugins)
        write_copies(folder, self.added_to(folder.read_record()), self.code)
        values = self.config.model_dump(mode="json")
        values["env"] = {key: value for key, value in values["env"].items() if value is not None}
        write_atomically(folder.config, as_yaml(values))

    def amend_evaluation(self, folder: RunFolder) -> bool:
        """Gives a finished run of these settings their `evaluation` section. Returns whether it changed."""

        def section(record: RunRecord) -> tuple[Any, ...]:
            code = {key: digests for key, digests in record.code.items() if key.startswith("evaluation.")}
            return Config.of(record.settings or {}).evaluation.model_dump(mode="json"), code

        record = folder.read_record()
        if section(record) == section(self.added_to(record)):
            return False
        stored = Config.of(record.settings or {})
        self.config = self.config.model_copy(update={key: getattr(stored, key) for key in FREE if key != "evaluation"})
        with folder.locked():
            self.write(folder)
            self.added_to(record).write(folder.record)  # last, so that after a crash this is done again
        return True


def read_settings(folder: RunFolder) -> Config:
    """Reads a run's config.yaml, which runs no plugin."""
    specs = read_experiment(stored_experiment(folder))
    if len(specs) != 1:
        raise InputError(f"{folder.config} must describe one run, not {len(specs)}.")
    return specs[0].config


def stored_experiment(folder: RunFolder) -> Node:
    """Returns a run's config.yaml as an experiment of today's."""
    folder.read_record()  # refuses a newer format before its keys can puzzle us
    return migrate_config(load(folder.config))


def read_stored(folder: RunFolder) -> tuple[Config, RunCode]:
    """Reads a run's settings, and its copy of the code that they name."""
    config = read_settings(folder)
    return config, CodeReader(folder).read(config)


def trained_record(folder: RunFolder) -> RunRecord:
    """Returns the record to compare new settings and code with. The folder's other files stand in for a lost one."""
    record = folder.read_record()
    if record.settings is None:
        config = read_settings(folder)
        return Snapshot(config, CodeReader(folder).read(config)).added_to(record)
    python = record.versions.get("python", platform.python_version())
    if python.split(".")[:2] != platform.python_version().split(".")[:2] and _copies_are_intact(folder, record):
        # Another Python prints the same code otherwise, which changes its digests.
        code = read_stored(folder)[1]
        for key in record.code.keys() & code.digests.keys():
            for module in record.code[key].keys() & code.digests[key].keys() & {OWN_FILE, *code.modules}:
                record.code[key][module] = code.digests[key][module]
    return record


def _copies_are_intact(folder: RunFolder, record: RunRecord) -> bool:
    paths = {folder.plugins / name: kept.sha256 for name, kept in record.files.items()}
    return all(path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == paths[path] for path in paths)

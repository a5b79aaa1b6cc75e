"""Writes an experiment into its folder, as one file that needs no other, with copies of the code that it names."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from rlpipe import plugins
from rlpipe.agent.transfer import find_source
from rlpipe.config.document import as_yaml
from rlpipe.config.experiment import RunSpec, read_experiment
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.config.merge import without
from rlpipe.config.sections import read_compare, read_description
from rlpipe.errors import InputError
from rlpipe.planning.decide import folder_of_init_from
from rlpipe.planning.planner import Planner
from rlpipe.rundir.copies import CodeCopies
from rlpipe.rundir.experiment_folder import EXPERIMENT, FILES, ExperimentFolder, ExperimentRecord
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.outputs import Outputs

_HEADER = "# The experiment of this folder, with its presets and sweeps written out. To go on: rlpipe run FOLDER\n"


def keep_experiment(
    specs: Sequence[RunSpec], home: Path, planner: Planner, warn: Callable[[str], None], is_partial: bool = False
) -> None:
    """Keeps the experiment that `specs` come from. If it `is_partial`, the variants kept earlier stay beside them."""
    if home.exists() and not os.access(home, os.W_OK):  # its runs have all finished, or planning would have refused it
        return
    with RunFolder(home).locked(patience=30):  # a command for each variant may start at the same moment
        _write(specs, home, planner, warn, is_partial)


def _write(
    specs: Sequence[RunSpec], home: Path, planner: Planner, warn: Callable[[str], None], is_partial: bool
) -> None:
    folder = ExperimentFolder(home)
    record = folder.read_record() or ExperimentRecord()
    copies = CodeCopies()
    variants: dict[str, dict[str, Any]] = {}
    if is_partial and ExperimentFolder.at(home):
        with suppress(InputError):  # the user may have edited the file
            variants = _variants(read_experiment(folder.experiment), home, _as_kept(home))
    variants |= _variants(specs, home, lambda spec: _with_copies(spec, planner, copies))

    record.description = read_description(specs[0].root) or (record.description if is_partial else "")
    values = {"name": home.name, "description": record.description or None, "compare": _compare_section(specs)}
    values = {key: value for key, value in values.items() if value} | _with_shared_on_top(variants)
    data = (_HEADER + as_yaml(to_jsonable_python(values, fallback=str))).encode(errors="backslashreplace")

    outputs = Outputs(home)
    if not outputs.is_free(EXPERIMENT, data):
        if specs[0].root.origin.folder != home.absolute():
            warn(f"{folder.experiment} is not as rlpipe wrote it, so it stays, and may describe another experiment.")
        return
    copies.write(folder.files)
    record.files |= copies.describe()
    folder.write_record(record)
    outputs.claim({EXPERIMENT: data})
    write_atomically(folder.experiment, data)


def _variants(
    specs: Sequence[RunSpec], home: Path, settings_of: Callable[[RunSpec], dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Returns each variant's whole settings. Its runs differ only in their seeds and games, which become its sweep."""
    by_variant: dict[str, list[RunSpec]] = {}
    for spec in specs:
        by_variant.setdefault(spec.config.variant, []).append(spec)
    variants = {}
    for name, runs in by_variant.items():
        written = [settings_of(run) for run in {run.config.env.label: run for run in runs}.values()]
        settings = written[0]
        sweep: dict[str, list[Any]] = {}
        if len(written) > 1:
            kind = "game" if runs[0].config.env.game else "id"
            sweep[f"env.{kind}"] = [each["env"].pop(kind) for each in written]
        seeds = list(dict.fromkeys(run.config.seed for run in runs))
        if len(seeds) > 1:
            sweep["seed"] = seeds
            del settings["seed"]
        if init_from := runs[0].config.init_from:
            with suppress(InputError):  # a run that has started no longer needs its source
                settings["init_from"] = os.path.relpath(find_source(init_from, folder_of_init_from(runs[0])), home)
        variants[name] = settings | ({"sweep": sweep} if sweep else {})
    return variants


def _written(spec: RunSpec) -> dict[str, Any]:
    return without(spec.root, "name", "variant", "description", "compare", "tune").plain()


def _with_copies(spec: RunSpec, planner: Planner, copies: CodeCopies) -> dict[str, Any]:
    """Returns a run's settings, in which each `file.py` is named by its copy."""
    settings = _written(spec)
    config = spec.config
    if config.learner.replaced:  # a subclass has taken over options from the layers below, which are gone
        config = planner.completed(spec)
        settings["learner"] = config.learner.model_dump(mode="json")
    code = planner.reader.read(config)
    copies.add_modules(code)

    def name_of_copy(path: str) -> str:
        return f"{FILES}/{copies.add_file(code, path)}" if Path(path) in code.files else path

    return _with_files_renamed(settings, name_of_copy)


def _as_kept(home: Path) -> Callable[[RunSpec], dict[str, Any]]:
    return lambda spec: _with_files_renamed(_written(spec), lambda path: os.path.relpath(path, home))


def _with_files_renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_files_renamed(item, rename) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_files_renamed(item, rename) for item in value]
    if isinstance(value, str) and (parts := plugins.split_file_name(value)):
        return f"{rename(parts[0])}:{parts[1]}"
    return value


def _compare_section(specs: Sequence[RunSpec]) -> dict[str, Any]:
    root = specs[0].root
    section = read_compare(root).model_dump(exclude_unset=True)
    max_seeds = root.get("compare", "max_seeds")
    if max_seeds and max_seeds.origin.folder == PRESET_FOLDER and len({spec.config.seed for spec in specs}) > 1:
        del section["max_seeds"]  # a preset's number gives way to the user's list of seeds
    for spec in specs:
        if spec.stem == section.get("baseline"):
            section["baseline"] = spec.config.variant
            break
    return section


def _with_shared_on_top(variants: dict[str, dict[str, Any]]) -> dict[str, Any]:
    first, *others = variants.values()
    shared = {key: value for key, value in first.items() if all(key in own and own[key] == value for own in others)}
    if list(variants) == ["default"]:
        return shared
    differences = {name: {key: own[key] for key in own if key not in shared} for name, own in variants.items()}
    return shared | {"variants": differences}

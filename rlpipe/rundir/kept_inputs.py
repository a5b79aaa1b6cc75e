"""Keeps with a run what its code has read: the digest of each file and variable, and a copy of each small file."""

from pathlib import Path

from rlpipe.formatting import folder_name
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import InputFile, RunRecord
from rlpipe.system.inputs import digest_of_variable
from rlpipe.system.secrets import may_hold_secrets

_MOST_COPIES = 20


def with_inputs(record: RunRecord, code: RunCode) -> RunRecord:
    """Returns `record` with all that the code has read in this process added."""
    files = dict(record.inputs)
    for path, file in code.files_read().items():
        if path in files and files[path].sha256 == file.sha256:
            continue
        copy = None
        if file.content is not None and len(files) < _MOST_COPIES and not may_hold_secrets(Path(path), file.content):
            copy = f"data/{file.sha256[:8]}-{folder_name(Path(path).name)}"
        files[path] = InputFile(sha256=file.sha256, kept_as=copy)
    variables = record.variables | code.inputs.variables
    unseen = record.unseen_inputs or code.inputs.unseen
    return record.model_copy(update={"inputs": files, "variables": variables, "unseen_inputs": unseen})


def with_inputs_of(stored: RunRecord, wanted: RunRecord, code: RunCode) -> RunRecord:
    """Returns `wanted` with what a `stored` run has read, as that is now. Code may read a file late in training."""
    names = {Path(path).name for path in wanted.inputs}
    files = dict(wanted.inputs)
    for path in stored.inputs:
        if Path(path).name not in names and (file := code.watch.read(path)):
            files[path] = InputFile(sha256=file.sha256)
    variables = {name: digest_of_variable(name) for name in stored.variables} | wanted.variables
    return wanted.model_copy(update={"inputs": files, "variables": variables})


def write_copies(folder: RunFolder, record: RunRecord, code: RunCode) -> None:
    for path, file in code.files_read().items():
        name = record.inputs[path].kept_as if path in record.inputs else None
        if name and file.content is not None:
            write_atomically(folder.plugins / name, file.content)

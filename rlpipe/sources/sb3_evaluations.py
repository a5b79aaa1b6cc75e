"""Reads the evaluations.npz that Stable-Baselines3's EvalCallback writes."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rlpipe.config.text import read_bytes
from rlpipe.errors import InputError
from rlpipe.rundir.table import MAX_BYTES
from rlpipe.sources.names import name_of
from rlpipe.sources.run import Run, logged_run


def read_evaluations(path: Path) -> list[Run]:
    data = io.BytesIO(read_bytes(path, MAX_BYTES))
    try:
        with np.load(data, allow_pickle=False) as arrays:
            step, results = arrays["timesteps"].astype(np.float64), arrays["results"].astype(np.float64)
        if not results.size or step.shape != results.shape[:1] or not np.isfinite([*step, *results.ravel()]).all():
            raise ValueError("it needs a row of results for each of timesteps")
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an evaluations.npz of Stable-Baselines3: {error}") from None
    columns = {"step": step, "score": results.reshape(len(step), -1).mean(1)}
    return [logged_run(path, name_of(path.parent), columns, ("game", "unit"), averages=True)]

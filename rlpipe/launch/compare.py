"""Implements `rlpipe compare`, for results that exist and for an experiment that has yet to be trained."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpipe.config.commands import StudyOptions
from rlpipe.config.sections import CompareConfig
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, warn
from rlpipe.results.study import Study, read_study
from rlpipe.results.verdicts import verdicts
from rlpipe.verdict import Verdict


def compare(
    *sources: str | os.PathLike[str] | Mapping[str, Any], baseline: str | None = None, **options: Any
) -> list[Verdict]:
    """Returns a verdict for each variant other than the baseline.

    Args:
        sources: Results, as for `rlpipe.report`, whose options it takes as well. Or one experiment, as a YAML file or
            a dict, which is then trained in rounds. That takes the arguments of `rlpipe.run`, and the keys of the
            `compare` section.
    """
    options["baseline"] = baseline
    if is_experiment(sources):
        from rlpipe.launch.api import compare_experiment, parse_arguments

        section = {
            f"compare.{key}": value
            for key in CompareConfig.model_fields
            if (value := options.pop(key, None)) is not None
        }
        experiment, overrides, variant, request = parse_arguments(sources[0], section, **options)
        return compare_experiment(experiment, overrides, variant, request)
    paths: Any = sources
    study = read_study(paths, validate(StudyOptions, options))
    for sentence in (*study.omissions, *study.assumed):
        warn(sentence)
    return require_verdicts(study)


def is_experiment(sources: Sequence[object]) -> bool:
    """Returns whether `sources` is one experiment. A run's config.yaml stands for that run's results."""

    def describes_runs(source: object) -> bool:
        if isinstance(source, str | os.PathLike) and (path := Path(source)).suffix.lower() in (".yaml", ".yml"):
            return not (path.name == "config.yaml" and path.with_name("run.json").exists())
        return isinstance(source, Mapping)

    if len(sources) > 1 and any(map(describes_runs, sources)):
        raise InputError("compare takes one experiment to train, or results that exist, and not both.")
    return any(map(describes_runs, sources))


def require_verdicts(study: Study) -> list[Verdict]:
    if len(study.variants) < 2:
        advice = " ".join(study.omissions) or "Name the results of another, or label a source with LABEL=PATH."
        raise InputError(f"there is nothing to compare {study.variants[0]} with. {advice}")
    return verdicts(study)

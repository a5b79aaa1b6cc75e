"""Implements `rlpipe compare`, for results that exist and for an experiment that has yet to be trained."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpipe.commands.experiments import Overrides, Source, Variants, make_driver, parse_arguments, read_runs
from rlpipe.comparison.study import read_study
from rlpipe.comparison.verdicts import verdicts
from rlpipe.config.commands import LaunchOptions, StudyOptions
from rlpipe.config.sections import CompareConfig
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, as_path, warn
from rlpipe.studies.question import Question
from rlpipe.verdict import Verdict


def compare(
    *sources: str | os.PathLike[str] | Mapping[str, Any], baseline: str | None = None, **options: Any
) -> list[Verdict]:
    """Returns a verdict for each variant other than the baseline.

    Args:
        sources: Results, as for `rlpipe.report`, whose options it takes as well. Or one experiment, as a YAML file or
            a dict, which is then trained in rounds. That takes the arguments of `rlpipe.run`, and the keys of the
            `compare` section. With `max_seeds`, an experiment's folder is trained further too.
    """
    options["baseline"] = baseline
    if is_experiment(sources, options.get("max_seeds")):
        section = {
            f"compare.{key}": value
            for key in CompareConfig.model_fields
            if (value := options.pop(key, None)) is not None
        }
        experiment, overrides, variant, request = parse_arguments(sources[0], section, **options)
        return compare_experiment(experiment, overrides, variant, request)
    paths: Any = sources
    found, assumed = compare_results(paths, validate(StudyOptions, options))
    for sentence in assumed:
        warn(sentence)
    return found


def compare_experiment(
    experiment: Source, overrides: Overrides, variant: Variants, options: LaunchOptions
) -> list[Verdict]:
    """Trains in rounds. Whichever variants are picked, the baseline is among them."""
    runs = read_runs(experiment, overrides, None, options)
    specs, options, _, _ = runs
    question = Question.of(specs, options.out)
    question.require_answerable()
    judged = [arm.name for arm in question.plan.variants]
    if variant:
        picked = {spec.config.variant for spec in read_runs(experiment, overrides, variant, options).specs}
        judged = [name for name in judged if name in picked]
        if not judged:
            raise InputError("there is nothing to compare: --variant picks only the baseline.")
    driver = make_driver(runs, len(question.cells) * question.max_seeds)
    from rlpipe.studies.rounds import compare_in_rounds

    return driver.drive(compare_in_rounds(specs, question, judged, driver))


def compare_results(sources: Sequence[str], options: StudyOptions) -> tuple[list[Verdict], list[str]]:
    """Judges results that exist. Also returns what was assumed in reading them."""
    study = read_study(sources, options)
    if len(study.variants) < 2:
        advice = " ".join(study.omissions) or "Name the results of another, or label a source with LABEL=PATH."
        raise InputError(f"there is nothing to compare {study.variants[0]} with. {advice}")
    for omission in study.omissions:
        warn(omission)
    return verdicts(study), list(study.assumed)


def is_experiment(sources: Sequence[object], max_seeds: object = None) -> bool:
    """Returns whether `sources` is one experiment. A run's config.yaml stands for that run's results.

    A folder stands for its results, unless `max_seeds` asks for more of them.
    """

    def describes_runs(source: object) -> bool:
        if isinstance(source, str | os.PathLike) and (path := Path(source)).suffix.lower() in (".yaml", ".yml"):
            return not (path.name == "config.yaml" and path.with_name("run.json").exists())
        if isinstance(source, str | os.PathLike):
            return max_seeds is not None and as_path("each source", source).is_dir()
        return isinstance(source, Mapping)

    if len(sources) > 1 and any(map(describes_runs, sources)):
        raise InputError("compare takes one experiment to train, or results that exist, and not both.")
    return any(map(describes_runs, sources))

"""Keeps apart the runs of one variant that differ in more than their seed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rlpipe.config.differences import Difference
from rlpipe.rundir.identity import CodeDifference, Identity
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.run import Run

_LABELLED = 2  # of the differences between two parts of a variant


def split_unlike(runs: Sequence[Run], steps: int | None = None) -> list[Run]:
    """Gives each part of such a variant a name of its own, which says how it differs. Only `steps` of a run count."""
    identities = _identities_but_for_seeds(runs)
    labels: dict[int, list[str]] = {id(run): [] for run in runs}
    warnings: dict[str, str] = {}

    def split(group_of: Callable[[Run], object], any_game: bool) -> None:
        groups: dict[object, list[Run]] = {}
        for run in runs:
            if identities[id(run)].settings and (group := group_of(run)):
                groups.setdefault((group, run.variant, *labels[id(run)]), []).append(run)
        for members in groups.values():
            distinct = {id(identities[id(run)]): identities[id(run)] for run in members}
            recipes = [identity.recipe(steps, any_game=any_game) for identity in distinct.values()]
            label_of = dict(zip(distinct, _labels(recipes), strict=True))
            for run in members:
                if label := label_of[id(identities[id(run)])]:
                    labels[id(run)].append(label)
                    warnings[run.variant] = (
                        f"The runs of {run.variant} differ in more than their seeds, so they are shown apart. To make "
                        "them one variant, run its experiment with --overwrite-changed, or with --overwrite."
                    )

    # A label given to several sources states that they are one method, whatever they do on different games.
    split(lambda run: run.is_atari and run.experiment, any_game=True)
    split(lambda run: run.game, any_game=False)
    return [
        replace(run, variant=f"{run.variant} ({', '.join(label)})", warnings=(*run.warnings, warnings[run.variant]))
        if (label := labels[id(run)])
        else run
        for run in runs
    ]


def _identities_but_for_seeds(runs: Sequence[Run]) -> dict[int, Identity]:
    """Returns an identity for each run's `id`. Seeds share one object, which is then compared only once."""
    shared: dict[str, Identity] = {}
    identities = {}
    for run in runs:
        record = run.record or RunRecord()
        key = Identity.key_but_for_seed(record)
        if key not in shared:
            shared[key] = Identity.of(record)
        identities[id(run)] = shared[key]
    return identities


def _labels(recipes: Sequence[Identity]) -> list[str]:
    """Returns for each recipe what tells it from the others, or empty text if they are all the same."""
    kinds: list[list[Identity]] = []
    numbers: list[int] = []
    for recipe in recipes:
        if numbers and recipe in kinds[numbers[-1]]:
            numbers.append(numbers[-1])
            continue
        # Unknown fields match anything, so equality is not transitive.
        fits = (each for each, kind in enumerate(kinds) if not any(other.differences(recipe) for other in kind))
        numbers.append(number := next(fits, len(kinds)))
        if number == len(kinds):
            kinds.append([])
        if recipe not in kinds[number]:
            kinds[number].append(recipe)
    if len(kinds) == 1:
        return [""] * len(recipes)
    names = []
    for kind in kinds:
        found = [each for other in kinds for one in other for own in kind for each in one.differences(own)]
        names.append(", ".join(list(dict.fromkeys(map(_label, found)))[:_LABELLED]))
    if len(set(names)) < len(names):
        names = [f"{name}, part {number + 1}" for number, name in enumerate(names)]
    return [names[number] for number in numbers]


def _label(difference: Difference) -> str:
    separator = "@" if isinstance(difference, CodeDifference) else "="
    return f"{difference.key}{separator}{difference.after}"

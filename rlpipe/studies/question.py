"""Reads what an experiment asks: which variants it sets against which baseline, and on what terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rlpipe.config.commands import as_fraction
from rlpipe.config.document import Node
from rlpipe.config.experiment import MAX_RUNS, RunSpec, make_spec
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.config.merge import override
from rlpipe.config.schema import Config
from rlpipe.config.sections import default_baseline, read_compare
from rlpipe.errors import suggest
from rlpipe.rundir.plans import read_history, write_history
from rlpipe.scores.human import reference_scores
from rlpipe.verdict import Arm, Plan, RunKey
from rlpipe.verdict.history import History


@dataclass(frozen=True)
class Question:
    """Holds an experiment's terms, and the settings that its runs are made from.

    Attributes:
        plan: The terms, as a plan that has no looks yet. Its seeds are those that the user named, if any.
        cells: The settings of one seed, by variant and game.
        home: The experiment's folder.
        stored_baseline: The name of the stored runs that the baseline is to use.
    """

    plan: Plan
    cells: dict[tuple[str, str], RunSpec]
    home: Path
    max_seeds: int
    stored_baseline: str | None

    @classmethod
    def of(cls, specs: Sequence[RunSpec], out: Path) -> Self:
        settings = read_compare(specs[0].root)
        for spec in specs:
            if read_compare(spec.root) != settings:
                raise spec.root.nearest(("compare",)).origin.error(
                    "compare is for all variants. Move it to the top level."
                )
        cells = {(spec.config.variant, spec.config.env.rated_as): spec for spec in specs}
        arms = {
            variant: Arm(variant, tuple(sorted(game for name, game in cells if name == variant)), spec.config.steps)
            for (variant, _), spec in cells.items()
        }
        baseline = arms.pop(_baseline(specs, settings.baseline))
        seeds = tuple(dict.fromkeys(spec.config.seed for spec in specs))
        named = seeds != (Config.model_fields["seed"].default,)
        plan = Plan(baseline, tuple(arms.values()), settings.score, as_fraction(settings.margin), named=named)

        written = specs[0].root.get("compare", "max_seeds")
        is_the_users = written is not None and written.origin.folder != PRESET_FOLDER
        max_seeds = settings.max_seeds if is_the_users or len(seeds) < 2 else len(seeds)
        home = out / specs[0].config.name
        return cls(replace(plan, seeds=seeds if named else ()), cells, home, max_seeds, settings.stored_baseline)

    def spec(self, run: RunKey) -> RunSpec:
        return with_setting(self.cells[run.variant, run.game], "seed", run.seed)

    def require_answerable(self) -> None:
        root = next(iter(self.cells.values())).root
        if not self.plan.variants:
            raise root.origin.error("there is nothing to compare. Add variants, such as {baseline: {}, mine: {...}}.")
        for arm in self.plan.variants:
            shared = self.plan.shared_games(arm.name)
            if not shared:
                problem = f"{arm.name} and {self.plan.baseline.name} have no game in common"
                raise root.origin.error(f"{problem}, so they cannot be compared.")
            if len(shared) > 1 and not set(shared) & reference_scores().keys():
                problem = f"{', '.join(shared)} have no human scores, so they cannot be averaged"
                raise root.origin.error(f"{problem}. Compare on one at a time.")
        if (total := len(self.cells) * self.max_seeds) > MAX_RUNS:
            problem = (
                f"with {self.max_seeds:,} seeds this study makes up to {total:,} runs, and the limit is {MAX_RUNS:,}"
            )
            origin = root.nearest(("compare", "max_seeds")).origin
            raise origin.error(f"{problem}. Lower compare.max_seeds, or split the study up.")

    def record_terms(self) -> None:
        """Tells later reports how to judge what `rlpipe run` trains, unless they would do so anyway.

        A plan that has had an interim analysis stays as it is.
        """
        stored = read_history(self.home)
        names = sorted(arm.name for arm in (self.plan.baseline, *self.plan.variants))
        usual = Plan(replace(self.plan.baseline, name=default_baseline(names)), ())
        if not stored.has_looked and (stored.entries or usual.differences(self.plan)):
            history = History()
            history.add(replace(self.plan, seeds=(), named=False))
            write_history(self.home, history)


def with_setting(spec: RunSpec, key: str, value: object) -> RunSpec:
    root = override(spec.root, key, Node.of(value, spec.root.origin))
    config = make_spec(root).config
    config.variant = spec.config.variant  # which may be the name of a stored folder
    return replace(spec, config=config, root=root)


def _baseline(specs: Sequence[RunSpec], written: str | None) -> str:
    variants = list(dict.fromkeys(spec.config.variant for spec in specs))
    if written is None:
        return default_baseline(variants)
    for spec in specs:
        if written in (spec.config.variant, spec.stem):
            return spec.config.variant
    problem = f'compare.baseline: there is no variant "{written}". {suggest(written, variants)}'
    raise specs[0].root.nearest(("compare", "baseline")).origin.error(problem)

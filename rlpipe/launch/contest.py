"""Decides which variants an experiment sets against which baseline."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from rlpipe.config.sections import CompareConfig, default_baseline, read_compare
from rlpipe.config.sweep import RunSpec
from rlpipe.errors import suggest
from rlpipe.results.looks import FILE, Comparison


class Contest(NamedTuple):
    """Holds an experiment's `compare` section, with its variants. `home` is the experiment's folder."""

    home: Path
    variants: list[str]
    baseline: str
    max_seeds: int
    settings: CompareConfig

    @classmethod
    def of(cls, specs: Sequence[RunSpec], out: Path) -> Self:
        root, settings = specs[0].root, read_compare(specs[0].root)
        variants = list(dict.fromkeys(spec.config.variant for spec in specs))
        for spec in specs:
            if read_compare(spec.root) != settings:
                raise spec.root.nearest(("compare",)).origin.error(
                    "compare is for all variants. Move it to the top level."
                )
        baseline = default_baseline(variants)
        if settings.baseline is not None:
            named = [spec.config.variant for spec in specs if settings.baseline in (spec.config.variant, spec.stem)]
            if not named:
                advice = suggest(settings.baseline, variants)
                problem = f'compare.baseline: there is no variant "{settings.baseline}". {advice}'
                raise root.nearest(("compare", "baseline")).origin.error(problem)
            baseline = named[0]
        max_seeds = settings.max_seeds
        if "max_seeds" not in settings.model_fields_set:
            max_seeds = max(max_seeds, len({spec.config.seed for spec in specs}))
        return cls(out / specs[0].config.name, variants, baseline, max_seeds, settings)

    def comparison(self, stored: Comparison) -> Comparison:
        """Returns what the folder is to record. Any rounds that it has had stay on record."""
        own = {"baseline": self.baseline, "variants": self.variants}
        return stored.model_copy(update=own | {"margin": self.settings.margin, "score": self.settings.score})

    def record(self) -> None:
        """Tells later reports how to judge the runs, unless they would do so anyway."""
        comparison = self.comparison(Comparison.read(self.home))
        usual = Comparison(baseline=default_baseline(sorted(self.variants)), variants=self.variants)
        if len(self.variants) > 1 and (comparison != usual or (self.home / FILE).exists()):
            comparison.write(self.home)

"""Picks variants and gives them labels, as `--variant NAME=LABEL` asks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rlpipe.errors import InputError, suggest
from rlpipe.sources.run import Run


def read_labels(wanted: Sequence[str], variants: Iterable[str]) -> dict[str, str]:
    """Returns the label of each wanted variant, in their order. If none is named, all are wanted."""
    names = list(dict.fromkeys(variants))
    labels = {}
    for text in wanted or names:
        # A name may hold "=" too, so the longest that fits is the one.
        if not (fitting := [name for name in names if f"{text}=".startswith(f"{name}=")]):
            raise InputError(f'there is no variant "{text}". {suggest(text.rpartition("=")[0] or text, names)}')
        name = max(fitting, key=len)
        labels[name] = text[len(name) + 1 :] or name
    return labels


def labelled(runs: Sequence[Run], labels: Mapping[str, str]) -> list[Run]:
    """Returns the runs of the variants that have a label, under it and in that order."""
    if twice := [label for label, count in Counter(labels.values()).items() if count > 1]:
        raise InputError(f'two variants would be labelled "{twice[0]}". To join them, give their paths one LABEL=.')
    return [replace(run, variant=label) for name, label in labels.items() for run in runs if run.variant == name]

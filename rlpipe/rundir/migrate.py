"""Reads formats 1 and 2 as format 3. No other module knows of them.

Files are migrated as they are read, so a read-only folder opens. They are rewritten only when the run goes on.
"""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.config.document import Node
from rlpipe.config.experiment import read_experiment
from rlpipe.config.games import game_of_id
from rlpipe.config.layers import load
from rlpipe.config.merge import override, without
from rlpipe.config.schema import DEFAULT_CONDITION, Config
from rlpipe.errors import InputError
from rlpipe.rundir.fingerprint import meaning_of, words_of
from rlpipe.rundir.record import OWN_FILE, RunRecord
from rlpipe.system.secrets import hide_all

# The options under which each built-in preprocessor does what it did in format 1.
_EARLIER_BEHAVIOUR: dict[str, dict[str, Any]] = {
    "count_bonus": {"coarse": False},
    "e3b": {"normalize": False},
    "life_penalty": {"when": "return_ends"},
    "re3": {"normalize": False},
    "scale_obs": {"low": 0.0, "high": 255.0},
    "standardize_obs": {"floor": None, "measure_range": False},
}
# The options that the first runs of format 1 lack.
_ADAM = {"type": "adam", "betas": [0.9, 0.999], "weight_decay": 0, "amsgrad": False, "maximize": False}
_LATER_OPTIONS: dict[str, dict[str, Any]] = {
    "recurrent_q": {"optimizer": _ADAM | {"decoupled_weight_decay": False}},
    "ppo": {
        "optimizer": _ADAM | {"decoupled_weight_decay": False},
        "entropy_schedule": "constant",
        "inverse_weight": 0.0,
        "augmentation": "drac",
        "drac_weight": 0.1,
        "bonus_stream": None,
    },
}

_ADDED_IN_FORMAT_2 = {"value_lambda": None, "value_gain": 1, "prediction_weight": 0, "dead_zone": 0}


def migrate_record(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the contents of `folder`'s run.json in today's format."""
    if record["format"] < 2:
        record = _record_from_format_1(record, folder)
    if record["format"] < 3:
        record = _record_from_format_2(record)
    return record


def _record_from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    record = record | {"format": 3}
    record.pop("kept_options", None)
    if not record.get("settings"):
        return record
    settings = record["settings"] = hide_all(record["settings"])
    if settings["env"].get("game") and "noops_first" not in settings["env"]:  # FIRE came before the no-ops
        settings["env"]["noops_first"] = False
        record["protocol"] = _with_fire_first(record.get("protocol"))
    record["follows_budget"] = _may_follow_budget(settings["learner"], record.get("uses_clock", False))
    # These records do not say which of their options have the default, and earlier ones lack these.
    for key, options in [("learner", settings["learner"]), *_stages(settings)]:
        record.setdefault("defaults", []).extend(f"{key}.{name}" for name in _at_first_default(options))
    return record


def _may_follow_budget(learner: dict[str, Any], uses_clock: bool) -> bool:
    """Nothing recorded whether a learner of the user's read `task.steps`."""
    if learner.get("anneal_steps"):
        return False
    schedules = [value for option, value in learner.items() if option.endswith("_schedule")]
    return uses_clock or learner["type"] not in _LATER_OPTIONS or any(value != "constant" for value in schedules)


def as_in_stored_digests(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns settings without the later options that change nothing, so that stored digests still fit."""
    settings = copy.deepcopy(settings)
    if not settings.get("env", {}).get("noops_first", True):
        del settings["env"]["noops_first"]
    if settings.get("env", {}).get("max_pool") is not False:
        settings.get("env", {}).pop("max_pool", None)
    for options in [settings.get("learner", {}), *(stage for _, stage in _stages(settings))]:
        for name in _at_first_default(options):
            del options[name]
    return settings


def in_one_spelling(stage: dict[str, Any]) -> dict[str, Any]:
    """Returns a stage's settings, with the presets' earlier spelling of an option as today's."""
    if stage["type"] == "standardize_obs" and stage.get("epsilon"):  # a floor that does not follow the range
        return stage | {"floor": stage["epsilon"], "epsilon": None, "measure_range": False}
    return stage


def _stages(settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [(f"preprocessors.{position}", stage) for position, stage in enumerate(settings.get("preprocessors") or ())]


def _at_first_default(options: dict[str, Any]) -> list[str]:
    return [name for name, value in _ADDED_IN_FORMAT_2.items() if name in options and options[name] == value]


def _with_fire_first(protocol: str | None) -> str | None:
    """Returns the label that a protocol has today, given the label that it had while FIRE came before the no-ops."""
    if protocol is None or "noops_first" in protocol or "fire_reset=false" in protocol:
        return protocol
    if not protocol.startswith("classic") and "fire_reset=true" not in protocol:
        return protocol
    return f"{protocol}, noops_first=false" if " with " in protocol else f"{protocol} with noops_first=false"


def _record_from_format_1(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    record = {key: value for key, value in record.items() if value is not None}
    copies, code = record.pop("plugins", {}), record.pop("code", None)
    settings = record.get("settings") or _settings_of_config(folder)
    if settings:
        for position, option, value in _earlier_behaviour(settings):
            settings["preprocessors"][position][option] = value
        if settings.pop("tensorboard", False):
            settings["loggers"] = _with_tensorboard(settings.get("loggers"))
        settings["learner"] = _LATER_OPTIONS.get(settings["learner"]["type"], {}) | settings["learner"]
        record |= {"settings": settings}
        if code is None:
            code = dict(_digests_of_copies(settings, copies, folder))
    return record | {
        "format": 2,
        "code": {key: {OWN_FILE: digest} for key, digest in (code or {}).items()},
        "files": {name: {"sha256": digest} for name, digest in copies.items()},
        "budgets": [{"start": 0, "steps": record["steps"]}] if "steps" in record else [],
    }


def migrate_config(root: Node) -> Node:
    """Returns a run's config.yaml with the settings that it needs in order to mean what it meant when written."""
    settings = root.plain()
    for position, option, value in _earlier_behaviour(settings):
        root = override(root, f"preprocessors.{position}.{option}", Node.of(value, root.origin))
    env = settings.get("env")
    if isinstance(env, dict) and env.get("game") and "noops_first" not in env:
        root = override(root, "env.noops_first", Node.of(False, root.origin))
    if settings.get("tensorboard"):
        root = override(root, "loggers", Node.of(_with_tensorboard(settings.get("loggers")), root.origin))
    return without(root, "tensorboard")


def _with_tensorboard(loggers: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    return [*(each for each in loggers or () if each["type"] != "tensorboard"), {"type": "tensorboard"}]


def _earlier_behaviour(settings: dict[str, Any]) -> Iterator[tuple[int, str, Any]]:
    """Yields the stage's position, the option and the value that stored settings need in order to mean what they did.

    Stored settings have every option written out, so those of later formats than 1 need none.
    """
    stages = settings.get("preprocessors")
    for position, stage in enumerate(stages if isinstance(stages, list) else []):
        for option, value in _EARLIER_BEHAVIOUR.get(_built_in_name(stage), {}).items():
            if option not in stage:
                yield position, option, value


def migrate_evaluation(entry: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    """Returns an entry of a run's eval.json with today's label of its protocol, and with the name of its condition."""
    fires_first = record.settings and record.settings["env"].get("noops_first") is False
    changed_env = (entry.get("changes") or {}).get("env", {})
    if fires_first and "noops_first" not in changed_env:
        entry = entry | {"protocol": _with_fire_first(entry.get("protocol"))}
    if entry.get("condition"):
        return entry
    protocol = entry.get("protocol")  # the first entries name only this
    if protocol and protocol != record.protocol:
        return entry | {"condition": f"protocol={protocol.split()[0]}"}
    return entry | {"condition": DEFAULT_CONDITION}


def migrate_plans(values: dict[str, Any], records: Iterable[RunRecord]) -> dict[str, Any]:
    """Returns the contents of a compare.json in today's format. `records` are those of its experiment's runs.

    Format 2 had one plan, without its games and steps. Its margin was in other units, so it gets the default.
    """
    if "format" in values:
        return values
    records = list(records)
    baseline = values["baseline"]

    def arm(name: str) -> dict[str, Any]:
        own = [record for record in records if record.variant == name]
        own = own or [record for record in records if record.variant == baseline]
        games = sorted({game_of_id(record.game) or record.game for record in own})
        return {"name": name, "games": games, "steps": own[0].steps if own else None}

    def reached(name: str) -> int:
        ended = (record for record in records if record.state == "finished" or record.has_diverged)
        counts = Counter(record.seed for record in ended if record.variant == name)
        whole = [counts[seed] >= len(arm(name)["games"]) > 0 for seed in values["seeds"]]
        return max((seeds for seeds, _ in values["looks"] if whole[seeds - 1]), default=0)

    names = [name for name in values["variants"] if name != baseline]
    plan = {"baseline": arm(baseline), "variants": list(map(arm, names))}
    plan |= {key: values[key] for key in ("score", "seeds", "looks")}
    entry = {"plan": plan, "reached": {name: reached(name) for name in names if reached(name)}}
    return {"entries": [entry], "current": dict.fromkeys(names, 0)}


def migrate_rows(rows: dict[str, Any]) -> dict[str, Any]:
    """Returns stored rows of the buffer with all of today's fields. Only the newest rollout's lost lives are read."""
    return {"life_lost": rows["valid"].new_zeros(rows["valid"].shape)} | rows


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint or a milestone in today's format, which keeps what the chain saves in one place.

    The chain's attributes also stay among the learner's, which ignores them, since the digest depends on their order.
    """
    if "chain" in checkpoint:
        return checkpoint
    attributes = checkpoint.get("attributes", {})
    helpers = checkpoint.get("helpers", {})
    of_chain = {name for name in helpers if name.startswith("chain.") or name.endswith("/optimizer")}
    fraction = checkpoint.get("clock", {}).get("fraction", 0.0)  # format 1 had no clock
    chain = {
        "attributes": {
            name.removeprefix("chain."): value for name, value in attributes.items() if name.startswith("chain.")
        },
        "helpers": {name.removeprefix("chain."): helpers[name] for name in of_chain},
        "clock": {"step": checkpoint["step"], "fraction": fraction},
        "seed": None,
        "is_warm": True,
        "last_flags": {},
        "filters": {},
    }
    migrated = checkpoint | {
        "chain": chain,
        "attributes": attributes,
        "helpers": {name: state for name, state in helpers.items() if name not in of_chain},
    }
    if "collectors" in checkpoint:
        migrated["collectors"] = [_migrate_collector(collector) for collector in checkpoint["collectors"]]
    return migrated


def _migrate_collector(collector: dict[str, Any]) -> dict[str, Any]:
    interval = collector["state"].new_tensor(8000).long()  # at which the environments of format 1 were reseeded
    changes = {
        "tail": migrate_rows(collector["tail"]),
        "groups": [{"interval": interval} | group for group in collector["groups"]],
    }
    return {"filtered": {}, "filter_states": {}} | collector | changes


def _built_in_name(stage: dict[str, Any]) -> str:
    """Returns a stage's registered name, also where it is written as rlpipe_preprocessors.NAME:Class."""
    return str(stage.get("type")).removeprefix("rlpipe_preprocessors.").partition(":")[0]


def _settings_of_config(folder: Path) -> dict[str, Any] | None:
    with suppress(InputError):
        config = read_experiment(migrate_config(load(folder / "config.yaml")))[0].config
        for reference in config.references():
            if parts := plugins.split_file_name(reference.name):
                reference.rename(f"plugins/{Path(parts[0]).name}:{parts[1]}")
        return config.model_dump(mode="json")
    return None


def _digests_of_copies(settings: dict[str, Any], copies: dict[str, str], folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the digest of each copied plugin. A copy that has been edited since gets a digest that no code has."""
    for reference in Config.of(settings).references():
        if parts := plugins.split_file_name(reference.name):
            source = plugins.read_source(folder / parts[0])
            recorded = copies.get(Path(parts[0]).name)
            digest = meaning_of(source, words_of(parts[1], json.dumps(reference.options, default=str))).digest
            intact = recorded in (None, hashlib.sha256(source).hexdigest())
            yield ".".join(map(str, reference.key)), digest if intact else str(recorded)

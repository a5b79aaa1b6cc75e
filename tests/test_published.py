"""The committed runs are those that the manual describes, and that today's experiment files would repeat."""

import importlib
import re
from statistics import fmean

import pytest
import torch
from ruamel.yaml import YAML

import rlpipe
from rlpipe.config.components import settings_at_default
from rlpipe.config.experiment import read_experiment
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.plans import read_history
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.load import read_sources
from rlpipe.sources.stored import read_stored_runs
from rlpipe.train.build import assemble
from support import ROOT, rows

PUBLISHED = ROOT / "results" / "published"
SUITE = ("atari100k", "atari100k_fire_first")
STUDIES = sorted(table.parent.name for table in PUBLISHED.glob("*/runs.csv"))


def runs_of(study):
    return read_stored_runs(PUBLISHED / study / "runs.csv").runs


def experiment_of(study):
    return "atari100k" if study in SUITE else study


def final_score(run):
    """Returns the score of its evaluation as it was trained, or else that of its training."""
    if run.eval_entries:
        (played,) = (entry for entry in run.eval_entries if entry["condition"] == "default")
        return fmean(played["scores"])
    late = run.episodes["score"][run.episodes["step"] > 0.9 * run.end]
    return late.mean() if len(late) else run.episodes["score"][-1]


def place_in_the_manual(study, run):
    """Returns the lines of the manual that are about this run: of its section, those that name its seed or game."""
    study = experiment_of(study)
    page = (ROOT / "docs/evidence/scores.md").read_text().replace("\N{MINUS SIGN}", "-")
    sections = re.split(r"\n#+ ", page)
    lines = [line for section in sections if f"experiments/{study}.yaml" in section for line in section.split("\n")]
    labels = {
        "pong": run.seed,
        "atari100k": ".?".join(run.game.replace("_", "")),
        "ablation": f"{run.game.replace('_', ' ')} . `{run.variant}`",
    }
    if study == "breakout_standard":
        return [line for line in lines if "last tenth" in line]
    label = labels.get(study, rf"\[{study}\]")
    return [line for line in lines if re.match(rf"\| {label}", line, re.IGNORECASE)]


@pytest.mark.parametrize("study", sorted(set(STUDIES) - {"atlas", "atlas_confirmed", "breakout", "coarse", "mirror"}))
def test_the_manual_gives_each_runs_score_in_that_runs_row(study):
    assert runs_of(study)
    for run in runs_of(study):
        quoted = re.findall(r"-?\d+\.\d\d\b", " ".join(place_in_the_manual(study, run)))
        assert f"{final_score(run):.2f}" in quoted, run.name


def test_the_tables_are_those_that_make_figures_builds(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = importlib.import_module("score_tables")
    files = tables.rebuilt_files()
    for path, text in files.items():
        assert path.read_text(encoding="utf-8") == text
    assert set(re.findall(r"<!-- table: (\w+) -->", "".join(files.values()))) == set(tables.TABLES)


@pytest.mark.parametrize("page", ["README.md", "docs/start/first-preprocessor.md"])
def test_the_idea_that_a_page_shows_is_the_one_that_was_screened(page):
    for file in ("coarse.py", "coarse.yaml"):
        assert (ROOT / "experiments" / file).read_text() in (ROOT / page).read_text()


def test_the_readmes_verdict_is_decided_and_rests_on_the_baseline_that_a_user_gets():
    (verdict,) = rlpipe.compare(PUBLISHED / "coarse")
    assert verdict.verdict != "undecided" and str(verdict) in (ROOT / "README.md").read_text()
    (copy,) = (PUBLISHED / "coarse").glob("stored-*.csv")
    assert copy.read_text() == (PRESET_FOLDER / "screen.csv").read_text()


def test_the_atlas_quotes_every_verdict_and_names_every_idea():
    page = (ROOT / "docs/evidence/atlas.md").read_text()
    verdicts = rlpipe.compare(PUBLISHED / "atlas")
    assert verdicts and all(str(verdict) in page for verdict in verdicts)
    assert all(f"experiments/atlas/{file.name}" in page for file in ROOT.glob("experiments/atlas/*.yaml"))


@pytest.mark.parametrize(("study", "baseline"), [("atlas", "screen.csv"), ("atlas_confirmed", "confirm.csv")])
def test_each_idea_of_the_atlas_is_judged_alone_against_the_baseline_that_a_user_gets(study, baseline):
    entries = read_history(PUBLISHED / study).entries
    assert entries
    for entry in entries:
        assert len(entry.plan.variants) == 1 and not entry.plan.rivals
        assert (PUBLISHED / study / entry.plan.stored).read_text() == (PRESET_FOLDER / baseline).read_text()


@pytest.mark.parametrize("file", sorted(ROOT.glob("experiments/atlas_confirmed/*.yaml")), ids=lambda file: file.stem)
def test_an_idea_is_confirmed_as_it_was_screened(file):
    screened = ROOT / "experiments/atlas" / file.name.replace("_confirmed", "")
    assert YAML().load(file)["variants"] == YAML().load(screened)["variants"]


def test_the_confirmed_ideas_are_the_screens_two_best_two_in_the_middle_and_two_worst():
    screened = sorted(rlpipe.compare(PUBLISHED / "atlas"), key=lambda verdict: verdict.change, reverse=True)
    ranked = [verdict.variant for verdict in screened]
    runs = {verdict.variant: verdict.runs for verdict in rlpipe.compare(PUBLISHED / "atlas_confirmed")}
    assert len(ranked) == 12
    assert runs == dict.fromkeys(ranked[:2], 16) | dict.fromkeys([*ranked[5:7], *ranked[-2:]], 8)


def test_the_manual_says_how_well_the_screen_predicted(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    pairs = importlib.import_module("atlas_confirmed").paired_verdicts()
    page = (ROOT / "docs/evidence/atlas.md").read_text().replace("\N{MINUS SIGN}", "-")

    same_sign = sum(screened.change * confirmed.change > 0 for screened, confirmed in pairs)
    for text in (page, (ROOT / "README.md").read_text()):
        assert f"{same_sign} of {len(pairs)} ideas" in text

    best = fmean(confirmed.change for _, confirmed in pairs[:2])
    worst = fmean(confirmed.change for _, confirmed in pairs[-2:])
    assert best > worst
    assert f"the two best average {best:+.0%} and the two worst {worst:+.0%}" in page

    for screened, confirmed in pairs:
        assert confirmed.verdict == "undecided"
        assert confirmed.change_low < screened.change < confirmed.change_high


def test_the_shipped_scores_of_sprint2_are_those_of_its_committed_evaluations():
    shipped = rlpipe.load_results("published:sprint2")
    played = {(run.game, run.seed): final_score(run) for study in SUITE for run in runs_of(study)}
    assert len(played) == 26 * 2
    listed = zip(shipped["game"], shipped["seed"], shipped["score"], strict=True)
    assert {(game, int(seed)): score for game, seed, score in listed} == pytest.approx(played, abs=0.005)


def test_the_shipped_scores_have_the_classic_start_where_fire_first_gives_another_game():
    runs = read_sources(["published:sprint2"])
    classic = sorted(run.game for run in runs if run.protocol == "classic")
    assert classic == sorted(2 * ["alien", "breakout", "jamesbond", "krull", "private_eye"])
    assert {run.protocol for run in runs} == {"classic", "classic with noops_first=false"}


def test_the_shipped_scores_stay_apart_from_a_variant_of_their_name():
    found = rlpipe.load_results(f"sprint2={PUBLISHED / 'pong'}", "published:sprint2")
    assert set(found["variant"]) == {"sprint2", "published/sprint2"}


@pytest.mark.parametrize("study", STUDIES)
def test_no_experiment_or_preset_has_changed_since_its_runs(study, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    files = [*ROOT.glob(f"experiments/{experiment_of(study)}.yaml"), *ROOT.glob(f"experiments/{study}/*.yaml")]
    configs = [spec.config for file in files for spec in read_experiment(file)]
    games = {(config.variant, config.env.game) for config in configs}
    variants = {
        config.variant: assemble(config, torch.device("cpu")).config
        for config in {each.variant: each for each in configs}.values()
    }
    for run in runs_of(study):
        then = run.record
        today = variants[then.variant]
        now = RunRecord(settings=today.model_dump(mode="json"), defaults=settings_at_default(today))
        assert (then.variant, then.settings["env"]["game"]) in games and then.steps == today.steps
        found = Identity.of(then).recipe(any_game=True).differences(Identity.of(now).recipe(any_game=True))
        assert {difference.key for difference in found} <= {"env.noops_first"}  # the manual states this


def test_the_preset_sprint2_trains_with_all_its_parts():
    short = {"env": {"game": "breakout", "num_envs": 4}, "steps": 1024, "warmup_steps": 32}
    (run,) = rlpipe.run({"extends": "sprint2", **short})
    last = rows(run / "metrics.csv")[-1]
    assert float(last["inverse_loss"]) > 0 and float(last["prediction_loss"]) > 0
    assert -1 < float(last["adaptive_life_penalty/bonus"]) < 0 < float(last["adaptive_life_penalty/cost"]) <= 1


def test_the_preset_sprint_trains_with_all_its_parts():
    short = {"env": {"game": "breakout", "num_envs": 2}, "steps": 256, "warmup_steps": 32, "learner": {"minibatch": 64}}
    (run,) = rlpipe.run({"extends": "sprint", **short})
    first, last = rows(run / "metrics.csv")
    assert float(last["inverse_loss"]) > 0 > float(first["life_penalty/bonus"])
    assert float(last["entropy_weight"]) == pytest.approx(float(first["entropy_weight"]) / 2)

"""A study's plan is fixed at its first look, whatever happens to its file and its folders afterwards."""

import json
import shutil
from pathlib import Path

import pytest

import rlpipe
from support import cli
from support.studies import ALIKE, folder, paying, seeds, write_study

PAIR = {"baseline": {}, "mine": ALIKE}
TWO = {"max_seeds": 2}


def compare(*sources, **options):
    return rlpipe.compare(*sources, **options, **({"quiet": True} if sources[0].endswith(".yaml") else {}))


def plans(name="study"):
    return [entry["plan"] for entry in json.loads(Path("results", name, "compare.json").read_text())["entries"]]


def test_a_variant_that_is_removed_from_the_file_still_counts():
    before = compare(write_study(PAIR | {"other": ALIKE, "third": ALIKE}, compare=TWO))[0]
    shutil.rmtree("results/study/third")
    assert compare(write_study(PAIR, compare=TWO)) == [before]
    assert compare(write_study(PAIR, "alone", compare=TWO))[0].high < before.high


def test_a_variant_that_is_added_gets_a_plan_of_its_own_and_the_earlier_ones_count_against_it():
    (before,) = compare(write_study(PAIR, compare=TWO))
    result = cli("compare", write_study(PAIR | {"later": paying(3)}, compare=TWO))
    assert "differs in the variants. It judges later on fresh seeds, from 3 on." in result.stdout
    assert (seeds("baseline"), seeds("mine"), seeds("later")) == ([1, 2], [1, 2], [3, 4])
    assert compare("results/study")[0] == before and plans()[1]["rivals"] == ["mine"]


@pytest.mark.parametrize(
    ("change", "term"),
    [
        ({"steps": 128, "compare": {"max_seeds": 3}}, "the steps"),
        ({"compare": TWO | {"score": "auc"}}, "the score"),
        ({"compare": TWO | {"margin": "1%"}}, "the margin"),
        ({"compare": TWO | {"baseline": "mine"}}, "the baseline"),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out, since the latest plan")
def test_changing_a_term_starts_a_new_plan_on_fresh_seeds_and_keeps_the_old_one(change, term):
    (first,) = compare(write_study(PAIR, compare=TWO))
    (old,) = plans()
    printed = cli("compare", write_study(PAIR, **change)).stdout
    assert printed.index(f"differs in {term}") < printed.index("Training")
    assert plans()[0] == old and min(plans()[1]["seeds"]) == 3
    (second,) = compare("results/study")
    assert str(second) in printed and second.runs == change["compare"]["max_seeds"]

    back = cli("compare", write_study(PAIR, compare=TWO)).stdout
    assert "Training" not in back and len(plans()) == 2
    assert compare("results/study")[0].change_low == first.change_low


def test_adding_a_game_starts_a_new_plan():
    tiny = {"extends": "sprint2", "env": {"num_envs": 1, "max_frames": 60}, "steps": 16, "warmup_steps": 2}
    tiny |= {
        "learner": {"rollout": 16, "minibatch": 16, "epochs": 1},
        "variants": PAIR,
        "compare": TWO,
        "name": "study",
    }
    rlpipe.compare(tiny | {"sweep": {"env.game": ["pong"]}}, quiet=True)
    (found,) = rlpipe.compare(tiny | {"sweep": {"env.game": ["pong", "boxing"]}}, quiet=True)
    assert [plan["seeds"] for plan in plans()] == [[1, 2], [3, 4]] and found.runs == 4
    assert "It has also been judged under 1 other plan, each with a 5% chance of its own." in found.notes


def test_a_plan_that_has_had_no_look_is_replaced():
    assert cli("compare", write_study({"baseline": {}, "mine": paying(3, fault="raise", fault_at=25)})).exit_code == 1
    compare(write_study(PAIR, compare=TWO | {"score": "auc"}), overwrite="changed")
    assert [(plan["score"], plan["seeds"]) for plan in plans()] == [("auc", [1, 2])] and seeds("mine") == [1, 2]


def test_replacing_only_the_baseline_starts_a_new_plan():
    compare(write_study(PAIR, compare=TWO))
    printed = cli("compare", write_study(PAIR | {"baseline": paying(3)}, compare=TWO), "--overwrite-changed").stdout
    assert "differs in the baseline" in printed and seeds("mine") == [1, 2, 3, 4]


@pytest.mark.parametrize("variant", ["baseline", "mine"])
def test_a_deleted_seed_is_trained_again_and_no_other_takes_its_place(variant):
    before = compare(study := write_study(PAIR, compare={"max_seeds": 3}))
    shutil.rmtree(folder(variant, 2))
    (without,) = compare("results/study")
    assert without.verdict == "undecided" and f"needs a score of {variant}/" in str(without)
    assert compare(study) == before and seeds(variant) == [1, 2, 3]


def test_a_copy_of_a_seed_counts_once():
    rlpipe.run(write_study(PAIR, sweep={"seed": [1, 2]}), quiet=True)
    before = compare("results/study")
    for variant in PAIR:
        shutil.copytree(folder(variant, 2), folder(variant, 2).with_name("seed-3"))
    with pytest.warns(UserWarning, match="seed-3 is a copy of .*seed-2, and counts once"):
        assert compare("results/study") == before
    (found,) = compare(write_study(PAIR), max_seeds=3)
    assert found.runs == 3 and plans()[0]["seeds"] == [1, 2, 4]


def test_a_named_seed_starts_seeds_that_are_trained_and_judged_alone():
    compare(study := write_study(PAIR, compare=TWO))
    (fresh,) = compare(study, overrides={"seed": 101})
    (alone,) = compare(study, overrides={"seed": 101}, out="elsewhere")
    assert seeds("baseline") == seeds("mine") == [1, 2, 101, 102]
    assert (fresh.baseline_runs, fresh.low, fresh.high) == (2, alone.low, alone.high)


def test_a_list_of_seeds_is_all_that_is_trained_and_can_grow():
    def listing(*numbers):
        values = json.loads(Path(write_study(PAIR, sweep={"seed": numbers})).read_text())
        return values | {"compare": {"margin": "0.1%"}, "name": "study"}

    rlpipe.compare(listing(7, 3), quiet=True)
    assert seeds("mine") == [3, 7]
    rlpipe.compare(listing(7, 3, 20), quiet=True)
    assert [plan["seeds"] for plan in plans()] == [[7, 3, 20]]
    with pytest.raises(rlpipe.InputError, match="an earlier plan has looked at the seeds 3, 20"):
        rlpipe.compare(listing(3, 20), quiet=True)


def test_seeds_that_could_not_be_pooled_are_refused_before_training():
    rlpipe.run(write_study(PAIR, sweep={"seed": [1, 2]}), quiet=True)
    result = cli("compare", write_study(PAIR, sweep={"seed": [1, 2, 3]}, steps=128))
    assert result.exit_code == 2 and "would differ in more than their seeds" in result.stderr
    assert seeds("mine") == [1, 2]


def test_all_finished_runs_of_the_baseline_count_and_stay_with_the_study():
    rlpipe.run(write_study({"plain": {}}, "earlier", sweep={"seed": [5, 6, 7, 8, 9]}), quiet=True)
    rlpipe.run(write_study({"plain": paying(2)}, "unlike", sweep={"seed": [11, 12]}), quiet=True)
    printed = cli("compare", write_study({"baseline": {}, "mine": paying(3)}, compare=TWO)).stdout
    assert "Round 1 of at most 1: 2 runs of mine." in printed and seeds("baseline") == [5, 6, 7, 8, 9]
    shutil.rmtree("results/earlier")
    (found,) = compare("results/study")
    assert (found.verdict, found.runs, found.baseline_runs) == ("better", 2, 5)


def test_each_experiment_is_judged_by_its_own_plan():
    first = compare(write_study({"baseline": {}, "a": paying(3)}, "first", compare=TWO))
    second = compare(
        write_study({"b": ALIKE, "old": {}}, "second", {"baseline": "old", "margin": "50%", "score": "auc"})
    )
    together = compare("results")
    assert [(verdict.variant, verdict.baseline) for verdict in together] == [("a", "baseline"), ("b", "old")]
    assert together == [*first, *second] and second[0].verdict == "equivalent"


def test_a_reused_baseline_is_not_judged_against_its_own_copy():
    rlpipe.run(write_study({"plain": {}}, "earlier", sweep={"seed": [1, 2]}), quiet=True)
    planned = compare(write_study(PAIR, compare=TWO))
    assert compare("results") == planned


@pytest.mark.parametrize("flags", [["--margin", "50%"], ["--score", "auc"], ["--baseline", "mine"], ["--last", "1"]])
def test_judging_results_on_other_terms_says_so_and_changes_no_plan(flags):
    compare(write_study(PAIR, compare=TWO))
    before = Path("results/study/compare.json").read_bytes()
    assert "not the planned verdict" not in cli("compare", "results/study", "--margin", "0.1%").stdout
    assert "This is not the planned verdict" in cli("compare", "results/study", *flags).stdout
    assert Path("results/study/compare.json").read_bytes() == before


def test_folders_without_their_plan_say_so_and_a_damaged_plan_is_refused():
    compare(write_study(PAIR, compare=TWO))
    for variant in PAIR:
        shutil.copytree(f"results/study/{variant}", f"sent/{variant}")
    assert "This is not the planned verdict" in cli("compare", "sent").stdout
    Path("results/study/compare.json").write_text('{"format": 3, "entries": [], "current": {"mine": 0}}')
    assert "compare.json is damaged" in cli("compare", "results/study").stderr


def test_seeds_that_are_added_by_hand_do_not_enter_the_planned_verdict():
    (before,) = compare(study := write_study(PAIR, compare=TWO))
    rlpipe.run(study, overrides={"seed": 3}, quiet=True)
    (after,) = compare("results/study")
    assert (after.runs, after.low) == (2, before.low) and "did not take 1 other run" in str(after)


def test_experiments_without_rounds_are_each_judged_by_their_own_score():
    for name, score in (("first", "auc"), ("second", "last_half")):
        rlpipe.run(write_study({"baseline": {}, "mine": paying(2)}, name, {"score": score}, sweep={"seed": [1, 2]}))
    alone = [compare(f"results/{name}")[0].change_low for name in ("first", "second")]
    assert [verdict.change_low for verdict in compare("results")] == alone and alone[0] != alone[1]


@pytest.mark.filterwarnings("ignore:Left out, since the latest plan")
def test_shorter_runs_from_before_the_plan_are_not_extended_and_do_not_count():
    rlpipe.run(write_study(PAIR, sweep={"seed": [1, 2]}), quiet=True)
    (found,) = compare(write_study(PAIR, compare=TWO, steps=128))
    assert (found.variant, found.steps, plans()[0]["seeds"]) == ("mine", 128, [3, 4])

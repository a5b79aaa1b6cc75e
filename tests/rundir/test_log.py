"""A run's own logs, after people have had them."""

import csv
import shutil
from pathlib import Path

import pytest

import rlpipe
from rlpipe.errors import ResultWarning
from rlpipe.train.loop import Trainer
from support import TINY_CARTPOLE, cli, outcome, rows, settings

VALUES = settings(TINY_CARTPOLE, steps=640, learner__anneal_steps=1280)


def resave(path, delimiter=",", encoding="utf-8", quoting=csv.QUOTE_MINIMAL, notes=False):
    """Sorted by its last column but one, with its columns reversed and no newline at the end."""
    table = sorted(rows(path), key=lambda row: -float(row.get("score") or row["entropy"]))
    names = [*reversed(table[0]), *["my notes"] * notes]
    cells = [[row.get(name, "good").replace(".", "," if delimiter == ";" else ".") for name in names] for row in table]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([names, *cells])
        file.truncate(file.tell() - (4 if "16" in encoding else 2))


def scores(folder):
    found = [rlpipe.load_results(folder, table=table) for table in ("episodes", "metrics")]
    return [{name: column.tolist() for name, column in each.items()} for each in found], cli("status", folder).stdout


@pytest.mark.parametrize(
    "style",
    [
        {"notes": True},
        {"delimiter": ";", "encoding": "utf-8-sig"},
        {"delimiter": "\t", "encoding": "utf-16", "quoting": csv.QUOTE_ALL},
    ],
)
def test_a_resaved_log_gives_the_same_scores_and_resumes_the_same(style):
    (folder,) = rlpipe.run(VALUES)
    before = scores(folder)
    for name in ("episodes.csv", "metrics.csv"):
        resave(folder / name, **style)
    assert scores(folder) == before
    resumed, twin = (outcome(rlpipe.run(settings(VALUES, steps=768), out=out)[0]) for out in ("results", "twin"))
    for name in ("episodes.csv", "metrics.csv"):
        assert {row.pop("my notes", None) for row in resumed[name]} == ({"good", ""} if "notes" in style else {None})
    assert resumed == twin


def test_a_log_that_is_saved_over_during_training_loses_nothing(monkeypatch):
    log, update = Path("results/experiment/default/CartPole-v1/seed-1/episodes.csv"), Trainer.update
    twin = outcome(rlpipe.run(VALUES, out="twin")[0])

    def meddling(trainer):
        if trainer.step == 320:
            log.write_text("score;step\n1;2\n")
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", meddling)
    found = outcome(rlpipe.run(VALUES)[0])
    assert found.pop("episodes.edited.csv") == [{"score;step": "1;2"}] and found == twin


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    return rlpipe.run(settings(VALUES, steps=1280, sweep={"seed": [1, 2]}), out=tmp_path_factory.mktemp("runs"))[
        0
    ].parents[3]


@pytest.mark.parametrize("kept", [slice(0, 0), slice(0, 3), None], ids=["emptied", "cut", "deleted"])
def test_a_log_that_has_lost_rows_is_named(kept, two_runs):
    _, folder = sorted(Path(shutil.copytree(two_runs, "results")).rglob("seed-*"))
    log = folder / "episodes.csv"
    header, *lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join([header, *lines[kept]])) if kept else log.unlink()
    with pytest.warns(ResultWarning, match="seed-2/episodes.csv") as caught:
        rlpipe.load_results("results")
    assert len(caught) == 1
    assert str(log) in cli("status", "results").stdout
    assert str(log) in cli("run", folder, "--set", "steps=1344").stderr
    assert str(log) in cli("status", "results").stdout


def test_a_report_leaves_out_a_run_that_has_lost_rows():
    _, folder = rlpipe.run(settings(VALUES, sweep={"seed": [1, 2]}))
    (folder / "episodes.csv").write_text("".join((folder / "episodes.csv").read_text().splitlines(True)[:-1]))
    assert f"{folder}/episodes.csv has" in cli("report", "results").stderr
    assert [row["seed"] for row in rows(Path("results/report/scores.csv"))] == ["1"]


def test_the_file_that_is_named_is_the_one_that_is_read():
    (folder,) = rlpipe.run(settings(VALUES, evaluation={"every_steps": 640, "episodes": 2}))
    (folder / "mine.csv").write_text("variant,game,seed,step,score\na,pong,1,5,-7\n")
    assert rlpipe.load_results(folder / "mine.csv")["score"].tolist() == [-7]
    assert rlpipe.load_results(folder / "evaluations.csv")["step"].tolist() == [640, 640]

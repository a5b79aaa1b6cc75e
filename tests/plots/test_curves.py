import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

import rlpipe
from rlpipe.plots.smoothing import Curve, over_seeds, smooth
from support import TINY_CARTPOLE, cli, settings


def table(*runs):
    lines = [
        f"{variant},pong,{seed},{step},{score}"
        for variant, seed, end, score in runs
        for step in range(end // 20, end + 1, end // 20)
    ]
    Path("scores.csv").write_text("\n".join(["variant,game,seed,step,score", *lines]))


def texts(*arguments):
    result = cli("plot", *arguments, "-o", "plot.svg")
    assert result.exit_code == 0, result.stderr
    return re.findall(r">([^<>]+)</text>", Path("plot.svg").read_text())


def test_smoothing_does_not_look_into_the_future():
    curve = smooth(Curve(np.arange(6), np.arange(6.0), 5), 3)
    assert (curve.x.tolist(), curve.y.tolist()) == ([2, 3, 4, 5], [1, 2, 3, 4])
    assert curve.at(np.array([1.9, 2.5, 5, 5.1])).tolist() == pytest.approx([np.nan, 1.5, 4, np.nan], nan_ok=True)


@pytest.mark.parametrize(("band", "low"), [("std", 2 - 2**0.5), ("sem", 1), ("range", 1)])
def test_a_short_seed_counts_until_its_end_and_no_further(band, low):
    joined = over_seeds([Curve(np.array([0]), np.array([1.0]), 100), Curve(np.array([0]), np.array([3.0]), 60)], band)
    early = joined.x <= 60
    assert (
        (joined.seeds == 1 + early).all() and (joined.mean == 1 + early).all() and joined.low[0] == pytest.approx(low)
    )


def test_the_figure_says_where_there_are_fewer_seeds():
    table(("a", 1, 100, 1), ("a", 2, 60, 3))
    assert {"1 of 2 seeds", "a (2 seeds)"} <= set(texts("scores.csv"))


def test_steps_are_not_frames():
    table(("a", 1, 1000, 1))
    assert {"agent steps", "1k"} <= set(steps := texts("scores.csv")) and "4k" not in steps
    assert {"frames", "4k"} <= set(texts("scores.csv", "-x", "frames"))


def test_labels_stay_text():
    table(("$x^$", 1, 100, 1), ("_hidden 5%", 1, 100, 2))
    assert {"$x^$ (1 seed)", "_hidden 5% (1 seed)"} <= set(texts("scores.csv"))


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_the_suffix_picks_the_format(suffix, magic):
    table(("a", 1, 100, 1))
    cli("plot", "scores.csv", "-o", f"figures/plot.{suffix}")
    assert Path(f"figures/plot.{suffix}").read_bytes().startswith(magic)


def test_any_metric_of_a_run_in_progress_plots_without_torch_or_the_runs_code():
    Path("idea.py").write_text("import rlpipe\nclass Idea(rlpipe.Preprocessor): pass\n")
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["idea.py:Idea"]))
    (folder / "plugins/idea.py").write_text("open('ran', 'w')")
    with (folder / "metrics.csv").open("a") as file:
        file.write("320,1.")
    assert {"entropy", "training time (minutes)"} <= set(texts(folder, "-y", "entropy", "-x", "time"))
    assert 'Did you mean "entropy"' in cli("plot", folder, "-y", "entropie").stderr
    script = (
        "import sys; from rlpipe.cli.main import main\n"
        "for command in ('plot', 'status', 'report'): main([command, 'results'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert Path("results/curves.png").exists() and not Path("ran").exists()


@pytest.mark.parametrize("suffix", ["pdf", "svg"])
def test_the_same_results_give_the_same_file_on_any_day(suffix, monkeypatch):
    table(("a", 1, 100, 1))
    for day in ("0", "86400"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", day)
        cli("plot", "scores.csv", "-o", f"{day}.{suffix}")
    assert Path(f"0.{suffix}").read_bytes() == Path(f"86400.{suffix}").read_bytes()


@pytest.fixture
def saved(monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k))
    return figures


def write_table(variants):
    lines = (f"{name},pong,1,{step},{step}\n" for name in variants for step in (1, 2, 4))
    Path("t.csv").write_text("variant,game,seed,step,score\n" + "".join(lines))


def test_each_metric_gets_its_panels_and_each_file_is_written(saved):
    rlpipe.run(TINY_CARTPOLE)
    cli("plot", "results", "-y", "entropy", "-y", "kl", "-o", "a.png", "-o", "a.svg")
    assert [axes.get_ylabel() for axes in saved[0].axes] == ["entropy", "kl"] and len(list(Path().glob("a.*"))) == 2


def test_a_long_legend_leaves_the_curves_their_room(saved):
    write_table(f"default learner.lr=0.000{number} learner.entropy_weight=0.01" for number in range(24))
    cli("plot", "t.csv")
    panel, legend = saved[0].axes[0].get_window_extent(), saved[0].legends[0].get_window_extent()
    assert not panel.overlaps(legend) and panel.height / saved[0].dpi > 2


def test_letters_that_no_font_has_are_announced(monkeypatch):
    own = [entry for entry in fontManager.ttflist if "mpl-data" in entry.fname]
    monkeypatch.setattr(fontManager, "ttflist", own)
    write_table(["基线", "\N{SCRIPT SMALL G}é"])  # the second is in another of matplotlib's own fonts
    assert cli("plot", "t.csv").stderr.startswith("Warning: no font here has the letters 基线, so curves shows boxes.")

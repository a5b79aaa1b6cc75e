"""What a report gives a paper: the answer first, the methods, and LaTeX that compiles."""

import html
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rlpipe
from support import RLPIPE, ROOT, TINY_CARTPOLE, TINY_PONG, cli, rows, settings

pytestmark = pytest.mark.filterwarnings("ignore::rlpipe.errors.ResultWarning")

ODD = "a_b & 100%"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    values = settings(
        TINY_PONG,
        name="pads",
        description="Shifts <b>& pads</b>",
        env__game="breakout",
        env__max_frames=200,
        variants={
            "baseline": {},
            ODD: {"learner": {"lr": 0.001}},
            "shifted": {"preprocessors": ["...", "random_shift"]},
        },
        sweep={"preprocessors.random_shift.pad": [1, 2]},
        compare={"max_seeds": 2, "margin": "12%"},
        steps=256,
    )
    out = tmp_path_factory.mktemp("results")
    rlpipe.compare(values, out=out, quiet=True, jobs=1)
    for number, log in enumerate(sorted(out.rglob("episodes.csv"))):  # runs this short score nothing
        log.write_text(re.sub(r"(?m)^(\d+),[^,]+", rf"\g<1>,{10 + number % 2 + number // 2}", log.read_text()))
    rlpipe.report(out / "pads")
    return out / "pads"


def test_the_page_leads_with_the_question_the_verdicts_and_their_figures(study):
    page = (study / "report/index.html").read_text()
    assert "&lt;small" not in page
    order = [html.escape("Shifts <b>& pads</b>"), "Change [95% interval]", "differences.png", "sweep.png", "Summary"]
    places = [page.index(text) for text in order]
    assert places == sorted(places)


def test_the_paragraph_of_methods_states_the_studys_own_terms(study):
    text = (study / "report/methods.txt").read_text()
    facts = [ODD, "Breakout", "256 agent steps", "classic protocol", "at most 200 frames", "2 seeds (1, 2)"]
    facts += ["last tenth", "Welch's", "one analysis", "margin of 12%"]
    assert [fact for fact in facts if fact not in text] == []
    assert "not the planned verdict" not in text
    rlpipe.report(study, out="other", margin="3%", score="last_half")
    text = Path("other/methods.txt").read_text()
    assert "margin of 3%" in text and "last half" in text and "not the planned verdict" in text


def test_the_paragraph_of_methods_has_the_planned_analyses():
    variants = {"baseline": {}, "one": {"learner": {"lr": 0.01}}, "other": {"learner": {"lr": 0.02}}}
    rlpipe.compare(settings(TINY_CARTPOLE, variants=variants, steps=128), max_seeds=4, quiet=True)
    text = rlpipe.report("results/experiment").with_name("methods.txt").read_text()
    assert "after 2 and 4 seeds of a method, at two-sided alphas of 0.0125 and 0.0375, each divided among 2" in text
    assert "one and other reached analysis 2" in text and "4 seeds (1 to 4)" in text


def test_the_appendix_gives_a_shared_setting_once_and_then_what_differs(study):
    text = (study / "report/settings.tex").read_text().replace(r"\allowbreak{}", "")
    assert text.count("learner.epochs:") == 1
    assert re.findall(r"learner.lr: ([\d.]+)", text) == ["0.00025", "0.001"]
    assert re.findall(r"shift.pad: (\d)", text) == ["1", "2"]


def test_labels_change_names_and_no_verdict(study):
    result = cli("report", study, "-o", "labelled", "--variant", "shifted,pad=2=Two", "--variant", "shifted,pad=1=One")
    assert result.exit_code == 0
    whole = {row["variant"]: row for row in rows(study / "report/verdicts.csv")}
    found = {row["variant"]: row for row in rows(Path("labelled/verdicts.csv"))}
    assert found.keys() == {"One", "Two"}
    assert found["Two"] == whole["shifted,pad=2"] | {"variant": "Two"}
    assert Path("labelled/sweep.pdf").exists()
    assert "there is no variant" in cli("report", study, "--variant", "nothing").stderr


def test_the_stored_baseline_is_drawn_as_a_band_of_its_runs():
    table = ROOT / "rlpipe/config/presets/screen.csv"
    interval_and_range = rlpipe.plot(table).axes[0].collections
    assert len(interval_and_range) == len(rlpipe.plot(table, band="range").axes[0].collections) + 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_every_tex_file_compiles_and_fits_one_page(study, columns):
    files = sorted((study / "report").glob("*.tex"))
    assert [file.stem for file in files] == ["games", "methods", "settings", "verdicts"]
    for file in files:
        preamble = rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\parindent=0pt"
        Path("paper.tex").write_text(f"{preamble}\\begin{{document}}\n{file.read_text()}\n\\end{{document}}")
        log = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True).stdout
        assert "(1 page," in log and "Overfull" not in log, f"{file.name}\n{log}"


@pytest.mark.slow
def test_the_command_which_draws_in_two_processes_writes_what_the_function_writes(study):
    subprocess.run([*RLPIPE, "report", study, "-o", "forked"], check=True, capture_output=True)
    for name in ("index.html", "curves.png", "iqm.png", "differences.png"):
        assert Path("forked", name).read_bytes() == (study / "report" / name).read_bytes()

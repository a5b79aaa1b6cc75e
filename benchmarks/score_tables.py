"""Rebuilds the manual's tables of scores, and the scores of `published:sprint2`, from results/published.

In a page, the comment `<!-- table: NAME -->` marks the table below it as that of the function NAME here.
A console block that compares published results gets what that command prints, and so do the verdicts on `coarse`
and those in the atlas.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from atlas import ATLAS, LABELS
from atlas_confirmed import paired_verdicts
from click.testing import CliRunner
from common import PUBLISHED, ROOT, markdown_table
from long_run_figure import PEERS, score_curve
from time_to_score import ZOO_STEPS

from rlpipe.cli.main import main
from rlpipe.comparison.study import Study, read_study
from rlpipe.comparison.verdicts import verdicts
from rlpipe.config.commands import StudyOptions
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.formatting import format_count
from rlpipe.plots.figures import game_title
from rlpipe.reports.robustness import measure_robustness
from rlpipe.reports.summaries import format_estimate
from rlpipe.scores.human import reference_scores
from rlpipe.scores.statistics import bootstrap, iqm_of_means
from rlpipe.tables import as_csv
from rlpipe.verdict import Arm, Plan, plan_looks
from rlpipe.verdict.interval import Interval
from rlpipe.verdict.power import smallest_change
from rlpipe.verdict.result import Verdict, percent

ATLAS_PAGE = "docs/evidence/atlas.md"
PAGES = [
    "README.md",
    "docs/start/first-verdict.md",
    ATLAS_PAGE,
    "docs/evidence/calibration.md",
    "docs/evidence/scores.md",
    "docs/explanation/verdict.md",
]
SHIPPED_SCORES = ROOT / "rlpipe/sources/published_runs.csv"

# Where the order of FIRE and the no-ops changes only the timing, the runs with FIRE first stand for the classic ones.
SUITE = (f"sprint2={PUBLISHED / 'atari100k'}", f"sprint2={PUBLISHED / 'atari100k_fire_first'}")
# The games of the suite on which sprint2 was tuned, or sprint, from which it started.
TUNED_ON = ("asterix", "breakout", "demon_attack", "gopher", "jamesbond", "kangaroo", "pong", "qbert", "seaquest")
RIVALS = {"PPO@500k": "PPO at 500k", "PPO@1M": "PPO at 1M", "Rainbow@500k": "Rainbow at 500k"}

Table = list[list[str]]  # the first row is the header
TABLES: dict[str, Callable[[], Table]] = {}


def table(build: Callable[[], Table]) -> Callable[[], Table]:
    TABLES[build.__name__] = build
    return build


@functools.cache
def read(*sources: str | Path, **options: str | tuple[str, ...]) -> Study:
    return read_study(sources, StudyOptions(**options))


def number(value: float, style: str = ".2f") -> str:
    return format(float(value), style).replace("-", "\N{MINUS SIGN}")


def with_interval(estimate: Interval, style: str = ".2f") -> str:
    return format_estimate(estimate, style).replace("-", "\N{MINUS SIGN}")


def change_and_outcome(verdict: Verdict) -> str:
    change = Interval(verdict.change, verdict.change_low, verdict.change_high)
    return f"{with_interval(change, '+.0%')}, `{verdict.verdict}`"


def each_seed(study: Study, variant: str, game: str) -> str:
    runs = sorted(study.cells[variant, game], key=lambda run: run.seed)
    return ", ".join(number(study.score(run)) for run in runs)


def iqm(study: Study, variant: str, games: Sequence[str] | None = None) -> str:
    return with_interval(study.aggregate("iqm", variant, games))


def suite() -> Study:
    return read(*SUITE, *(f"published:{name}" for name in RIVALS), score="eval")


def stored_runs(preset: str) -> Table:
    study = read(PRESET_FOLDER / f"{preset}.csv", score="last_half")
    rows = [["Game", "Stored runs", "Mean score", "Random play", "Spread of a run"]]
    for game in study.games:
        scores = study.raw("baseline", game)
        random_play, _ = reference_scores()[game]
        spread = number(scores.std(ddof=1) / (scores.mean() - random_play), ".0%")
        rows.append(
            [game_title(game), str(len(scores)), number(scores.mean(), ".1f"), number(random_play, ".1f"), spread]
        )
    return rows


@table
def screen_runs() -> Table:
    return stored_runs("screen")


@table
def confirm_runs() -> Table:
    return stored_runs("confirm")


@table
def confirm_power() -> Table:
    study = read(PRESET_FOLDER / "confirm.csv", score="last_half")
    games = tuple(study.games)
    baseline = {game: study.raw("baseline", game) for game in games}
    rows = [["`max_seeds`", "Runs of the idea, at most", "Smallest loss", "Smallest gain"]]
    for seeds in (1, 2, 4):
        plan = Plan(Arm("baseline", games), (Arm("idea", games),), looks=plan_looks(seeds, from_one_seed=True))
        loss, gain = smallest_change(plan, baseline, reference_scores())
        rows.append([str(seeds), str(seeds * len(games)), percent(loss), percent(gain)])
    return rows


@table
def screen_and_confirm() -> Table:
    rows = [["Idea", "Under `screen`", "Under `confirm`", "Runs of `confirm`", "Same sign"]]
    for screened, confirmed in paired_verdicts():
        same_sign = "yes" if screened.change * confirmed.change > 0 else "no"
        changes = [change_and_outcome(screened), change_and_outcome(confirmed)]
        rows.append([LABELS[screened.variant], *changes, str(confirmed.runs), same_sign])
    return rows


@table
def pong() -> Table:
    study = read(PUBLISHED / "pong")
    scores = {run.seed: study.score(run) for run in study.runs}
    timings = re.finditer(
        r"seed (?P<seed>\d+): \+18 (never|after (?P<steps>\d+) steps and (?P<seconds>\d+) s); .* (?P<whole>\d+) s\n"
        r"  the peer made (?P<before>\d+) steps/s before it and (?P<after>\d+) after",
        (PUBLISHED / "pong.txt").read_text(),
    )
    header = "Seed", "Final score", "Seconds in all", "Steps to +18", "Seconds to +18"
    rows = [[*header, "Stable-Baselines3's steps/s", "Times sooner"]]
    for timing in timings:
        peer = fmean([int(timing["before"]), int(timing["after"])])
        steps, seconds, sooner = "never", "", ""
        if timing["steps"]:
            steps, seconds = format_count(int(timing["steps"])), timing["seconds"]
            sooner = f"{ZOO_STEPS / peer / int(seconds):.1f}"
        score = number(scores[int(timing["seed"])])
        rows.append([timing["seed"], score, timing["whole"], steps, seconds, f"{peer:.0f}", sooner])
    return rows


@table
def suite_iqm() -> Table:
    study = suite()
    untuned = [game for game in study.games if game not in TUNED_ON]
    groups = {f"The {len(untuned)} games that it was not tuned on": untuned, f"All {len(study.games)}": study.games}
    agents = ("sprint2", *RIVALS)
    rows = [["IQM of the human-normalised scores", "`sprint2` at 500k", *RIVALS.values()]]
    for label, games in groups.items():
        rows.append([label, *(iqm(study, agent, games) for agent in agents)])
    # A paper gives only each game's mean, whose IQM is not quite that over runs.
    of_means = [number(bootstrap(iqm_of_means, study.normalized(agent)).value) for agent in agents]
    rows.append([f"All {len(study.games)}, from each game's mean", *of_means])
    return rows


@table
def suite_games() -> Table:
    study = suite()
    rows = [["Game", "`sprint2`", *RIVALS.values(), "Random play"]]
    for game in study.games:
        title = game_title(game)
        if game in TUNED_ON:
            title += " (tuned on)"
        rivals = [number(study.raw(rival, game).item(), ".1f") for rival in RIVALS]
        random_play, _ = reference_scores()[game]
        rows.append([title, each_seed(study, "sprint2", game), *rivals, number(random_play, ".1f")])
    return rows


@table
def breakout_noise() -> Table:
    other_games = tuple(game for game in suite().games if game != "breakout")
    clean = read(*SUITE, score="eval", without=other_games)
    noisy = read(*SUITE, condition="noisy", without=other_games)
    kept = measure_robustness(clean).kept["noisy"]["sprint2"]
    scores = [each_seed(study, "sprint2", "breakout") for study in (clean, noisy)]
    return [["As trained", "With noise", "Share kept"], [*scores, number(kept.value, ".0%")]]


@table
def ablation_scores() -> Table:
    study = read(PUBLISHED / "ablation")
    rows = [["Game", "Variant", "Mean", "Final score of each seed"]]
    for game in study.games:
        for variant in ("baseline", *(verdict.variant for verdict in verdicts(study))):
            mean = number(study.raw(variant, game).mean(), ".1f")
            rows.append([game_title(game), f"`{variant}`", mean, each_seed(study, variant, game)])
    return rows


@table
def long_run() -> Table:
    curve = score_curve()
    rows = [["Steps", "`standard`", *PEERS]]
    for step in PEERS["CleanRL"]:
        ours = number(curve.y[curve.x <= step][-1], ".1f") if step <= curve.end else "not reached"
        theirs = [str(scores.get(step, "")) for scores in PEERS.values()]
        rows.append([format_count(step), ours, *theirs])
    return rows


@table
def other_learners() -> Table:
    tasks = {
        ("cartpole", "default"): "PPO on CartPole-v1",
        ("pendulum", "default"): "PPO on Pendulum-v1",
        ("cartpole_memory", "lstm"): "LSTM PPO on CartPole without velocities",
        ("cartpole_memory", "feed_forward"): "The same without memory",
        ("cartpole_q", "default"): "`recurrent_q` with its defaults on CartPole-v1",
        ("pong_lstm", "default"): "LSTM PPO on Pong with `stack: 1`",
        ("pong_q", "default"): "`recurrent_q` without memory on Pong",
    }
    rows = [["Experiment", "Task", "Steps", "Seeds", "Final score"]]
    for (name, variant), task in tasks.items():
        study = read(PUBLISHED / name)
        (game,) = study.games
        runs = study.cells[variant, game]
        link = f"[{name}](../../experiments/{name}.yaml)"
        seeds = ", ".join(map(str, sorted(run.seed for run in runs)))
        rows.append([link, task, format_count(study.length(runs[0])), seeds, each_seed(study, variant, game)])
    return rows


def shipped_scores() -> str:
    """The rows of `sprint` stay as they are, since its runs are not kept."""
    study = read(*SUITE, score="eval")
    lines = SHIPPED_SCORES.read_text(encoding="utf-8").splitlines(keepends=True)
    ours = sorted((run.variant, run.game, run.seed, round(study.score(run), 2), run.protocol) for run in study.runs)
    return "".join(line for line in lines if not line.startswith("sprint2,")) + as_csv(ours)


def printed_by(command: str) -> str:
    with contextlib.chdir(ROOT):
        return CliRunner().invoke(main, command.split(), catch_exceptions=False).stdout


def with_verdicts(text: str, study: Path) -> str:
    """Restates each of a study's verdicts where the text quotes it."""
    by_variant = {verdict.variant: f"{verdict}\n" for verdict in verdicts(read(study))}
    quoted = re.compile(r"^(\w+) against baseline: .*\n(?:  .*\n)*", re.MULTILINE)
    return quoted.sub(lambda found: by_variant.get(found[1], found[0]), text)


def rebuilt_files() -> dict[Path, str]:
    """Returns the text that each file should have."""

    def rebuild(marked: re.Match) -> str:
        return f"<!-- table: {marked[1]} -->\n\n{markdown_table(TABLES[marked[1]]())}\n"

    def run_again(block: re.Match) -> str:
        return f"$ rlpipe {block[1]}\n{printed_by(block[1])}```"

    files = {SHIPPED_SCORES: shipped_scores()}
    for page in PAGES:
        text = (ROOT / page).read_text(encoding="utf-8")
        text = re.sub(r"<!-- table: (\w+) -->\n\n(?:\|.*\n)*", rebuild, text)
        text = re.sub(r"\$ rlpipe (compare results/published/.*)\n(?s:.*?)```", run_again, text)
        # Studies share the names of their variants, so a page quotes from one study alone.
        files[ROOT / page] = with_verdicts(text, ATLAS if page == ATLAS_PAGE else PUBLISHED / "coarse")
    return files


if __name__ == "__main__":
    for path, text in rebuilt_files().items():
        path.write_text(text, encoding="utf-8")

"""`rlpipe run` and `rlpipe eval`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Count, assignments
from rlpipe.experiment.engines import ENGINES
from rlpipe.system import machine


@click.command()
@click.argument("file", type=PATH)
@assignments("Override a setting, such as learner.lr=1e-3. The value is YAML. Repeatable.")
@click.option("--variant", metavar="NAME", help="Run only this variant; if the file has none, name its runs.")
@click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where run folders go.")
@click.option("--overwrite", is_flag=True, help="Delete these runs and start them afresh.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the runs, but create nothing.")
@click.option("--jobs", type=Count(), metavar="N", help="Runs at once.  [default: 1 locally, else all]")
@click.option("--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True)
def run(file: Path, assignments: tuple[str, ...], variant: str | None, **flags: Any) -> None:
    """Train every run that FILE describes.

    Run it again to resume unfinished runs; finished ones are skipped. FILE can also be one run's folder.
    """
    from rlpipe.config.merge import parse_assignment
    from rlpipe.experiment.api import Request, run_experiment

    run_experiment(file, [parse_assignment(each) for each in assignments], variant, Request(**flags))


@click.command("eval")
@click.argument("path", type=PATH, metavar="RUN")
@click.option("--episodes", type=Count(), default=10, show_default=True, metavar="N", help="Whole games to play.")
@click.option("--greedy", is_flag=True, help="Take the best action instead of sampling one.")
@click.option("--protocol", type=click.Choice(["classic", "sticky"]), help="[default: the run's own]")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Picks other fresh games.")
@click.option("--device", default="auto", show_default=True)
@click.option("--video", type=PATH, metavar="FILE", help="Also record one game, as .webm (for browsers) or .mp4.")
@click.option("--show-input", is_flag=True, help="In the video, show what the network sees beside the game.")
def evaluate(
    path: Path,
    episodes: int,
    greedy: bool,
    protocol: str | None,
    seed: int,
    device: str,
    video: Path | None,
    show_input: bool,
) -> None:
    """Play a trained agent, and save its scores in the run's folder."""
    machine.prepare_process()
    from rlpipe.evaluation.agent import load_agent
    from rlpipe.evaluation.summary import describe, save, summarize
    from rlpipe.evaluation.video import check_video, record_video

    if show_input and not video:
        raise click.UsageError("--show-input needs --video FILE.")
    agent = load_agent(path, device=device)
    env = agent.environment(protocol)
    if video:
        check_video(agent, video, show_input)
    games = agent.evaluate(episodes, greedy=greedy, protocol=protocol, seed=seed)
    summary = summarize(games, game=env.label, step=agent.step, protocol=env.protocol_label, greedy=greedy, seed=seed)
    click.echo(describe(summary))
    click.echo(f"Saved in {save(agent.folder, summary)}")
    if video:
        game = record_video(agent, video, env, greedy=greedy, seed=seed, show_input=show_input)
        click.echo(f"Wrote {video}: one more game, with a score of {game.score:g}.")

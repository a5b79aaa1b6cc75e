"""`rlpipe run` and `rlpipe eval`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, Count, assignments
from rlpipe.experiment.engines import ENGINES
from rlpipe.system import machine


@click.command(cls=Command)
@click.argument("file", type=PATH)
@assignments("Override a setting, such as learner.lr=1e-3. The value is YAML. Repeatable.")
@click.option(
    "--variant",
    multiple=True,
    metavar="NAME",
    help="Run only this variant; if the file has none, name its runs. Repeatable.",
)
@click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where run folders go.")
@click.option("--overwrite", is_flag=True, help="Start all these runs afresh. The old ones move to .trash.")
@click.option("--overwrite-changed", is_flag=True, help="The same, for only those whose settings or plugins differ.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the runs, but create nothing.")
@click.option("--jobs", type=Count(), metavar="N", help="Runs at once.  [default: 1 locally, else all]")
@click.option("--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True)
def run(
    file: Path, assignments: tuple[str, ...], variant: tuple[str, ...], overwrite_changed: bool, **flags: Any
) -> None:
    """Train every run that FILE describes.

    Run it again to resume unfinished runs; finished ones are skipped. FILE can also be one run's folder.
    """
    from rlpipe.config.merge import parse_assignment
    from rlpipe.experiment.api import Request, run_experiment

    if overwrite_changed:
        if flags["overwrite"]:
            raise click.UsageError("Give --overwrite or --overwrite-changed, not both.")
        flags["overwrite"] = "changed"
    run_experiment(file, [parse_assignment(each) for each in assignments], variant, Request(**flags))


@click.command("eval", cls=Command)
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
    """Play a trained agent, and save its scores in the run's folder.

    RUN is that folder, or one of its checkpoint files.
    """
    machine.prepare_process()
    from rlpipe.evaluation.agent import load_agent
    from rlpipe.evaluation.summary import describe, save, summarize
    from rlpipe.evaluation.video import check_video, record_video
    from rlpipe.experiment.progress import Output

    if show_input and not video:
        raise click.UsageError("--show-input needs --video FILE.")
    agent = load_agent(path, device=device)
    env = agent.environment(protocol)
    if video:
        check_video(agent, video, show_input)
    games = agent.evaluate(episodes, greedy=greedy, protocol=protocol, seed=seed)
    summary = summarize(games, game=env.label, step=agent.step, protocol=env.protocol_label, greedy=greedy, seed=seed)
    output = Output()  # which a closed pipe does not end
    try:
        saved = save(agent.folder, summary)
    finally:
        output.note(describe(summary))
    output.note(f"Saved in {saved}")
    if video:
        game = record_video(agent, video, env, greedy=greedy, seed=seed, show_input=show_input)
        output.note(f"Wrote {video}: one more game, with a score of {game.score:g}.")

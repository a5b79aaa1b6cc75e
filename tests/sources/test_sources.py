import json
from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError
from rlpipe.comparison.study import Study
from rlpipe.sources.load import read_sources
from support import ROOT, TINY_CARTPOLE, rows, settings

CLEAN = "variant,game,seed,step,score\nidée,space_invaders,1,1000,-1.5\nidée,space_invaders,1,20000,1234.25\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text):
    Path("scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {key: column.tolist() for key, column in rlpipe.load_results("scores.csv").items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1234", "1.234").replace("20000", "20.000"),
        "My results,,,,\n\n" + CLEAN.replace("variant,game", " Variant , GAME").replace("\n", ",,\n") + ",,,,\n",
        CLEAN.replace("1234.25", '"1,234.25"').replace("20000", '"20,000"').replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("1000", "1.00E+03").replace(",1,", ",1.0,").replace("space_invaders", "SpaceInvaders"),
        "score,note,step,seed,game,variant\n1234.25,x,20k,1,Space Invaders,idée\n-1.5,,1k,1,ALE/SpaceInvaders-v5,idée",
    ],
    ids=lambda _: "",
)
def test_a_table_as_a_spreadsheet_saves_it_reads_like_a_clean_one(text):
    assert read(text) == {
        "variant": ["idée"] * 2,
        "game": ["space_invaders"] * 2,
        "seed": [1, 1],
        "step": [1000, 20000],
        "score": [-1.5, 1234.25],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("score", "reward"), "Missing: score"),
        (CLEAN.replace("idée", "Idée.", 1), 'scores.csv:3: are "idée" and "Idée." one variant'),
        (CLEAN.replace("-1.5", "high"), 'scores.csv:2: the score "high"'),
        (CLEAN.replace("-1.5", "-1,5"), "scores.csv:2: this row has more cells"),
        ("variant;game;seed;step;score\na;pong;1;5;1,234", 'scores.csv:2: the score "1,234" could be 1234 or 1.234'),
    ],
)
def test_what_a_table_leaves_open_is_not_guessed(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_monitor_games_are_ordered_by_the_clock_and_frames_become_steps():
    folder = Path("logs/ppo/PongNoFrameskip-v4_3")
    folder.mkdir(parents=True)
    for name, start, games in (("0", 100, "1,400,5\n3,800,20\n"), ("1", 110, "2,40,1\n9,")):
        (folder / f"{name}.monitor.csv").write_text(
            f"#{json.dumps({'t_start': start, 'env_id': 'PongNoFrameskip-v4'})}\nr,l,t\n{games}"
        )
    found = rlpipe.load_results("logs")
    assert [found[key].tolist() for key in ("score", "step", "seed", "variant")] == [
        [1, 2, 3],
        [100, 110, 310],
        [3] * 3,
        ["ppo"] * 3,
    ]


def test_the_zoos_logs_give_their_published_scores():
    zoo = ROOT.parent / "shared/data/sb3_zoo/ppo"
    if not zoo.exists():
        pytest.skip("needs the RL Zoo's logs")
    published = {
        "pong": [-19.4, -9.2, 17.9, 20.98],
        "breakout": [13.8, 25.8, 62.9, 390.91],
        "qbert": [407.5, 731.2, 2537.5, 15685.75],
        "seaquest": [739.0, 824.0, 889.0, 1779.6],
        "space_invaders": [286.5, 357.8, 504.2, 967.95],
    }
    runs = read_sources([str(zoo)])
    studies = [*(Study(runs, steps=steps, last=20) for steps in (400_000, 10**6, 2 * 10**6)), Study(runs, last=100)]
    for game, scores in published.items():
        assert [study.raw("ppo", game)[0] for study in studies] == pytest.approx(scores, abs=0.051)


def test_sources_are_named_apart_and_pandas_takes_the_columns():
    pandas = pytest.importorskip("pandas")
    one, _ = (rlpipe.run(settings(TINY_CARTPOLE, name=name))[0] for name in ("one", "t=o"))
    frame = pandas.DataFrame(rlpipe.load_results("results"))
    assert frame[frame.variant == "one"].score.tolist() == [float(row["score"]) for row in rows(one / "episodes.csv")]
    assert (set(frame.variant), frame.step.dtype, frame.truncated.dtype) == ({"one", "t=o"}, "int64", bool)
    metrics = rlpipe.load_results("=a=results/one", "lr=3=results/t=o", table="metrics")
    assert metrics["variant"].tolist() == ["=a"] * 4 + ["lr=3"] * 4 and "entropy" in metrics
    with pytest.raises(InputError, match="Name them apart"):
        rlpipe.load_results("a=results/one", "a=results/t=o")

"""Redraws the manual's figures, from the tables in results/published and from the experiments' files."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from atlas import ATLAS, draw_atlas
from atlas_confirmed import CONFIRMED, draw_confirmed
from common import PUBLISHED, RLPIPE, ROOT
from long_run_figure import draw_long_run
from PIL import Image

FROM_REPORTS = {"ablation": ("differences", "diagnostics"), "coarse": ("curves",)}
ROWS_OF_FRAMES = 0.675  # of the preview's height. The rest is about rewards


def rlpipe(*arguments: object) -> None:
    subprocess.run([*RLPIPE, *map(str, arguments)], check=True, cwd=ROOT)


def main() -> None:
    rlpipe("plot", f"sprint2={PUBLISHED / 'pong'}", "--band", "range", "-o", PUBLISHED / "pong.png")
    rlpipe("plot", PUBLISHED / "breakout", "--band", "range", "-o", "docs/start/curves.png")
    draw_atlas(ATLAS / "atlas.png")
    draw_confirmed(CONFIRMED / "confirmed.png")
    draw_long_run(PUBLISHED / "breakout_standard.png")
    for study, names in FROM_REPORTS.items():
        with tempfile.TemporaryDirectory() as report:
            rlpipe("report", PUBLISHED / study, "-o", report)
            for name in names:
                shutil.copy(Path(report, f"{name}.png"), PUBLISHED / study)

    rlpipe("plugins", "preview", "docs/how-to/preview.yaml", "-o", "docs/how-to/preview.png")
    rlpipe("plugins", "preview", "experiments/coarse.yaml", "--variant", "coarse", "-o", "docs/start/preview.png")
    with Image.open(ROOT / "docs/start/preview.png") as preview:
        preview.crop((0, 0, preview.width, round(ROWS_OF_FRAMES * preview.height))).save(ROOT / "docs/start/frames.png")


if __name__ == "__main__":
    main()

import cv2
import numpy as np
import pytest
import torch

import rlpipe
from rlpipe.video.saliency import Saliency
from support import TINY_CARTPOLE, TINY_FRAMES, TINY_Q, assembled, cli, settings

PATCH = "support.ideas:OnePatch"
CROP_AND_RESIZE = [{"type": "crop", "top": 4, "left": 4}, {"type": "resize", "size": 12}]


@pytest.mark.parametrize(
    ("stages", "changes", "patch"),
    [
        ([PATCH], {}, np.s_[2:6, 4:8]),
        ([PATCH], {"learner": TINY_Q, "network__memory": "gru"}, np.s_[2:6, 4:8]),
        ([*CROP_AND_RESIZE, PATCH], {}, np.s_[8:16, 12:20]),
        ([{"type": "trail", "decay": 0.1}, *CROP_AND_RESIZE, PATCH], {}, np.s_[8:16, 12:20]),
    ],
)
def test_saliency_lights_the_patch_that_the_policy_reads_and_no_other(stages, changes, patch):
    values = settings(TINY_FRAMES, env__size=28, preprocessors=[*stages, "scale_obs"], **changes)
    saliency = Saliency(assembled(values).learner, background=torch.zeros(1, 28, 28).byte())
    generator = torch.Generator().manual_seed(0)
    expected = np.zeros((28, 28), bool)
    expected[patch] = True
    for step in range(3):
        frame = torch.randint(256, (1, 1, 28, 28), generator=generator).byte()
        saliency.see({"obs/pixels": frame, "first": torch.tensor([step == 0])})
        assert not saliency.changes[~expected].any() and (saliency.changes[expected] > 0).mean() > 0.7


def test_saliency_lights_the_ball_and_not_the_walls_that_never_change():
    background = torch.zeros(1, 28, 28).byte()
    background[:, :, :3] = 140
    frame = background.clone()
    frame[:, 10:12, 16:18] = 200
    saliency = Saliency(assembled(settings(TINY_FRAMES, env__size=28)).learner, background)
    saliency.see({"obs/pixels": frame[None], "first": torch.tensor([True])})
    assert np.array_equal(saliency.changes > 0, frame[0] != background[0])


def test_eval_colours_the_raw_frame_in_its_video():
    (folder,) = rlpipe.run(settings(TINY_FRAMES, preprocessors=[PATCH, "scale_obs"]))
    assert cli("eval", folder, "--episodes", 1, "--video", "seen.mp4", "--saliency").exit_code == 0
    picture = cv2.VideoCapture("seen.mp4").read()[1].astype(int)
    rows, columns = np.nonzero(picture[..., 2] - picture[..., 1] > 60)  # far more red than green
    assert (
        len(rows)
        and 2 * 21 - 8 <= rows.min() < rows.max() <= 6 * 21 + 8
        and 4 * 21 - 8 <= columns.min() < columns.max() <= 8 * 21 + 8
    )


def test_saliency_needs_a_video_and_an_image():
    (folder,) = rlpipe.run(TINY_CARTPOLE)
    assert "--saliency needs --video" in cli("eval", folder, "--saliency").stderr
    assert "gives it none" in cli("eval", folder, "--saliency", "--video", "seen.mp4").stderr

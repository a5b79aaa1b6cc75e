"""Shows Pong's objects and nothing else, after the binary masks of OCCAM (Blüml et al. 2025).

The addresses are those that Anand et al. (2019) list. The offsets were measured against the emulator's frames.
"""

import torch

import rlpipe


class PongMasks(rlpipe.FrameFilter):
    reads = ("ram",)

    def filter(self, frames, ram):
        height, width = frames.shape[2:]
        rows = torch.arange(height + 1, device=frames.device) * 210 / height  # the pixels' edges on the screen
        columns = torch.arange(width + 1, device=frames.device) * 160 / width

        def box(top, left, tall, wide):
            down = (rows[1:] > top) & (rows[:-1] < top + tall)
            across = (columns[1:] > left) & (columns[:-1] < left + wide)
            return down[..., :, None] & across[..., None, :]

        byte = ram.float().T.unsqueeze(2)  # [128, N, 1]
        ball = box(byte[54] - 15, byte[49] - 49, 4, 2)
        paddles = box(byte[51] - 14, 140, 16, 4) | box(byte[50] - 15, 16, 16, 4)
        court = box(34, 0, 160, 160)
        return 255 * ((ball | paddles) & court).unsqueeze(1).to(torch.uint8)

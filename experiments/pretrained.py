"""Frozen features of a pretrained image model. Needs `pip install timm`, and downloads the weights once."""

import timm
import torch
from torch.nn.functional import interpolate

import rlpipe


class Pretrained(rlpipe.FrameFilter):
    """Each frame becomes the pooled features of one of timm's models (Wightman 2019), stored as float16."""

    def __init__(self, model: str = "resnet18.a1_in1k", size: int = 112):
        super().__init__()
        self.model, self.size = timm.create_model(model, pretrained=True, num_classes=0), size
        for name in ("mean", "std"):  # of the images that it was trained on
            self.register_buffer(name, torch.tensor(self.model.pretrained_cfg[name]).view(3, 1, 1))

    def filter(self, frames):
        images = interpolate(frames / 255, self.size, mode="bilinear").expand(-1, 3, -1, -1)
        return self.model((images - self.mean) / self.std).half()

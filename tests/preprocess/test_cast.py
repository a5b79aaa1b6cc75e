import numpy as np
import pytest
import torch

from rlpipe.envs.interface import Observation
from rlpipe.preprocess.stage_list import Cast


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int8, torch.uint16, torch.int64, torch.bool, torch.float16, torch.float32]
)
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 4, 1, 1), (3, 4, 15, 13), (3, 1, 5, 3), (2, 12, 7, 9)])
def test_an_image_keeps_its_values_and_comes_out_as_a_copy_in_channels_last(shape, dtype):
    values = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    for raw in (values, values.contiguous(memory_format=torch.channels_last)):
        image = Cast(Observation("image", shape[1:], np.dtype(np.uint8)))(raw)
        assert torch.equal(image, raw.float()) and image.data_ptr() != raw.data_ptr()
        assert image.is_contiguous(memory_format=torch.channels_last)

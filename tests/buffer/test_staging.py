import numpy as np
import pytest
import torch

from rlpipe.buffer.upload import Uploader


def arrays(value):
    return {
        "flag": np.array([value % 2], bool),
        "reward": np.full(3, value, np.float64),
        "frame": np.full((5, 7), value, np.uint8),
    }


def test_arrays_travel_in_their_own_dtypes_largest_first_through_one_reused_buffer():
    upload = Uploader(arrays(0), torch.device("cpu"))
    assert upload.spans == {"frame": slice(0, 35), "reward": slice(48, 72), "flag": slice(80, 81)}
    address = upload(arrays(2))["frame"].data_ptr()
    uploaded = upload(arrays(3))
    assert uploaded["frame"].data_ptr() == address
    for key, array in arrays(3).items():
        np.testing.assert_array_equal(uploaded[key].numpy(), array, strict=True)


def test_the_host_buffer_is_not_refilled_until_its_copy_has_ended():
    class SlowCopy:
        """Reads the host buffer at the last moment that a real copy could."""

        pending, copied = False, ()

        def record(self):
            self.pending = True

        def synchronize(self):
            self.copied += (upload._host[0].item(),) * self.pending
            self.pending = False

    fence = SlowCopy()
    upload = Uploader(arrays(0), torch.device("cpu"), fence)
    for value in (1, 2, 3):
        upload(arrays(value))
    fence.synchronize()
    assert fence.copied == (1, 2, 3)


@pytest.mark.gpu
def test_a_delayed_stream_gets_the_same_data_as_blocking_copies():
    upload, received = Uploader(arrays(0), torch.device("cuda")), []
    assert upload._host.is_pinned()
    for value in range(5):
        torch.cuda._sleep(50_000_000)
        received.append(upload(arrays(value))["frame"].clone())
    assert [frame.unique().item() for frame in received] == list(range(5))

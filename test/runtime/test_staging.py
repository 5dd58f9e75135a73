"""Frames reach their buffers whole, on one thread or on several."""

import numpy as np
import pytest

from groot_trt_ros.runtime.staging import copy_frames


@pytest.mark.parametrize("heights", [[3, 50], [3, 721, 480]], ids=["small", "large"])
def test_every_row_is_copied(heights):
    random = np.random.default_rng(0)
    frames = [random.integers(1, 256, (2, h, 640, 3), np.uint8)[..., ::-1] for h in heights]
    copies = [(np.zeros(each.shape, np.uint8), each) for each in frames]
    copy_frames(copies)
    assert all(np.array_equal(*pair) for pair in copies)


def test_a_helpers_error_reaches_the_caller():
    staged = np.zeros((1, 800, 640, 3), np.uint8)
    with pytest.raises(ValueError, match="broadcast"):
        copy_frames([(staged, staged[:, :700])])  # Only the last band is short.

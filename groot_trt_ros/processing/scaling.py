"""One key's values in the robot's units, to the network's and back."""

import numpy as np

from groot_trt_ros.checkpoint.embodiment import Channel


def normalise(channel: Channel, values: np.ndarray, clip: bool) -> np.ndarray:
    if channel.scaling == "sin_cos":
        return np.concatenate([np.sin(values), np.cos(values)], axis=-1)
    scaled = (values - channel.centre_and_spread[0]) / channel.divisor
    return scaled.clip(-1, 1) if clip and channel.scaling == "range" else scaled


def denormalise(channel: Channel, values: np.ndarray) -> np.ndarray:
    centre, spread = channel.centre_and_spread
    return (values.clip(-1, 1) if channel.scaling == "range" else values) * spread + centre

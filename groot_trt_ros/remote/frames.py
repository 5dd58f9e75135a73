"""Camera frames on their way to a server: shrunk, and as JPEG where that is asked for."""

import io
from typing import Any

import numpy as np
from PIL import Image

from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import MAX_BATCH
from groot_trt_ros.processing.images import ImageTransform
from groot_trt_ros.processing.observation import frame_size

MOST_PIXELS = 1 << 25  # of one camera, as a small file can hold a huge picture


def shrink_frames(frames: np.ndarray, images: ImageTransform) -> np.ndarray:
    """Shrink uint8 [B, T, h, w, 3] as far as it makes no difference to the model."""
    if images.shrunk_size(size := frame_size(frames)) == size:
        return frames
    return np.array([[images.shrink(frame) for frame in sample] for sample in frames])


def as_jpeg(frames: np.ndarray, quality: int) -> dict[str, Any]:
    def encode(frame: np.ndarray) -> bytes:
        # The frames are small already, so their colours keep the full resolution.
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
        return file.getvalue()

    return {"jpeg": [[encode(frame) for frame in sample] for sample in frames]}


def read_frames(content: Any, most_files: int = MAX_BATCH, most_pixels: int = MOST_PIXELS) -> Any:
    """Undo `as_jpeg`. Anything else is left for the policy to judge."""
    if not isinstance(content, dict) or "jpeg" not in content:
        return content
    try:
        if sum(map(len, content["jpeg"])) > most_files:  # Even a tiny one takes time to open.
            raise ValueError(f"there are over {most_files}")
        samples = [
            [Image.open(io.BytesIO(file), formats=["JPEG"]) for file in files]
            for files in content["jpeg"]
        ]
        if sum(p.width * p.height for pictures in samples for p in pictures) > most_pixels:
            raise ValueError(f"they have over {most_pixels} pixels")
        return np.array([[np.asarray(picture) for picture in pictures] for pictures in samples])
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        raise PolicyError(f"Cannot decode a camera's JPEG frames: {error}.") from error

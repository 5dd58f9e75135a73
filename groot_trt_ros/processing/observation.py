"""NVIDIA's nested observation, checked against the checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groot_trt_ros.checkpoint.embodiment import Embodiment
from groot_trt_ros.errors import PolicyError, listing
from groot_trt_ros.options import MAX_BATCH, CallShape, Size, check_count

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class Observation:
    video: dict[str, np.ndarray]  # uint8 [B, T, h, w, 3], in the checkpoint's order
    state: dict[str, np.ndarray]  # float32 [B, T, width]
    instructions: list[str]


def read_observation(robot: Embodiment, observation: Mapping[str, Any]) -> Observation:
    video, instructions = read_view(robot, observation)
    return Observation(video, read_state(robot, observation, len(instructions)), instructions)


def read_view(robot: Embodiment, observation: object) -> tuple[dict[str, np.ndarray], list[str]]:
    """Check and return an observation's frames and instructions."""
    groups = pick("The observation", observation, ("video", "state", "language"))
    [texts] = pick("observation['language']", groups["language"], [robot.language_key]).values()
    instructions = _instructions(f"observation['language'][{robot.language_key!r}]", texts)
    batch = check_count("The batch size", len(instructions), MAX_BATCH)

    video = {
        key: _frames(f"observation['video'][{key!r}]", frames, batch, robot.frames_per_camera)
        for key, frames in pick("observation['video']", groups["video"], robot.cameras).items()
    }
    return video, instructions


def read_state(
    robot: Embodiment, observation: Mapping[str, Any], batch: int
) -> dict[str, np.ndarray]:
    """Check and return the state of an observation that `read_view` has accepted."""
    given = pick("observation['state']", observation["state"], [part.key for part in robot.state])
    return {
        part.key: read_numbers(
            f"observation['state'][{part.key!r}]",
            given[part.key],
            (batch, robot.state_steps, part.width),
        )
        for part in robot.state
    }


def pick(name: str, content: object, keys: Sequence[str]) -> dict[str, Any]:
    """Return these keys of a user's dictionary, or say which it lacks."""
    if not isinstance(content, Mapping):
        raise PolicyError(
            f"{name} must be a dictionary of {listing(keys)}, not {type(content).__name__}."
        )
    if missing := [key for key in keys if key not in content]:
        raise PolicyError(
            f"{name} lacks {listing(missing)}. It needs {listing(keys, 60)}, "
            f"and has {listing(content)}."
        )
    return {key: content[key] for key in keys}


def read_numbers(name: str, content: object, shape: tuple[int | None, ...]) -> np.ndarray:
    """Finite float32 values of this shape, in which None is any length."""
    values = _array(name, content)
    fits = values.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, values.shape, strict=True)
    )
    if values.dtype.kind not in "fiu" or not fits:
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise PolicyError(
            f"{name} must be float32 [{wanted}] (batch, time, width), "
            f"not {values.dtype} {list(values.shape)}."
        )
    if np.count_nonzero(np.abs(values) <= _LARGEST) < values.size:  # `all` takes longer.
        raise PolicyError(f"{name} holds NaN or infinity. Check where its values come from.")
    return values.astype(np.float32)


def frame_shapes(robot: Embodiment, call: CallShape) -> dict[str, tuple[int, ...]]:
    """The shape of each camera's array in a call."""
    leading = (call.batch, robot.frames_per_camera)
    return {key: (*leading, size.height, size.width, 3) for key, size in call.cameras.items()}


def made_up_observation(
    robot: Embodiment, call: CallShape, instruction: str = "", seed: int = 0
) -> dict[str, Any]:
    """An observation of random numbers, to try or to time a policy with."""
    random, shapes = np.random.default_rng(seed), frame_shapes(robot, call)
    return {
        "video": {key: random.integers(0, 256, shapes[key], np.uint8) for key in shapes},
        "state": {
            part.key: random.random((call.batch, robot.state_steps, part.width), np.float32)
            for part in robot.state
        },
        "language": {robot.language_key: [[instruction]] * call.batch},
    }


def frame_size(frames: np.ndarray) -> Size:
    return Size(frames.shape[-2], frames.shape[-3])


def frame_sizes(video: Mapping[str, np.ndarray]) -> dict[str, Size]:
    return {key: frame_size(frames) for key, frames in video.items()}


def _array(name: str, content: object) -> np.ndarray:
    try:
        return np.asarray(content)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PolicyError(f"{name} must be a NumPy array: {error}") from error


def _frames(name: str, content: object, batch: int, times: int) -> np.ndarray:
    frames = _array(name, content)
    shape = frames.shape
    if frames.dtype != np.uint8 or shape[:2] + shape[4:] != (batch, times, 3):
        raise PolicyError(
            f"{name} must be RGB uint8 [{batch}, {times}, height, width, 3] (batch as in "
            f"'language', then time), not {frames.dtype} {list(shape)}."
        )
    Size.parse(frame_size(frames))
    return frames


def _instructions(name: str, content: Any) -> list[str]:
    samples = content.tolist() if isinstance(content, np.ndarray) else content
    if not isinstance(samples, (list, tuple)) or not all(
        isinstance(sample, (list, tuple)) and len(sample) == 1 and isinstance(sample[0], str)
        for sample in samples
    ):
        raise PolicyError(
            f"{name} must hold a list of one string for each sample, such as "
            f"[['pick up the cube']], not {content!r:.80}."
        )
    return [sample[0] for sample in samples]

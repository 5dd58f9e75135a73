"""What JPEG saves and costs on the way to a server: on a video, and in the toy policy's actions."""

from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import tyro

from groot_trt_ros import Policy
from groot_trt_ros.checkpoint.synthetic import N17_3B, write_configs
from groot_trt_ros.demo import world
from groot_trt_ros.processing.images import ImageTransform
from groot_trt_ros.remote.frames import as_jpeg, read_frames, shrink_frames

QUALITIES, SCENES = (95, 90, 75, 50), 100


def rms(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.sqrt(np.mean((one.astype(float) - other) ** 2)))


def toy_actions(policy: Policy, quality: int | None, seed: int = 0) -> np.ndarray:
    info, chunks = policy.describe(), []
    for number in range(SCENES):
        scene = world.Scene.random(np.random.default_rng(number))
        frames = shrink_frames(scene.picture(scene.start)[None, None], info.images)
        observation = {
            "video": {"front": read_frames(as_jpeg(frames, quality)) if quality else frames},
            "state": {"arm": scene.start[None, None].astype(np.float32)},
            "language": {info.embodiment.language_key: [["move to the red ball"]]},
        }
        noise = np.random.default_rng([number, seed]).standard_normal((1, *info.noise_shape))
        chunks.append(policy.get_action(observation, noise=noise)[0]["arm"])
    return np.array(chunks)


def main(video: Path, /) -> None:
    with av.open(str(video)) as file, TemporaryDirectory() as folder:
        frames = [f.to_ndarray(format="rgb24") for n, f in enumerate(file.decode()) if n % 10 == 0]
        images = ImageTransform.of(write_configs(Path(folder), N17_3B, ["camera"]))
    sent = shrink_frames(np.array([frames]), images)
    seen = np.array([images(frame) for frame in frames])
    print(f"| None | {sent[0, 0].nbytes / 1e3:.0f} | 0 | 0 |")
    with Policy.load("demo", device="cpu") as policy:
        exact = toy_actions(policy, None)
        for quality in QUALITIES:
            packed = as_jpeg(sent, quality)
            size = np.mean([len(file) for file in packed["jpeg"][0]]) / 1e3
            [unpacked] = read_frames(packed, len(frames))
            pixels = rms(seen, np.array([images(frame) for frame in unpacked]))
            actions = rms(exact, toy_actions(policy, quality))
            print(f"| {quality} | {size:.0f} | {pixels:.1f} | {actions:.4f} |")
        print(f"Two noise seeds differ by {rms(exact, toy_actions(policy, None, 1)):.4f} rad.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

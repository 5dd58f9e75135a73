"""The link to a policy server, tried with requests as large as the node's."""

import time
from collections.abc import Iterator

import numpy as np

from groot_trt_ros.apps.check.findings import Finding, fail, ok, warn
from groot_trt_ros.options import DEFAULT_CAMERA_SIZE, CallShape, Size
from groot_trt_ros.processing.observation import made_up_observation
from groot_trt_ros.robot.server_link import ServerLink
from groot_trt_ros.robot.wiring import Wiring

_CALLS = 10


def check_link(link: ServerLink, wiring: Wiring) -> Iterator[Finding]:
    policy, settings, guess = link.policy, wiring.settings, Size.parse(DEFAULT_CAMERA_SIZE)
    if not (shape := policy.describe().shape):
        text = f"It is tried with frames of {guess}, and the node would warm up once it is active."
        yield warn("Link", f"{text} Set cameras.<key>.size for every camera.")
        sizes = {key: wiring.camera_sizes.get(key, guess) for key in wiring.robot.cameras}
        policy.prepare(shape := CallShape(1, sizes))
    # Noise is the worst case for JPEG.
    observation = made_up_observation(wiring.robot, shape, settings.instruction)
    seconds, inference_ms = [], []
    for _ in range(_CALLS):
        started = time.perf_counter()
        _, info = policy.get_action(observation)
        seconds.append(time.perf_counter() - started)
        inference_ms += [info["inference_ms"]] if "inference_ms" in info else []

    share = f", of which {np.median(inference_ms):.0f} are inference," if inference_ms else ""
    text = (
        f"A call of {policy.server.sent_bytes / 1e3:.0f} kB takes {1000 * np.median(seconds):.0f} "
        f"ms{share} and the slowest of {_CALLS} took {1000 * max(seconds):.0f} ms. A chunk lasts "
        f"{1000 * wiring.chunk_seconds:.0f} ms"
    )
    fix = "Use a cable, server_jpeg_quality or a faster GPU."
    if settings.outputs and max(seconds) > link.deadline:
        yield fail("Link", f"{text}. That would hold the robot, for stale_after. {fix}")
    elif 2 * max(seconds) > wiring.chunk_seconds:
        yield warn("Link", f"{text}, so the robot would pause. {fix}")
    else:
        yield ok("Link", text)

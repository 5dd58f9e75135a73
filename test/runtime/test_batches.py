"""Unrelated requests in one batch give what each gives alone."""

import asyncio
import threading

import numpy as np
import pytest
import torch
from golden_cases import NAMES, Case

from groot_trt_ros import PolicyError
from groot_trt_ros.options import CallShape, Size, camera_sizes
from groot_trt_ros.processing.observation import made_up_observation
from groot_trt_ros.runtime.batches import Batches
from groot_trt_ros.runtime.runner import Runner

CASE = Case("so100")
INSTRUCTIONS = ["", "pick up the cube", "put the small red cube into the bowl on the left " * 2]


def run(batches, jobs):
    return asyncio.run(batches.run(jobs))


def stranger(policy, seed):
    """A request with its own frames, state, instruction, noise and overlap."""
    robot = policy.describe().embodiment
    cameras = camera_sizes(robot.cameras, ["640x480", "320x240"][seed % 2])
    shape = CallShape(1 + (seed == 4), cameras)
    observation = made_up_observation(robot, shape, INSTRUCTIONS[seed % 3], seed)
    noise = np.random.default_rng(seed).standard_normal((shape.batch, *CASE.noise.shape[1:]))
    targets = {p.key: np.full((shape.batch, 16, p.width), float(seed)) for p in robot.actions}
    options = {"previous_targets": targets, "rtc_overlap_steps": 2 * seed, "rtc_frozen_steps": seed}
    return observation, options if seed else None, noise


@pytest.mark.parametrize(
    ("device", "precision", "most"),
    [
        ("cpu", "fp32", 1e-4),
        pytest.param("cuda", "fp32", 1e-4, marks=pytest.mark.cuda),
        pytest.param("cuda", "bf16", 0.05, marks=pytest.mark.cuda),
    ],
)
def test_each_result_equals_the_one_alone(device, precision, most, monkeypatch):
    with CASE.load(device=device, precision=precision) as policy:
        requests = [stranger(policy, seed) for seed in range(6)]
        alone = [policy.get_action(*request)[1]["action_pred"] for request in requests]
        batches = Batches(policy._pipeline, 8)
        batches.prepare(camera_sizes(["front", "wrist"], "640x480"))
        monkeypatch.delattr(Runner, "__init__")  # Nothing may be prepared from here on.
        jobs = [batches.read(*request) for request in requests]
        for order in ([0, 1, 2, 3, 4, 5], [5, 3, 1], [2], [4, 0, 3, 1], [3, 0]):
            for index, chunk in zip(order, run(batches, [jobs[i] for i in order]), strict=True):
                np.testing.assert_allclose(chunk, alone[index], atol=most, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_the_goldens_in_a_batch(name):
    case = Case(name)
    with case.load(max_instruction_tokens=64) as policy:
        batches = Batches(policy._pipeline, 4)
        job = batches.read(case.observation, case.options, case.noise)
        other = batches.read(case.observation, None, -case.noise)
        assert case.error(run(batches, [other, job])[1])[1] <= 1e-4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_that_run_at_once_do_not_mix(device):
    with CASE.load(device=device) as policy:
        batches = Batches(policy._pipeline, 2)
        jobs = [batches.read(*stranger(policy, seed)) for seed in range(4)]
        pairs = [[jobs[n], jobs[n - 1]] for n in range(4)]
        expected = [run(batches, pair) for pair in pairs]

        async def all_at_once():
            return await asyncio.gather(*map(batches.run, pairs * 3))

        np.testing.assert_array_equal(asyncio.run(all_at_once()), expected * 3)


@pytest.mark.cuda
def test_a_batch_does_not_overtake_the_one_before():
    with CASE.load(device="cuda") as policy:
        batches = Batches(policy._pipeline, 1)
        job = batches.read(CASE.observation, None, None)

        async def is_busy_after_a_batch(runner):
            await batches.run([job])
            return runner.is_busy()

        async def delay_the_first_of_two():
            [first] = batches._idle_lanes._queue[-1]
            with first._stream:
                torch.cuda._sleep(1 << 30)
            return await asyncio.gather(batches.run([job]), is_busy_after_a_batch(first))

        for _ in range(2):  # A lane's first call allocates, which may wait for the whole GPU.
            assert not asyncio.run(delay_the_first_of_two())[1]


def test_a_cancelled_batch_keeps_its_buffers_until_it_has_ended():
    async def cancel_one(batches, job, release):
        running = asyncio.ensure_future(batches.run([job]))
        while batches._idle_lanes.qsize() == batches.lanes:
            await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running])
        idle = batches._idle_lanes.qsize()
        release.set()
        return idle

    with CASE.load() as policy:
        batches, release = Batches(policy._pipeline, 1), threading.Event()
        job = batches.read(CASE.observation, None, None)
        vit = policy._pipeline.parts.modules["vit"]
        vit.register_forward_hook(lambda *_: release.wait(30) and None)
        assert asyncio.run(cancel_one(batches, job, release)) == batches.lanes - 1


def test_only_frames_of_the_prepared_size_are_quick_to_read():
    with CASE.load() as policy:
        batches, robot = Batches(policy._pipeline, 1), policy.describe().embodiment
        shrunk, raw = (
            made_up_observation(robot, CallShape(1, camera_sizes(robot.cameras, size)))
            for size in ("341x256", "640x480")
        )
        assert not batches.reads_quickly(shrunk)
        batches.read(raw, None, None)
        assert batches.reads_quickly(shrunk)
        others = (raw, None, {}, {"video": dict.fromkeys(robot.cameras, ())})
        assert not any(map(batches.reads_quickly, others))


def test_a_state_that_overflows_spoils_no_other_result():
    with CASE.load() as policy:
        batches = Batches(policy._pipeline, 2)
        job = batches.read(CASE.observation, None, CASE.noise)
        wild = batches.read(CASE.observation, None, np.full_like(CASE.noise, 3e38))
        spoilt, chunk = run(batches, [wild, job])
        assert not np.isfinite(spoilt).all() and CASE.error(chunk)[1] <= 1e-4


@pytest.mark.parametrize(
    ("batch", "size", "instruction", "message"),
    [
        (1, "256x256", "", "shrink to 256x256.*prepared for 341x256"),
        (1, "640x480", "go on and on " * 40, "--max-instruction-tokens"),
        (3, "640x480", "", "hold 2 samples, not 3"),
    ],
)
def test_what_no_batch_can_hold_is_refused(batch, size, instruction, message):
    with CASE.load() as policy:
        batches, robot = Batches(policy._pipeline, 2), policy.describe().embodiment
        batches.prepare(dict.fromkeys(robot.cameras, Size(640, 480)))
        shape = CallShape(batch, camera_sizes(robot.cameras, size))
        with pytest.raises(PolicyError, match=message):
            batches.read(made_up_observation(robot, shape, instruction), None, None)

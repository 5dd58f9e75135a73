"""Times a real `policy_server` on loopback, with robots that are processes of their own."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from groot_trt_ros.chunk_maker import ChunkMaker
from groot_trt_ros.errors import PolicyError
from groot_trt_ros.options import CallShape
from groot_trt_ros.processing.observation import made_up_observation
from groot_trt_ros.remote.connecting import connect
from groot_trt_ros.remote.tokens import read_token

RATE = 10  # chunks a second, of each robot
_WARM_UPS = 5
_PATIENCE = 60.0  # seconds
_COLOURS = ("red", "green", "small blue", "large yellow", "striped")


class _Times(NamedTuple):
    served_ms: list[float]
    seconds: float  # of all its calls


@dataclass(frozen=True)
class Load:
    """Robots that each ask at `RATE`, at unrelated phases, and continue their last chunks."""

    shape: CallShape
    calls: int

    def on_board(self, policy: ChunkMaker) -> dict[str, float]:
        """One robot with the policy in its own process, at the same pace."""
        return self._figures([self._drive(policy, 0, wait_for_all=lambda: None)])

    def through_server(
        self, policy: Mapping[str, object], fleet: bool, counts: Sequence[int], scratch: Path
    ) -> Iterator[tuple[int, dict[str, float]]]:
        sizes = ",".join(f"{key}={size}" for key, size in self.shape.cameras.items())
        flags = {"fleet": fleet, "image_size": sizes, "port": "0", **policy}
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        with _server(flags, scratch / "server.log") as address, context.Manager() as manager:
            for count in counts:
                robot = partial(self._robot, address, manager.Lock(), manager.Barrier(count))
                with ProcessPoolExecutor(count, context) as pool:
                    yield count, self._figures(list(pool.map(robot, range(count))))

    def _figures(self, robots: Sequence[_Times]) -> dict[str, float]:
        served = np.concatenate([robot.served_ms for robot in robots])
        median, p99 = np.percentile(served, [50, 99]) if len(served) else (np.nan, np.nan)
        return {
            "median_ms": round(float(median), 2),
            "p99_ms": round(float(p99), 2),
            "refused": len(robots) * self.calls - len(served),
            "chunks_a_second": round(len(served) / max(robot.seconds for robot in robots), 1),
        }

    def _robot(self, address: str, turn: Any, barrier: Any, number: int) -> _Times:
        if barrier.parties > 1:  # Real robots would not share this machine's cores.
            cv2.setNumThreads(1)
        with turn:  # A fleet would refuse some if all came at once.
            policy = connect(address, read_token(), _PATIENCE)
            policy.prepare(self.shape)
        with policy:
            return self._drive(policy, number, partial(barrier.wait, _PATIENCE))

    def _drive(self, policy: ChunkMaker, number: int, wait_for_all: Callable[[], object]) -> _Times:
        robot = policy.describe().embodiment
        instruction = f"put the {_COLOURS[number % len(_COLOURS)]} cube into bowl {number}"
        observations = [made_up_observation(robot, self.shape, instruction, n) for n in (0, 1)]
        overlap, options, times = max(robot.action_steps // 2 - number % 3, 1), None, []
        wait_for_all()
        first = time.perf_counter() + np.random.default_rng(number).random() / RATE
        for call in range(-_WARM_UPS, self.calls):
            time.sleep(max(first + (call + _WARM_UPS) / RATE - time.perf_counter(), 0))
            started = time.perf_counter()
            if call == 0:
                timed_from = started
            try:
                actions, _ = policy.get_action(observations[call % 2], options)
            except PolicyError as error:
                if "overloaded" not in str(error):
                    raise
                continue
            times += [1000 * (time.perf_counter() - started)] * (call >= 0)
            steps = {"rtc_overlap_steps": overlap, "rtc_frozen_steps": 1}
            options = {"previous_targets": actions, **steps}
        return _Times(times, max(time.perf_counter() - timed_from, self.calls / RATE))


@contextmanager
def _server(flags: Mapping[str, object], log: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "groot_trt_ros", "policy_server"]
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        command += [flag if value is True else f"{flag}={value}"] * bool(value)
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not (found := log.read_text().partition("Listening on ")[2]):
                if process.poll() is not None:
                    raise PolicyError(f"The server has ended: {log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield found.split()[0]
        finally:
            process.terminate()
